"""The distinct cells of a long column, and each row's position among them.

Polars' own `unique` and categorical casts take two to four times as long.
"""

import numpy as np
import polars as pl

from kinhash.data.ordering import repeated
from kinhash.kernels.arrays import Ints, scattered
from kinhash.kernels.threads import each, in_blocks

_BLOCK = 1 << 17  # rows whose scratch arrays stay in the processor's cache


def distinct_texts(column: pl.Series) -> tuple[pl.Series, Ints]:
    """`distinct_cells`, sorted as `Ids` are: by length, and then by text."""
    texts, codes = distinct_cells(column)
    # Numbers sort far faster than texts, so texts are compared only where eight bytes tie.
    heads = (texts + "\0" * 8).cast(pl.Binary).bin.head(8)
    keys = heads.bin.reinterpret(dtype=pl.UInt64, endianness="big").to_numpy()
    order = np.argsort(keys)
    tied = repeated(keys[order])
    order[tied] = order[tied][texts.gather(order[tied]).arg_sort().to_numpy()]
    order = order[np.argsort(texts.str.len_chars().to_numpy()[order], kind="stable")]
    places = scattered(np.arange(len(order), dtype=np.int32), order, len(order))
    in_blocks(lambda a, b: places.take(codes[a:b], out=codes[a:b], mode="clip"), len(codes), _BLOCK)
    return texts.gather(order), codes


def distinct_cells(column: pl.Series, seed: int = 0) -> tuple[pl.Series, Ints]:
    """Distinct cells in any order, and each row's position among them (int32).

    One cell claims each slot of a hash table. Rows that find another there go round again, with
    the next seed and with more slots, since few of those are alike.
    """
    column = column.rechunk()
    bits = max((2 * len(column) if seed else len(column) // 8).bit_length(), 10)
    table = np.full(1 << bits, -1, dtype=np.int32)
    codes = np.empty(len(column), dtype=np.int32)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(column), _BLOCK)]
    cells = column.clear()
    for block in blocks:
        slot = (column[block].hash(seed).to_numpy() >> np.uint64(64 - bits)).view(np.int64)
        found = table.take(slot, out=codes[block], mode="clip")
        if len(new := np.flatnonzero(found < 0)):
            slot = slot[new]
            table[slot] = new
            claims = table[slot] == new
            table[slot[claims]] = np.arange(len(cells), len(cells) + np.count_nonzero(claims))
            found[new] = table.take(slot)
            cells.append(column[block][new[claims]])
    cells = cells.rechunk()

    def crowded(block: slice) -> Ints:
        differs = cells[codes[block].view(np.uint32)] != column[block]
        return block.start + np.flatnonzero(differs.to_numpy())

    if len(rows := np.concatenate([np.arange(0), *each(crowded, blocks)])):
        others, numbers = distinct_cells(column[rows], seed + 1)
        codes[rows] = len(cells) + numbers
        cells.append(others)
    return cells, codes
