"""The ranking model's loops over sparse rows. `starts`, `item` and `weight` are a CSR matrix X."""

import numpy as np

from kinhash.kernels.arrays import WIDTH, Floats, Ints
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.simd import fill, load, prefetch, store, total

# Rows of a matrix with more numbers than this are asked for some entries ahead of their use.
_CACHED, _AHEAD = 1 << 20, 12


def lanes_of(matrix: Floats) -> Floats:
    """A view of a float32 matrix with each row cut into pieces that `load` takes."""
    return matrix.reshape(-1, WIDTH)


def dots_at(left: Floats, right: Floats, starts: Ints, at: Ints, out: Floats) -> None:
    """`left right'` at the cells of the CSR pattern `starts`, `at`."""
    _dots(lanes_of(left), lanes_of(right), starts, at, out, left.shape[1] // WIDTH)


@vector_kernel
def add_gram_product(
    starts: Ints, item: Ints, weight: Floats, slot: Ints, basis: Floats, out: Floats, span: int
) -> None:
    """Add `X' X basis` to `out`. Item i is row `slot[i]` of each, or left out past its end.

    Both come as `lanes_of` gives them, with an even `span` of pieces to a row.
    """
    far = out.size > _CACHED
    for user in range(len(starts) - 1):
        for piece in range(0, span, 2):
            left = right = fill(0)
            for entry in range(starts[user], starts[user + 1]):
                if far:
                    later = slot[item[min(entry + _AHEAD, len(item) - 1)]] * span + piece
                    for near in range(later, later + 2 if later < len(out) else later):
                        prefetch(basis, min(near, len(basis) - 1))
                        prefetch(out, near)
                row, amount = slot[np.uint32(item[entry])] * span + piece, fill(weight[entry])
                if row < len(basis):
                    left = left + amount * load(basis, row)
                    right = right + amount * load(basis, row + 1)
            for entry in range(starts[user], starts[user + 1]):
                row, amount = slot[np.uint32(item[entry])] * span + piece, fill(weight[entry])
                if row < len(out):
                    store(out, row, load(out, row) + amount * left)
                    store(out, row + 1, load(out, row + 1) + amount * right)


@vector_kernel
def fold_in(starts: Ints, item: Ints, weight: Floats, vectors: Floats, out: Floats) -> None:
    """Add `X vectors` to `out`."""
    for user in range(len(out)):
        for entry in range(starts[user], starts[user + 1]):
            row, amount = item[entry], weight[entry]
            for axis in range(out.shape[1]):
                out[user, axis] += amount * vectors[row, axis]


@vector_kernel
def _dots(left: Floats, right: Floats, starts: Ints, at: Ints, out: Floats, span: int) -> None:
    for row in range(len(starts) - 1):
        for cell in range(starts[row], starts[row + 1]):
            products, other = fill(0), at[cell] * span
            for lane in range(span):
                products = products + load(left, row * span + lane) * load(right, other + lane)
            out[cell] = total(products)


@vector_kernel
def follow_links(
    starts: Ints,
    item: Ints,
    weight: Floats,
    links: Ints,
    strengths: Floats,
    cell_starts: Ints,
    at: Ints,
    out: Floats,
) -> None:
    """`X W` at the cells of a CSR pattern, where row i of W holds `strengths[i]` at `links[i]`."""
    sums = np.zeros(len(links), dtype=np.float32)
    for user in range(len(starts) - 1):
        for cell in range(cell_starts[user], cell_starts[user + 1]):
            sums[at[cell]] = 0
        for entry in range(starts[user], starts[user + 1]):
            row, amount = item[entry], weight[entry]
            for link in range(links.shape[1]):
                sums[np.uint32(links[row, link])] += amount * strengths[row, link]
        for cell in range(cell_starts[user], cell_starts[user + 1]):
            out[cell] = sums[at[cell]]


@vector_kernel
def strongest_products(
    left: tuple[Ints, Ints, Floats],
    right: tuple[Ints, Ints, Floats],
    first: int,
    scale: Floats,
    links: Ints,
    sums: Floats,
) -> None:
    """For each row of `left right`, which is item `first` onward, keep its largest other cells.

    Cells are compared after multiplying by `scale`. A cut is sought that leaves `links` three
    quarters full or more; cells that tie across it are all left out, so their order is no matter.
    """
    left_starts, middle, left_weight = left
    starts, item, weight = right
    items, room = len(scale), links.shape[1]
    row_sums, found = np.zeros(items), np.empty(items + 1, dtype=np.uint32)
    merits = np.empty(items, dtype=np.float32)
    for row in range(len(links)):
        count = 0
        for step in range(left_starts[row], left_starts[row + 1]):
            amount, through = np.float64(left_weight[step]), middle[step]
            for entry in range(np.uint64(starts[through]), np.uint64(starts[through + 1])):
                other = np.uint32(item[entry])
                found[np.uint64(count)] = other
                count += row_sums[other] == 0
                row_sums[other] += amount * weight[entry]
        row_sums[first + row] = 0
        low = cut = np.float32(0)
        for at in range(count):
            merits[at] = row_sums[found[at]] * scale[found[at]]
            cut = max(cut, merits[at]) if count > room else low
        for _ in range(16 if count > room else 0):
            trial, above = np.float32(0.618 * low + 0.382 * cut), 0
            for at in range(count):
                above += merits[at] > trial
            if above > room:
                low = trial
            else:
                cut = trial
                if 4 * above >= 3 * room:
                    break
        held = 0
        for at in range(count):
            if merits[at] > cut:
                links[row, held], sums[row, held] = found[at], row_sums[found[at]]
                held += 1
            row_sums[found[at]] = 0
