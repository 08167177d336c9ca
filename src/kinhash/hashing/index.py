"""Exact search among binary codes by Hamming distance."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from kinhash.data.ids import Id, as_id
from kinhash.data.limits import whole
from kinhash.errors import KinhashError
from kinhash.hashing import hamming
from kinhash.hashing.hamming import BLOCK_CODES, ROW_BITS
from kinhash.kernels.arrays import Array, Ints, aligned_zeros
from kinhash.kernels.threads import each, in_blocks, thread_count

# A thread is worth waking for this many words of codes, counted once for each query.
_WORTH_A_THREAD = 1_500_000
_QUERIES_A_TASK = 256
_MOST_BITS = 2**16
_EMPTY = 2**63 - 1  # a key that every hit beats


class HashIndex:
    """An exact index of packed binary codes. Many threads may search it, also during `add`.

    Codes are `uint8` arrays with a row for each code, as `numpy.packbits` makes them, or
    `uint64` numbers, one for each 64 bits. Rows are numbered from 0 in the order of adding, and the
    earlier row wins a tie. Where codes are added with ids, searches give those in place of rows.

    Args:
        bits: The codes' length, up to 65,536. Spare bits in the last byte are ignored.
    """

    def __init__(self, bits: int) -> None:
        self.bits = whole("bits", bits, 1, _MOST_BITS)
        self._words = -(-self.bits // 64)
        self._stored = self._new_blocks(0), 0
        self._ids: list[Id] = []
        self._adding = threading.Lock()

    def __len__(self) -> int:
        return self._stored[1]

    def __reduce__(self) -> tuple[Any, ...]:
        # A lock cannot be copied, so a copy gets a new one.
        with self._adding:
            held = {"_stored": (self._stored[0].copy(), len(self)), "_ids": self._ids.copy()}
        return type(self), (self.bits,), held

    def add(self, codes: Any, ids: Iterable[Any] | None = None) -> None:
        """Append one code or several. Give `ids`, one a code, with every call or with none."""
        words = self._as_words(codes)
        given = [ids] if isinstance(ids, str | int | np.integer) else ids
        names = [] if given is None else list(map(as_id, given))
        if ids is not None and len(names) != len(words):
            raise KinhashError(f"got {len(words)} codes and {len(names)} ids; give one id a code")
        with self._adding:
            blocks, count = self._stored
            if count and len(words) and bool(self._ids) != bool(names):
                had = "with" if self._ids else "without"
                raise KinhashError(
                    f"this index's codes came {had} ids=, so add these {had} them too"
                )
            self._ids += names
            needed = -(-(count + len(words)) // BLOCK_CODES)
            if needed > len(blocks):
                grown = self._new_blocks(max(needed, 2 * len(blocks)))
                grown[: len(blocks)] = blocks
                blocks = grown
            rows = np.arange(count, count + len(words))
            blocks[rows // BLOCK_CODES, :, rows % BLOCK_CODES] = words
            self._stored = blocks, count + len(words)

    def search(self, queries: Any, k: int = 10) -> tuple[Ints, Ints]:
        """Find each query's `k` nearest codes, or all codes where the index holds fewer.

        Returns:
            Distances (int32) and rows (int64) or ids, each queries x k, nearest first.
        """
        words, (blocks, count) = self._as_words(queries), self._stored
        k = min(whole("k", k, 0), count)
        if not k or not len(words):
            return self._unpacked(np.empty((len(words), k), dtype=np.int64))
        threads = min(thread_count(), words.size * count // _WORTH_A_THREAD)
        if threads < 2:
            heap = np.full((len(words), k), _EMPTY)
            hamming.nearest(blocks, 0, count, words, heap)
            heap.sort()
            return self._unpacked(heap)
        # Threads share out the queries, or the codes where queries are few.
        ranges = threads if len(words) < 8 * threads else 1
        batch = min(_QUERIES_A_TASK, -(-len(words) * ranges // threads))
        span = -(-count // (ranges * BLOCK_CODES)) * BLOCK_CODES
        heaps = np.full((ranges, len(words), k), _EMPTY)

        def scan(task: tuple[int, int]) -> None:
            start, some = task[0] * span, slice(task[1], task[1] + batch)
            hamming.nearest(
                blocks, start, min(start + span, count), words[some], heaps[task[0], some]
            )

        each(scan, [(part, at) for part in range(ranges) for at in range(0, len(words), batch)])
        return self._unpacked(np.sort(np.concatenate(heaps, axis=1), axis=1)[:, :k])

    def within(
        self, queries: Any, radius: int, limit: int | None = None
    ) -> tuple[Ints, Ints, Ints]:
        """Find every code at a distance of `radius` or less, or the first `limit` of them.

        Returns:
            Starts, distances and rows or ids. Query `q` owns `starts[q] : starts[q + 1]`, as added.
        """
        words, (blocks, count) = self._as_words(queries), self._stored
        radius = min(whole("radius", radius, 0), self.bits)
        most = count if limit is None else min(whole("limit", limit, 0), count)

        def scan(start: int, stop: int) -> tuple[Ints, Ints]:
            ends, room = np.empty(stop - start, dtype=np.int64), 2**16
            while True:
                keys = np.empty(room, dtype=np.int64)
                hamming.within(blocks, count, words[start:stop], radius, most, keys, ends)
                if ends[-1] <= room:
                    return keys[: ends[-1]], np.diff(ends, prepend=0)
                room = ends[-1]

        found = in_blocks(scan, len(words), max(16, _WORTH_A_THREAD // max(count * self._words, 1)))
        keys = np.concatenate([np.empty(0, dtype=np.int64), *(part[0] for part in found)])
        return np.concatenate([[0], *(part[1] for part in found)]).cumsum(), *self._unpacked(keys)

    def _new_blocks(self, count: int) -> Array:
        return aligned_zeros(count, self._words, BLOCK_CODES, dtype=np.uint64)

    def _as_words(self, codes: Any) -> Array:
        width = -(-self.bits // 8)
        if isinstance(codes, np.ndarray | np.generic) and codes.dtype == np.uint64:
            codes = self._as_bytes(np.atleast_1d(codes))
        if not isinstance(codes, np.ndarray) or codes.dtype != np.uint8:
            given = getattr(codes, "dtype", type(codes).__name__)
            raise KinhashError(
                f"codes must be a uint8 or uint64 array, not {given}; use numpy.packbits on bits, "
                "or numpy.array(hashes, dtype=numpy.uint64) on whole numbers"
            )
        if codes.ndim not in (1, 2) or codes.shape[-1] != width:
            raise KinhashError(
                f"this index holds {self.bits}-bit codes, of shape (n, {width}), but got shape "
                f"{codes.shape}; make the codes with the same number of bits"
            )
        padded = np.zeros((codes.size // width, 8 * self._words), dtype=np.uint8)
        padded[:, :width] = codes
        if spare := -self.bits % 8:
            padded[:, width - 1] &= 256 - (1 << spare)
        return padded.view(np.uint64)

    def _as_bytes(self, numbers: Array) -> Array:
        """`uint64` codes, whose highest bit comes first."""
        if self.bits <= 64 and numbers.ndim < 2:
            numbers = numbers.reshape(-1, 1)
        if numbers.shape[-1:] != (self._words,):
            raise KinhashError(
                f"a {self.bits}-bit code is {self._words} uint64 number(s), but got shape "
                f"{numbers.shape}; make the codes with the same number of bits"
            )
        bits = np.unpackbits(numbers.astype(">u8", order="C").view(np.uint8), axis=-1)
        if bits[..., : -self.bits].any():
            raise KinhashError(f"a code has over {self.bits} bits; make the index with more bits")
        return np.packbits(bits[..., -self.bits :], axis=-1)

    def _unpacked(self, keys: Ints) -> tuple[Ints, Array]:
        distances, rows = (keys >> ROW_BITS).astype(np.int32), keys & (2**ROW_BITS - 1)
        if not self._ids:
            return distances, rows
        ids = [self._ids[row] for row in rows.ravel().tolist()]
        numeric = all(type(one) is int and abs(one) < 2**63 for one in ids)
        return distances, np.array(ids, np.int64 if numeric else object).reshape(rows.shape)
