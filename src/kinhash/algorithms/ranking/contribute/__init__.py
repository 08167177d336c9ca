"""What one user adds to the ranking model's rounds: counts, pairs of items, or a sketch."""

from kinhash.algorithms.ranking.contribute.sketch import Sketch

__all__ = ["Sketch"]
