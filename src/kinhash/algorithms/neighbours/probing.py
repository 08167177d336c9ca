"""Query-directed multi-probe search in tables of buckets (the LSH paper's step 2)."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np

from kinhash.algorithms.neighbours.averaging import Links
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import kernel, vector_kernel
from kinhash.kernels.threads import in_blocks
from kinhash.kernels.top_k import offer

# The most users that a query compares from one bucket, or takes as probable friends. It keeps the
# work linear where very many users share a hash.
MOST_CANDIDATES = 4096


def buckets_of(distances: Floats) -> Ints:
    """Each table's bucket. Bit `r` is 1 where the distance to hyperplane `r` is above 0 (eq. 2)."""
    return (distances > 0) @ (1 << np.arange(distances.shape[-1], dtype=np.int32))


class HashTables:
    """Users by bucket, from their signed distances of shape users x tables x bits (eq. 3).

    A bucket of over `MOST_CANDIDATES` users is sorted by its first distance, and a query compares
    only that many around its own.

    Args:
        distances: The index.
        count: How many neighbours to pick in each table.
        depth: The most bits in which a probed bucket may differ from the target's.
    """

    def __init__(self, distances: Floats, count: int, depth: int) -> None:
        users, tables, bits = distances.shape
        self._distances, self._count = distances, max(1, min(count, users))
        self._members = np.empty((tables, users), dtype=np.int32)
        self._starts = np.zeros((tables, 2**bits + 1), dtype=np.int32)
        blocks = in_blocks(lambda start, stop: buckets_of(distances[start:stop]), users + 1, 2048)
        # NumPy sorts numbers of up to 16 bits in linear time.
        buckets = np.concatenate(blocks).astype(np.min_scalar_type(2**bits - 1))
        for table, bucket in enumerate(buckets.T):
            self._members[table] = np.argsort(bucket, kind="stable")
            self._starts[table, 1:] = np.bincount(bucket, minlength=2**bits).cumsum()
            for crowded in np.flatnonzero(np.diff(self._starts[table]) > MOST_CANDIDATES):
                members = self._members[table, slice(*self._starts[table, crowded : crowded + 2])]
                members[:] = members[np.argsort(distances[members, table, 0], kind="stable")]
        flips = [flip for size in range(depth + 1) for flip in combinations(range(bits), size)]
        order = {flip: at for at, flip in enumerate(flips)}
        # For each probe: its mask, its depth, the probe with one bit fewer, and that bit.
        probes = [(sum(1 << b for b in f), len(f), order[f[:-1]], max(f, default=0)) for f in flips]
        self._probes = np.array(probes, dtype=np.int64)

    def find(self, targets: Floats, own: Ints) -> Links:
        """Each target's neighbours, united over the tables. `own` is its own row, or -1."""
        users, tables, _ = self._distances.shape
        room = len(targets) * min(tables * self._count, users)
        starts = np.zeros(len(targets) + 1, dtype=np.int64)
        picks, pro = np.empty((3, room), dtype=np.int32), np.empty(room)
        index = self._distances, self._starts, self._members, self._probes, self._count
        _probe(*index, targets, buckets_of(targets), own, starts, picks, pro)
        neighbour, table, depth = picks[:, : starts[-1]]
        steps = {"table": table, "probe_depth": depth, "pro": pro[: starts[-1]]}
        return Links(starts, neighbour, np.ones(len(neighbour)), steps)


def inner_products(targets: Floats, others: Floats, links: Links) -> Floats:
    """For each link, the product of its target's and its neighbour's distances."""
    products, width = np.empty(len(links.neighbour)), others.shape[1] * others.shape[2]
    flat = targets.reshape(-1, width), others.reshape(-1, width)
    _multiply(*flat, links.starts, links.neighbour, products)
    return products


@vector_kernel
def _multiply(targets: Floats, others: Floats, starts: Ints, chosen: Ints, out: Floats) -> None:
    for target in range(len(targets)):
        for link in range(starts[target], starts[target + 1]):
            other, total = np.uint32(chosen[link]), 0.0
            for column in range(targets.shape[1]):
                total += targets[target, column] * others[other, column]
            out[link] = total


@kernel
def _probe(
    distances: Floats,
    starts: Ints,
    members: Ints,
    probes: Ints,
    count: int,
    targets: Floats,
    buckets: Ints,
    own: Ints,
    ends: Ints,
    picks: Ints,
    picked_pro: Floats,
) -> None:
    users, tables, bits = distances.shape
    nearness, best = np.empty(count), np.empty(count, dtype=np.int32)  # nearness is minus Pro
    depth = np.empty(users, dtype=np.uint8)
    costs, waiting = np.empty(len(probes)), np.empty(len(probes), dtype=np.int64)
    last_picked_by = np.zeros(users, dtype=np.int32)
    picked = 0
    for target in range(len(targets)):
        for table in range(tables):
            bucket, mine, ranges = buckets[target, table], targets[target, table], starts[table]
            held: Any = np.int64(0)  # Numba would compile `offer` once more for a literal.
            probe, left = 0, -1
            while True:
                probed = bucket ^ probes[probe, 0]
                first, last = ranges[probed], ranges[probed + 1]
                if last - first > MOST_CANDIDATES:
                    first += _window(distances, table, members[table, first:last], mine[0])
                    last = first + MOST_CANDIDATES
                for at in range(first, last):
                    other, gap = np.uint32(members[table, at]), 0.0
                    for bit in range(bits):
                        gap += abs(mine[bit] - distances[other, table, bit])  # eq. 4
                    if other != own[target] and (held < count or -gap >= nearness[-1]):
                        held = offer(nearness, best, held, -gap, np.int32(other))
                        depth[other] = probes[probe, 1]
                if held < count and left < 0:
                    left = _plan(mine, bucket, ranges, probes, costs, waiting)
                if held >= count or left == 0:
                    break
                probe = _take_cheapest(costs, waiting, left)
                left -= 1

            for at in range(held):
                if last_picked_by[best[at]] <= target:
                    last_picked_by[best[at]] = target + 1
                    picks[0, picked], picks[1, picked] = best[at], table
                    picks[2, picked], picked_pro[picked] = depth[best[at]], -nearness[at]
                    picked += 1
        ends[target + 1] = picked


@kernel
def _window(distances: Floats, table: int, members: Ints, distance: float) -> int:
    """Where the candidates around a first distance begin, among a crowded bucket's members."""
    low, high = 0, len(members)
    while low < high:
        middle = (low + high) // 2
        if distances[members[middle], table, 0] < distance:
            low = middle + 1
        else:
            high = middle
    return min(max(low - MOST_CANDIDATES // 2, 0), len(members) - MOST_CANDIDATES)


@kernel
def _plan(
    mine: Floats, bucket: int, ranges: Ints, probes: Ints, costs: Floats, waiting: Ints
) -> int:
    """List the occupied buckets within reach. Each costs the distances of the planes crossed."""
    costs[0], left = 0.0, 0
    for probe in range(1, len(probes)):
        costs[probe] = costs[probes[probe, 2]] + abs(mine[probes[probe, 3]])
        probed = bucket ^ probes[probe, 0]
        waiting[left] = probe
        left += ranges[probed + 1] > ranges[probed]
    return left


@kernel
def _take_cheapest(costs: Floats, waiting: Ints, left: int) -> int:
    place, probe, cost = 0, waiting[0], costs[waiting[0]]
    for at in range(1, left):
        other = waiting[at]
        if costs[other] <= cost and (costs[other] < cost or other < probe):
            place, probe, cost = at, other, costs[other]
    waiting[place] = waiting[left - 1]
    return probe
