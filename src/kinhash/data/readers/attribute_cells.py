"""A table's column as an attribute: categories, tags, numbers, dates, or yes and no."""

from contextlib import suppress
from dataclasses import replace

import polars as pl

from kinhash.data.attributes import UNKNOWN, Attribute, as_label, tags_in
from kinhash.data.numbering import distinct_cells
from kinhash.data.readers.cells import as_words, blanked, numbers_of
from kinhash.data.readers.names import NO, YES
from kinhash.data.readers.sniffing import NUMBER
from kinhash.data.readers.table import Dialect, Table, as_text
from kinhash.data.readers.times import looks_like_time, times_of
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints, Mask

_UNKNOWN_NUMBER = (*UNKNOWN, "na", "none", "-", "?", "#div/0!", "#value!")


def availability(table: Table, at: int) -> Mask:
    """A column of yes or no, in which an unknown cell is a yes."""
    words = as_words(blanked(table.columns[at], UNKNOWN))
    table.refuse(~words.is_in([*YES, *NO]), at, "is neither yes nor no; write one of them")
    return ~words.is_in(NO).fill_null(False).to_numpy()


def attribute_of(table: Table, at: int, row: Ints) -> Attribute:
    """A column whose cells belong to the ids at the positions `row`."""
    name, numbers = table.label(at), _numbers(table, at)
    cells = _tags(table.columns[at]) if numbers is None else numbers
    entries = pl.DataFrame({"row": row, "label": cells})
    entries = entries.explode("label") if cells.dtype == pl.List else entries
    texts, label = distinct_cells(entries["label"].fill_null(""))
    labels = [as_label(name, text) for text in texts]
    return Attribute.of(name, entries["row"].to_numpy(), label, labels, numbers is not None)


def _numbers(table: Table, at: int) -> pl.Series | None:
    """The cells as plain numbers, if most are numbers or dates. A word among them stays a word."""
    written = blanked(as_text(table.columns[at]), _UNKNOWN_NUMBER)
    text = written.str.strip_chars("$€£¥% \xa0")
    dates = looks_like_time(text) & ~text.str.contains(r"^\d+$")
    numbers = text.str.contains(rf"^{NUMBER}$")
    tagged = text.filter(~numbers).str.contains(r"\||^[\d\s]+[,;][\d\s,;]+$").any()
    numbers &= not text.str.contains(r"^0\d").any()  # A code such as 007 is no number.
    for rows, parse in ((dates, times_of), (numbers, numbers_of)):
        if not tagged and 2 * rows.sum() > text.count():
            with suppress(KinhashError):
                found = parse(replace(table, columns=[text.set(~rows, None)]), 0, Dialect())
                return pl.Series(found, nan_to_null=True).cast(pl.String).fill_null(written)
    return None


def _tags(column: pl.Series) -> pl.Series:
    """Each cell's tags. Commas and semicolons part tags only if the same tags then recur."""
    if column.dtype == pl.Object:
        column = pl.Series(["|".join(map(str, tags_in(cell))) for cell in column])
    if isinstance(column.dtype, pl.List | pl.Array) and not column.dtype.inner.is_nested():
        return column.cast(pl.List(pl.String))
    text = as_text(column)
    if text.str.contains("|", literal=True).any():
        return text.str.split("|")
    for mark in ";,":
        several = text.filter(text.str.contains(mark, literal=True)).unique()
        tags = several.str.split(mark).explode().str.strip_chars()
        everywhere = text.unique().str.split(mark).explode().str.strip_chars()
        recurring = everywhere.filter(everywhere.is_duplicated())
        if 3 * tags.is_in(recurring.implode()).sum() > 2 * len(tags):
            return text.str.split(mark)
    return text
