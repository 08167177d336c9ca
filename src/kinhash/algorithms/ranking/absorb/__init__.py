"""What the ranking model takes from a federation's totals: more signals for its blend."""

from kinhash.algorithms.ranking.absorb.sketch import embedding, signals

__all__ = ["embedding", "signals"]
