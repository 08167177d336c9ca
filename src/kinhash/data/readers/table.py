"""Rows and columns from any source, which can say where each cell came from."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import polars as pl

from kinhash.data.readers.names import plain
from kinhash.errors import KinhashError

Column: TypeAlias = str | int


@dataclass(frozen=True)
class Format:
    """What the caller says of a source. None leaves a thing to be seen from the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    query: str | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by position. In those of a text file, text is trimmed and an empty cell is null."""

    name: str
    columns: list[pl.Series]
    header: tuple[str, ...] | None
    place: Callable[[int], str]  # a row's number -> "ratings.csv, line 3"
    separator: str | None = None  # of a text file
    titles: int = 0  # lines of titles and totals that were passed over

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def label(self, column: int) -> str:
        """A column's name, or its position where it has none."""
        return (self.header[column] if self.header else "") or str(column)

    def listed(self, columns: list[int] | None = None) -> str:
        """Some columns, or all, for a message."""
        chosen = range(len(self.columns)) if columns is None else columns
        labels = ", ".join(quoted(self.label(at)) for at in chosen[:12])
        return f"{labels}, ..." if len(chosen) > 12 else labels

    def look_up(self, wanted: Column) -> int | None:
        """The column with this name, in any case and spacing, or else at this position."""
        if isinstance(wanted, str):
            for fold in (str, plain):
                found = [at for at, n in enumerate(self.header or ()) if fold(n) == fold(wanted)]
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
        return KinhashError(f"{self.place(row)}, column {quoted(self.label(column))}: {problem}")

    def with_first(self, column: int) -> Table:
        """The table with one column moved to the front."""
        order = sorted(range(len(self.columns)), key=lambda at: at != column)
        header = self.header and tuple(self.header[at] for at in order)
        return replace(self, columns=[self.columns[at] for at in order], header=header)

    def where(self, keep: pl.Series) -> Table:
        """The rows under a mask, which still know their places."""
        if keep.all():
            return self
        rows, place = keep.arg_true(), self.place
        columns = [column.filter(keep) for column in self.columns]
        return replace(self, columns=columns, place=lambda row: place(rows[row]))


def numbered(name: str) -> Callable[[int], str]:
    """Places for a source that has no lines."""
    return lambda row: f"{name}, row {row + 1}"


def quoted(text: object) -> str:
    """A user's text for a message: short, in quotes, with control characters spelled out."""
    text = str(text)
    return json.dumps(text if len(text) <= 60 else text[:57] + "...", ensure_ascii=False)


def option(name: str, value: str | None = None) -> str:
    """An option as both the library and the command line spell it."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return f"{name}= ({flag})"
    word = value if value.replace("/", "").replace("-", "").isalnum() else quoted(value)
    return f"{name}={quoted(value)} ({flag} {word})"
