"""Rows and columns from any source, which can say where each cell came from."""

import json
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import polars as pl

from kinhash.data.ids import id_key
from kinhash.data.readers.names import plain
from kinhash.errors import KinhashError

Column: TypeAlias = str | int

POLARS_ERRORS = pl.exceptions.PolarsError, pl.exceptions.PanicException
WORKBOOK = ""  # stands for a separator where the cells' text came from a sheet


@dataclass(frozen=True)
class Dialect:
    """The options of `read` that say how a source is written. None is to be seen from it."""

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    query: str | None = field(default=None, repr=False)
    decimal: str | None = None
    time_format: str | None = None
    missing: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    unrated: tuple[str, ...] = ()
    layout: str = "long"  # or, for other tables than events, "ids" or "attributes"
    names: tuple[str, ...] = ()  # that the caller gave for columns

    @property
    def has_lists(self) -> bool:
        return self.layout in ("lists", "baskets")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by position. In those of a text file, text is trimmed and an empty cell is null."""

    name: str
    columns: list[pl.Series] = field(default_factory=list)
    header: tuple[str, ...] | None = None
    place: Callable[[int], str] = str  # a row's number -> "ratings.csv, line 3"
    separator: str | None = None  # where every cell came as text
    titles: int = 0  # lines of titles and totals that were passed over
    ragged: bool = False  # whether its first lines differ in their numbers of cells
    points_may_group: bool = False  # whether 1.234 could well be 1234
    owners: pl.Series | None = None  # each row's user, where none may decide for the others

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def label(self, column: int) -> str:
        """A column's name, or its position where it has none."""
        return (self.header[column] if self.header else "") or str(column)

    def listed(self, columns: list[int] | None = None) -> str:
        """Some columns, or all, for a message."""
        return listed(map(self.label, range(len(self.columns)) if columns is None else columns))

    def named(self, names: frozenset[str]) -> list[int]:
        """The columns whose plain names are among these."""
        return [at for at, name in enumerate(self.header or ()) if plain(name) in names]

    def look_up(self, wanted: Column) -> int | None:
        """The column with this name, in any case and spacing, or else at this position."""
        for fold in (str, plain) if isinstance(wanted, str) else ():
            found = [at for at, n in enumerate(self.header or ()) if fold(n) == fold(str(wanted))]
            if len(found) > 1:
                raise KinhashError(
                    f"{self.name} has {len(found)} columns named {quoted(wanted)}; "
                    f"pick one by its position: {', '.join(map(str, found))}"
                )
            if found:
                return found[0]
        return next((at for at in range(len(self.columns)) if str(at) == str(wanted)), None)

    def find(self, wanted: Column) -> int:
        """`look_up`, for a column that has to be there."""
        if (at := self.look_up(wanted)) is None:
            raise KinhashError(
                f"{self.name} has no column {quoted(wanted)}; its columns are {self.listed()}"
            )
        return at

    def fault(self, row: int, column: int, problem: str) -> KinhashError:
        """An error that names the file, the line and the column."""
        if len(self.columns) == 1 and not self.header:
            return KinhashError(f"{self.place(row)}: {problem}")
        return KinhashError(f"{self.place(row)}, column {quoted(self.label(column))}: {problem}")

    def refuse(self, rows: pl.Series, column: int, problem: str) -> None:
        """Raise a fault that quotes the first cell under a mask, if there is one."""
        if rows.any():
            row = rows.arg_true()[0]
            cell = as_text(self.columns[column].slice(row, 1))[0]
            raise self.fault(row, column, f"{quoted(cell)} {problem}" if cell else problem)

    def filled(self, column: int) -> pl.Series:
        """The cells that are not empty."""
        cells = self.columns[column]
        if self.separator is None and not cells.dtype.is_numeric():
            return (as_text(cells) != "").fill_null(False)
        return (cells.fill_nan(None) if cells.dtype.is_float() else cells).is_not_null()

    def settles(self, evidence: pl.Series) -> bool:
        """Whether these rows may decide how the rest of a column is read."""
        if self.owners is None:
            return evidence.any()
        users = map(id_key, self.owners.filter(evidence).unique().cast(pl.String).fill_null(""))
        first = next(users, None)
        return any(user != first for user in users)

    def select(self, columns: Iterable[int]) -> Self:
        """These columns, in this order."""
        chosen = list(columns)
        header = self.header and tuple(self.header[at] for at in chosen)
        return replace(self, columns=[self.columns[at] for at in chosen], header=header)

    def where(self, keep: pl.Series) -> Self:
        """The rows under a mask, which still know their places."""
        if keep.all():
            return self
        rows, place = keep.arg_true(), self.place
        columns = [column.filter(keep) for column in self.columns]
        owners = None if self.owners is None else self.owners.filter(keep)
        return replace(self, columns=columns, owners=owners, place=lambda row: place(rows[row]))

    def below_first(self) -> Self:
        """Without the first row."""
        return self.where(pl.int_range(len(self), eager=True) > 0)


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text, with null for NaN."""
    if column.dtype in (pl.Object, pl.Binary, pl.Duration) or column.dtype.is_nested():
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(cells, dtype=pl.String)
    return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)


def quoted(text: object) -> str:
    """A user's text for a message: short, in quotes, with control characters spelled out."""
    text = str(text)
    return json.dumps(text if len(text) <= 60 else text[:57] + "...", ensure_ascii=False)


def listed(texts: Iterable[object]) -> str:
    """The first few, for a message."""
    shown = list(map(quoted, texts))
    return ", ".join(shown[:12] + ["..."] * (len(shown) > 12))


def option(name: str, value: object = None) -> str:
    """An option as both the library and the command line spell it."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return f"{name}= ({flag})"
    if value is False or value == []:
        return f"{name}={value} (--no-{name})"
    words = [value]
    if isinstance(value, dict):
        several = {key: v if isinstance(v, list) else [v] for key, v in value.items()}
        words = [f"{key}={each}" for key, cells in several.items() for each in cells]
    flags = " ".join(f"{flag} {shlex.quote(str(word))}" for word in words)
    return f"{name}={json.dumps(value, ensure_ascii=False)} ({flags})"
