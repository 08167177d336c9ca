"""The nearest of many dense vectors by cosine: an exact scan, or a hashed shortlist of one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kinhash.hashing.settings import SHRINKAGE
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.kernels.threads import in_blocks, serial_blas
from kinhash.kernels.top_k import best

if TYPE_CHECKING:
    from kinhash.hashing.index import HashIndex

_BITS = 512
# Hashing is the faster from this many numbers on, if a vector is several times a code's size.
_HASHED_FROM, _LEAST_WIDTH = 1 << 24, 48
_SHORTLIST, _SHORTLIST_A_RESULT = 600, 20
# Codes ignore length, so vectors are indexed apart by the entries that they rest on.
_TIERS = (3, 10)
_BLOCK = 1 << 14


@dataclass(frozen=True, eq=False)
class Directions:
    """Similarity is the cosine, shrunk where either side rests on few entries."""

    vectors: Floats  # float32 (count, width), of length 1 or less
    planes: Floats | None = None  # float32 (width, bits)
    tiers: tuple[tuple[Ints, HashIndex], ...] = ()

    @staticmethod
    def of(vectors: Floats, support: Ints, seed: int) -> Directions:
        """Take over `vectors`, of which each rests on `support` entries."""
        vectors = _shrunk(vectors, support)
        if vectors.size < _HASHED_FROM or vectors.shape[1] < _LEAST_WIDTH:
            return Directions(vectors)

        from kinhash.hashing.index import HashIndex

        planes = _orthogonal_planes(vectors.shape[1], seed)
        with serial_blas():
            blocks = in_blocks(lambda a, b: _codes(vectors[a:b], planes), len(vectors), _BLOCK)
        codes, tier = np.concatenate(blocks), np.searchsorted(_TIERS, support)
        tiers = [(np.flatnonzero(tier == at), HashIndex(_BITS)) for at in np.unique(tier)]
        for members, index in tiers:
            index.add(codes[members])
        return Directions(vectors, planes, tuple(tiers))

    def nearest(self, own: int, n: int, excluded: Mask | None = None) -> tuple[Ints, Floats]:
        """The positions of the `n` most alike, other than `own` and the excluded, and how alike."""
        return self._nearest(self.vectors[own], own, n, excluded)

    def nearest_to(
        self, vector: Floats, support: int, own: int, n: int, excluded: Mask | None = None
    ) -> tuple[Ints, Floats]:
        """`nearest` for a new vector. `own` is its owner's earlier one, or -1."""
        return self._nearest(_shrunk(vector[None].copy(), np.array([support]))[0], own, n, excluded)

    def _nearest(
        self, vector: Floats, own: int, n: int, excluded: Mask | None
    ) -> tuple[Ints, Floats]:
        wanted = _SHORTLIST + _SHORTLIST_A_RESULT * n
        if excluded is not None:
            wanted = wanted * len(excluded) // max(len(excluded) - int(excluded.sum()), 1)
        if self.planes is None or wanted > len(self.vectors) // 64:
            at = self._scanned(vector, n + 1, excluded)
        else:
            code = _codes(vector[None], self.planes)
            found = [members[index.search(code, wanted)[1][0]] for members, index in self.tiers]
            at = np.sort(np.concatenate(found))
        at = at[at != own] if excluded is None else at[(at != own) & ~excluded[at]]
        scores = np.einsum("ij,j->i", self.vectors[at], vector)
        top = best(np.where(scores > 0, scores, np.nan), n)
        return at[top], scores[top]

    def _scanned(self, vector: Floats, n: int, excluded: Mask | None) -> Ints:
        """The `n` nearest and their near ties, since BLAS rounds by position and by thread."""
        rough = self.vectors @ vector
        if excluded is not None:
            rough[excluded] = np.nan
        floor = rough[best(rough, n)].min(initial=np.inf) - 1e-5
        return np.flatnonzero(rough >= max(floor, 1e-9))


def _shrunk(vectors: Floats, support: Ints) -> Floats:
    """Scale vectors in place, so that their products are shrunk cosines."""
    vectors, support = np.ascontiguousarray(vectors, dtype=np.float32), np.maximum(support, 1)
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    vectors *= (np.sqrt(support / (support + SHRINKAGE)) / np.where(norms > 0, norms, 1))[:, None]
    return vectors


def _orthogonal_planes(width: int, seed: int) -> Floats:
    """Random hyperplanes in orthogonal batches, whose bits estimate angles with less variance."""
    draws = np.random.default_rng(seed).standard_normal((-(-_BITS // width), width, width))
    return np.hstack(list(np.linalg.qr(draws)[0]), dtype=np.float32)[:, :_BITS].copy()


def _codes(vectors: Floats, planes: Floats) -> Array:
    return np.packbits(vectors @ planes > 0, axis=1)
