"""The HTTP API of a model or a node."""
