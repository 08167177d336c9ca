"""Hyperplanes, SimHash, probing and exact Hamming search."""
