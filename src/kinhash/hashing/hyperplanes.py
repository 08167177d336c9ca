"""Random hyperplanes that follow from a seed and the items' ids, and rows' projections on them."""

import numpy as np

from kinhash.data.ids import Ids, mix
from kinhash.kernels.arrays import Array, Floats, Ints
from kinhash.kernels.compiling import kernel
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks


def hyperplanes(items: Ids, count: int, seed: int) -> Floats:
    """An items x count array, uniform in [-1, 1).

    An entry depends only on the seed, its item's id and its column, so platforms agree on it
    whatever else their catalogues hold.
    """
    streams = mix(
        mix(np.array([seed % 2**64], dtype=np.uint64)) + np.arange(count, dtype=np.uint64)
    )
    planes = np.empty((len(items), count))

    def fill(start: int, stop: int) -> None:
        bits = mix(items.hashes[start:stop, None] ^ streams) >> np.uint64(11)
        planes[start:stop] = bits.view(np.int64) * 2.0**-52 - 1

    in_blocks(fill, len(items), max(1, 2**15 // max(count, 1)))
    return planes


def item_codes(items: Ids, bits: int, seed: int) -> Floats:
    """Each item's random SimHash code, as +1 and -1."""
    return np.where(hyperplanes(items, bits, seed) > 0, 1.0, -1.0)


def project(rows: Pairs, planes: Floats) -> Floats:
    """`rows @ planes` for one value column. A user's result depends on no other user's row."""
    planes = np.ascontiguousarray(planes, dtype=np.float64)
    values = np.ascontiguousarray(rows.values[:, 0])
    products = np.zeros((rows.user_count, planes.shape[1]))

    def fill(start: int, stop: int) -> None:
        _project(rows.starts[start : stop + 1], rows.item, values, planes, products[start:stop])

    in_blocks(fill, rows.user_count, 1024)
    return products


def block_of(rows: Pairs, start: int, stop: int) -> Pairs:
    """Consecutive users' rows, without copying them."""
    starts = rows.starts[start : stop + 1]
    own = slice(starts[0], starts[-1])
    return Pairs(starts - starts[0], rows.item[own], rows.values[own], rows.item_count)


def packed_signs(projections: Floats) -> Array:
    """Codes for `HashIndex`: a bit is 1 where its projection is above 0."""
    return np.packbits(projections > 0, axis=1)


@kernel
def _project(starts: Ints, item: Ints, values: Floats, planes: Floats, products: Floats) -> None:
    for user in range(len(products)):
        product, entry, end = products[user], starts[user], starts[user + 1]
        # Four items at a time, so that their hyperplanes' rows are fetched side by side.
        while entry + 4 <= end:
            a, b = planes[item[entry]], planes[item[entry + 1]]
            c, d = planes[item[entry + 2]], planes[item[entry + 3]]
            w, x, y, z = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
            for at in range(len(product)):
                product[at] += (w * a[at] + x * b[at]) + (y * c[at] + z * d[at])
            entry += 4
        for rest in range(entry, end):
            plane, value = planes[item[rest]], values[rest]
            for at in range(len(product)):
                product[at] += value * plane[at]
