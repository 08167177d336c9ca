"""The release's number, where every layer can read it."""

VERSION = "0.2.0"
