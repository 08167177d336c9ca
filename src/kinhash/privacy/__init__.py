"""Clipping, noise, accounting and the secure sum."""
