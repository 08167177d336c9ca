"""What the ranking model takes from a federation's totals: more signals for its blend."""

from kinhash.algorithms.ranking.absorb.factors import embedding

__all__ = ["embedding"]
