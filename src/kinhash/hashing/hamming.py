"""Kernels that scan packed codes. Importing this module imports Numba.

Codes lie in blocks of shape (words, BLOCK_CODES), so one vector holds the same word of many codes.
A hit is one int64 key, `distance << ROW_BITS | row`, and keys sort nearest first.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kinhash.kernels.arrays import Array, Ints
from kinhash.kernels.compiling import kernel
from kinhash.kernels.simd import lowest_bit

BLOCK_CODES = 32
ROW_BITS = 40

# Every query passes over this many words of codes while they are in the first-level cache.
_TILE = 3072
_AHEAD = 6144  # bytes


def _emit_compare(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The vectors are LLVM's own, which it splits to fit whatever the processor has."""
    word, index, mask = ir.IntType(64), ir.IntType(32), ir.IntType(BLOCK_CODES)
    vector = ir.VectorType(word, BLOCK_CODES)
    blocks, queries, distances = (
        context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 2, 5)
    )

    def spread(number: Any) -> Any:
        first = builder.insert_element(vector(None), number, index(0))
        return builder.shuffle_vector(first, first, ir.VectorType(index, BLOCK_CODES)(None))

    def call(name: str, result: Any, *arguments: Any) -> Any:
        shape = ir.FunctionType(result, [argument.type for argument in arguments])
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)

    words = builder.extract_value(queries.shape, 1)
    block = builder.bitcast(blocks.data, vector.as_pointer())
    block = builder.gep(block, [builder.mul(values[1], words)])
    query = builder.gep(queries.data, [builder.mul(values[3], words)])
    total = cgutils.alloca_once(builder, vector)
    builder.store(vector(None), total)
    with cgutils.for_range(builder, words) as loop:
        codes = builder.gep(block, [loop.index])
        # The first query meets the codes in memory, and the others in the cache.
        with builder.if_then(builder.icmp_signed("==", values[3], word(0))):
            for line in range(0, 8 * BLOCK_CODES, 64):
                ahead = builder.gep(
                    builder.bitcast(codes, cgutils.voidptr_t), [word(_AHEAD + line)]
                )
                call("llvm.prefetch.p0", ir.VoidType(), ahead, index(0), index(3), index(1))
        own = spread(builder.load(builder.gep(query, [loop.index])))
        counts = call(
            f"llvm.ctpop.v{BLOCK_CODES}i64", vector, builder.xor(builder.load(codes, align=8), own)
        )
        builder.store(builder.add(builder.load(total), counts), total)
    sums = builder.load(total)
    under = builder.bitcast(builder.icmp_signed("<", sums, spread(values[4])), mask)
    with builder.if_then(builder.icmp_unsigned("!=", under, mask(0)), likely=False):
        builder.store(sums, builder.bitcast(distances.data, vector.as_pointer()), align=8)
    return builder.zext(under, word)


def _type_compare(
    typing: Any, blocks: Any, block: Any, queries: Any, query: Any, limit: Any, distances: Any
) -> Any:
    """A bit for each of a block's codes under the limit. If there is one, distances are stored."""
    whole = types.int64
    return whole(blocks, whole, queries, whole, whole, distances), _emit_compare


_compare = intrinsic(_type_compare)


@kernel
def nearest(blocks: Array, start: int, stop: int, queries: Array, heaps: Ints) -> None:
    """Keep each query's smallest keys among rows `start` to `stop` in its max-heap."""
    distances = np.empty(BLOCK_CODES, dtype=np.int64)
    step, end = max(1, _TILE // (BLOCK_CODES * blocks.shape[1])), -(-stop // BLOCK_CODES)
    for tile in range(start // BLOCK_CODES, end, step):
        for query in range(len(queries)):
            limit = heaps[query, 0] >> ROW_BITS
            for block in range(tile, min(tile + step, end) if limit else tile):  # 0 is unbeatable.
                hits = _compare(blocks, block, queries, query, limit, distances)
                while hits:
                    slot, hits = lowest_bit(hits), hits & (hits - 1)
                    if distances[slot] < limit and block * BLOCK_CODES + slot < stop:
                        key = distances[slot] << ROW_BITS | (block * BLOCK_CODES + slot)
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
def within(
    blocks: Array, stop: int, queries: Array, radius: int, most: int, keys: Ints, ends: Ints
) -> None:
    """Count each query's first `most` hits into `ends`, cumulatively, and store those that fit."""
    distances = np.empty(BLOCK_CODES, dtype=np.int64)
    found = 0
    for query in range(len(queries)):
        full = found + most
        for block in range(-(-stop // BLOCK_CODES)):
            if found == full:
                break
            hits = _compare(blocks, block, queries, query, radius + 1, distances)
            while hits and found < full:
                slot, hits = lowest_bit(hits), hits & (hits - 1)
                if block * BLOCK_CODES + slot < stop:
                    if found < len(keys):
                        keys[found] = distances[slot] << ROW_BITS | (block * BLOCK_CODES + slot)
                    found += 1
        ends[query] = found
