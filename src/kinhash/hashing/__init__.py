"""Hyperplanes, exact Hamming search, and nearest vectors."""
