"""Kernels that scan packed codes. Importing this module imports Numba.

Codes lie in blocks of shape (words, LANES), so that one vector holds the same word of many codes.
A hit is one int64 key, `distance << ROW_BITS | row`, and keys sort nearest first.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kinhash.compute import kernel
from kinhash.data.arrays import Array, Ints

LANES = 32
ROW_BITS = 40

# Every query passes over this many words of codes while they are in the first-level cache.
_TILE = 3072


def _define_compare(*arguments: Any) -> Any:
    """`compare(blocks, block, queries, query, limit, distances)`: is any code under the limit?

    If one is, the block's distances are stored. The vectors are LLVM's own, which it splits to
    fit whatever the processor has.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        vector = ir.VectorType(word, LANES)
        blocks, queries, distances = (
            context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 2, 5)
        )

        def spread(number: Any) -> Any:
            first = builder.insert_element(vector(None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        words = builder.extract_value(queries.shape, 1)
        block = builder.bitcast(blocks.data, vector.as_pointer())
        block = builder.gep(block, [builder.mul(values[1], words)])
        query = builder.gep(queries.data, [builder.mul(values[3], words)])
        popcount = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), f"llvm.ctpop.v{LANES}i64"
        )
        total = cgutils.alloca_once(builder, vector)
        builder.store(vector(None), total)
        with cgutils.for_range(builder, words) as loop:
            codes = builder.load(builder.gep(block, [loop.index]), align=8)
            differing = builder.xor(codes, spread(builder.load(builder.gep(query, [loop.index]))))
            counts = builder.call(popcount, [differing])
            builder.store(builder.add(builder.load(total), counts), total)
        sums, mask = builder.load(total), ir.IntType(LANES)
        under = builder.bitcast(builder.icmp_signed("<", sums, spread(values[4])), mask)
        found = builder.icmp_unsigned("!=", under, mask(0))
        with builder.if_then(found, likely=False):
            builder.store(sums, builder.bitcast(distances.data, vector.as_pointer()), align=8)
        return found

    return types.boolean(*arguments), emit


def _typed_compare(
    typing: Any, blocks: Any, block: Any, queries: Any, query: Any, limit: Any, distances: Any
) -> Any:
    return _define_compare(blocks, types.int64, queries, types.int64, types.int64, distances)


_compare = intrinsic(_typed_compare)


@kernel
def nearest(blocks: Array, start: int, stop: int, queries: Array, heaps: Ints) -> None:
    """Keep each query's smallest keys among rows `start` to `stop` in its max-heap."""
    distances = np.empty(LANES, dtype=np.int64)
    step, end = max(1, _TILE // (LANES * blocks.shape[1])), -(-stop // LANES)
    for tile in range(start // LANES, end, step):
        for query in range(len(queries)):
            limit = heaps[query, 0] >> ROW_BITS
            for block in range(tile, min(tile + step, end)):
                if not _compare(blocks, block, queries, query, limit, distances):
                    continue
                for lane in range(min(LANES, stop - block * LANES)):
                    if distances[lane] < limit:
                        key = distances[lane] << ROW_BITS | (block * LANES + lane)
                        _replace_largest(heaps, query, key)
                        limit = heaps[query, 0] >> ROW_BITS


@kernel
def _replace_largest(heaps: Ints, query: int, key: int) -> None:
    at, last = 0, heaps.shape[1] - 1
    while 2 * at < last:
        left = 2 * at + 1
        child = left + (heaps[query, min(left + 1, last)] > heaps[query, left])
        if heaps[query, child] < key:
            break
        heaps[query, at] = heaps[query, child]
        at = child
    heaps[query, at] = key


@kernel
def within(blocks: Array, stop: int, queries: Array, radius: int, keys: Ints, ends: Ints) -> None:
    """Count each query's hits into `ends`, cumulatively, and store those that `keys` can hold."""
    distances = np.empty(LANES, dtype=np.int64)
    found = 0
    for query in range(len(queries)):
        for block in range(-(-stop // LANES)):
            if _compare(blocks, block, queries, query, radius + 1, distances):
                for lane in range(min(LANES, stop - block * LANES)):
                    if distances[lane] <= radius:
                        if found < len(keys):
                            keys[found] = distances[lane] << ROW_BITS | (block * LANES + lane)
                        found += 1
        ends[query] = found
