"""The method that the LSH paper sets out to improve."""

from dataclasses import dataclass

from kinhash.models.sparsity_lsh import SparsityLSH


@dataclass(kw_only=True, eq=False)
class PlainLSH(SparsityLSH):
    """`SparsityLSH` without multi-probe: only users in the same bucket can be neighbours."""

    name = "plain-lsh"

    probe_depth: int = 0
