"""The one place where users' own ids become positions, and back."""

from __future__ import annotations

import hashlib
import re
from array import array
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import UUID

import numpy as np

from kinhash.data import limits
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array, Ints, Mask, distinct_numbers
from kinhash.kernels.threads import each, in_blocks

if TYPE_CHECKING:
    import polars as pl

Id: TypeAlias = int | str

# A guest's id is this mark and their order's id. Unicode keeps the character for a program's own
# use, and `check_id` refuses it in any id from outside.
GUEST = "\ufdd0"

# pandas writes 7 as 7.0 once its column had a gap, a database may add more zeros, and NumPy writes
# it with an exponent.
_WHOLE = r"^(-?(0|[1-9][0-9]*)\.0+|[0-9]\.[0-9]{18}e\+(0[0-9]|1[0-4]))$"
_LARGEST = 2**63 - 1
_FEW = 1000  # ids that are quicker looked up one by one
_BLOCK = 1 << 17  # rows whose scratch arrays stay in the processor's cache


def as_id(value: object) -> Id:
    """The plain `int` or `str` that a caller's id stands for. It depends on no other id."""
    if type(value) is int:
        return value
    if isinstance(value, str | UUID | Decimal):
        return _respelled(format(value, "f") if isinstance(value, Decimal) else str(value))
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float | np.floating) and abs(float(value)) < 2**53 and value == int(value):
        return int(value)
    raise KinhashError(f"{value!r} is not an id; an id is text or a whole number")


def _respelled(text: str) -> str:
    """A whole number without its decimals, so that "7.0" is the id "7"."""
    if "." not in text or not re.fullmatch(_WHOLE, text):
        return text
    if "e" not in text:
        return text.partition(".")[0]
    return str(int(float(text))) if float(text).is_integer() else text


def check_id(value: Id) -> Id:
    """Refuse an id from outside that may not be stored. `readers.cells` does so for a column."""
    text = str(value)
    check_text([text])
    if not text:
        raise KinhashError("the id is empty; fill it in or remove the row")
    if len(text.encode()) > limits.ID_BYTES:
        raise KinhashError(
            f"the id {text[:20]!r}... is longer than the limit of {limits.ID_BYTES:,} bytes"
        )
    if text.startswith(GUEST):
        raise KinhashError(f"the id {text[:20]!a} starts with a character that is kept for guests")
    return value


def check_text(values: Iterable[Any]) -> None:
    """Refuse text with half a character in it, which no file or message can hold."""
    try:
        "".join([value for value in values if isinstance(value, str)]).encode()
    except UnicodeEncodeError as error:
        piece = error.object[max(error.start - 10, 0) : error.end]
        raise KinhashError(f"{piece!a} is not valid text; check how it was decoded") from error


def mix(numbers: Array) -> Array:
    """Scramble unsigned 64-bit numbers with SplitMix64's finaliser. Not for secrets."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))


def _number(text: str) -> int:
    """64 bits for an id: its own value if it is written as a plain number, else a digest."""
    if text.isascii() and text.isdigit() and len(text) < 20:
        number = int(text)
        if number <= _LARGEST and str(number) == text:
            return number
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def _column(ids: Any) -> pl.Series | None:
    """The ids as a Polars column of text or integers, where they need no look one by one."""
    import polars as pl

    if not isinstance(ids, pl.Series):
        return None
    if ids.null_count():
        raise KinhashError("an id is missing; drop that row or give it an id")
    if isinstance(ids.dtype, pl.Categorical | pl.Enum):
        return ids.cast(pl.String)
    return ids if ids.dtype == pl.String or ids.dtype.is_integer() else None


def _naturals(ids: Any) -> Array | None:
    """The ids as int64, if they are an array of whole numbers from 0 up."""
    dtype = getattr(ids, "dtype", None)
    if dtype is None or "int" not in str(dtype).lower():
        return None
    numbers = np.asarray(ids)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
        return None
    numbers = numbers.astype(np.int64, copy=False)  # One past the largest wraps to below 0.
    return numbers if numbers.min(initial=0) >= 0 else None


def _plain(ids: Iterable[Any]) -> Any:
    """Any collection of ids as an integer array, a text column or a list of `int` and `str`."""
    import polars as pl

    if (column := _column(ids)) is not None:
        return column if column.dtype == pl.String else column.to_list()
    if hasattr(ids, "to_pylist"):  # Arrow
        ids = ids.to_pylist()
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    listed = ids if isinstance(ids, list) else list(ids)
    types = set(map(type, listed))
    if types == {str}:
        with suppress(UnicodeEncodeError):
            return pl.Series(listed, dtype=pl.String)
    if types != {int}:
        check_text(listed)
        listed = [as_id(value) for value in listed]
        types = set(map(type, listed))
    if types <= {int}:
        with suppress(OverflowError):
            if (numbers := np.frombuffer(array("q", listed), dtype=np.int64)).min(initial=0) >= 0:
                return numbers
    return listed


@dataclass(frozen=True, eq=False)
class Ids:
    """Distinct ids, sorted by the length of their text and then by the text.

    That is numeric order for numbers, whether they came as `7` or as `"7"`, so positions depend
    only on which ids there are. `values` is int64, or else holds `int` and `str` objects.
    """

    values: Array

    @staticmethod
    def of(ids: Iterable[Any]) -> Ids:
        """The distinct ids in a collection."""
        return ids if isinstance(ids, Ids) else Ids.encode(ids)[0]

    @staticmethod
    def encode(ids: Any) -> tuple[Ids, Ints]:
        """The distinct ids in a column, and each entry's position among them (int32)."""
        if isinstance(ids, list) and len(ids) <= _FEW:
            return Ids._of_objects(list(map(as_id, ids)))
        # A long Polars column comes in pieces, which would be slow to join.
        chunks = ids.get_chunks() if hasattr(ids, "get_chunks") else [ids]
        pieces = [numbers for numbers in map(_naturals, chunks) if numbers is not None]
        if pieces and len(pieces) == len(chunks):
            codes = None
            if len(ids) > _BLOCK and hasattr(ids, "get_chunks") and ids.max() >= 8 * len(ids):
                found, codes = _numbered(ids, slots=len(ids) // 8)  # quicker than sorting them all
                pieces = [found.to_numpy().astype(np.int64)]
            distinct, positions = distinct_numbers(*pieces)
            return Ids(distinct), positions if codes is None else positions[codes]
        if isinstance(column := _plain(ids), np.ndarray):
            distinct, positions = distinct_numbers(column)
            return Ids(distinct), positions
        if not isinstance(column, list):
            texts, positions = distinct_ids(column)
            return Ids(texts.to_numpy()), positions
        return Ids._of_objects(column)

    @staticmethod
    def _of_objects(ids: list[Id]) -> tuple[Ids, Ints]:
        check_text(ids)
        first = {str(value): value for value in reversed(ids)}
        order = sorted(first, key=lambda text: (len(text), text))
        values = [first[text] for text in order]
        numeric = all(type(value) is int and 0 <= value <= _LARGEST for value in ids)
        places = dict(zip(order, range(len(order)), strict=True))
        positions = np.array([places[str(value)] for value in ids], dtype=np.int32)
        return Ids(np.array(values, dtype=np.int64 if numeric else object)), positions

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Any:
        return iter(self.values.tolist())

    def __contains__(self, value: object) -> bool:
        return self.position(value) >= 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ids) or len(self) != len(other):
            return False
        if self.numeric and other.numeric:
            return self is other or np.array_equal(self.values, other.values)
        return self is other or self.texts == other.texts

    def __hash__(self) -> int:
        return len(self)

    @property
    def numeric(self) -> bool:
        """Whether `values` is an int64 array."""
        return bool(self.values.dtype != object)

    @cached_property
    def texts(self) -> list[str]:
        """Each id as text, the form in which ids are compared."""
        return list(map(str, self.values.tolist()))

    @cached_property
    def hashes(self) -> Array:
        """A uint64 for each id that is the same on every platform. Not secret."""
        if self.numeric:
            return mix(self.values.astype(np.uint64))
        return mix(np.array([_number(text) for text in self.texts], dtype=np.uint64))

    @cached_property
    def _lookup(self) -> dict[str, int]:
        texts = self.texts if self.numeric else map(_respelled, self.texts)
        return dict(zip(texts, range(len(self)), strict=True))

    @cached_property
    def guests(self) -> Mask:
        """Which ids stand for an order that has no customer."""
        if self.numeric:
            return np.zeros(len(self), dtype=bool)
        return np.array([text.startswith(GUEST) for text in self.texts], dtype=bool)

    def position(self, value: object) -> int:
        """Where one id is, or -1."""
        return self._lookup.get(str(as_id(value)), -1)

    def positions(self, ids: Any) -> Ints:
        """Where each id is (int32), with -1 for the unknown ones."""
        if isinstance(ids, Ids):
            if ids is self:
                return np.arange(len(self), dtype=np.int32)
            ids = ids.values if (self.numeric and ids.numeric) or len(ids) > _FEW else list(ids)
        if isinstance(ids, list | tuple | set) and len(ids) <= _FEW:
            return np.array([self.position(value) for value in ids], dtype=np.int32)
        numbers = _naturals(ids)
        column = _plain(ids) if numbers is None else numbers
        if isinstance(column, np.ndarray) and self.numeric:
            return self._number_positions(column)

        import polars as pl

        column = pl.Series(list(map(str, column)) if isinstance(column, list) else column)
        column = column.cast(pl.String)
        found = column.cast(self._categories, strict=False).to_physical().cast(pl.Int32)
        if found.has_nulls():
            others = _respelled_column(column).cast(self._categories, strict=False)
            found = found.fill_null(others.to_physical().cast(pl.Int32))
        return found.fill_null(-1).to_numpy(writable=True)

    @cached_property
    def _categories(self) -> pl.Enum:
        import polars as pl

        return pl.Enum(self.texts)

    def _number_positions(self, numbers: Array) -> Ints:
        if not len(self):
            return np.full(len(numbers), -1, dtype=np.int32)
        top = int(self.values[-1])
        if top < 8 * len(numbers):
            table = np.full(top + 2, -1, dtype=np.int32)
            table[self.values] = np.arange(len(self))
            return table.take(numbers, mode="clip")
        at = np.searchsorted(self.values, numbers).clip(max=len(self) - 1)
        return np.where(self.values[at] == numbers, at, -1).astype(np.int32)

    def take(self, chosen: Mask | Ints) -> Ids:
        """The ids under a mask, or at ascending positions."""
        return Ids(self.values[chosen])

    def without(self, other: Ids) -> Ids:
        """The ids that the other lacks."""
        return self.take(np.arange(0) if other is self else other.positions(self) < 0)

    def union(self, other: Ids) -> Ids:
        """The ids of both. One that both hold keeps this side's type."""
        new = other.without(self).values
        return Ids.of(np.concatenate([self.values, new])) if len(new) else self

    def column(self, positions: Ints) -> pl.Series:
        """The ids at these positions, for a frame, which has one type for a column.

        That is whole numbers if most ids came as such and all can be read so, and otherwise text.
        A guest is null.
        """
        import polars as pl

        if self.numeric:
            return pl.Series(self.values).gather(positions)
        column = pl.Series(self.texts, dtype=pl.String).set(pl.Series(self.guests), None)
        if 2 * sum(type(value) is int for value in self.values.tolist()) >= column.count():
            numbers = column.cast(pl.Int64, strict=False)
            column = numbers if numbers.cast(pl.String).equals(column) else column
        return column.gather(positions)


def distinct_ids(column: pl.Series) -> tuple[pl.Series, Ints]:
    """`distinct_texts`, where "7.0" is "7"."""
    texts, positions = distinct_texts(column)
    if (plain := _respelled_column(texts)) is texts:
        return texts, positions
    texts, moved = distinct_texts(plain)
    return texts, moved[positions]


def _respelled_column(texts: pl.Series) -> pl.Series:
    if not (whole := texts.str.contains(_WHOLE)).any():
        return texts
    return texts.clone().scatter(whole.arg_true(), list(map(_respelled, texts.filter(whole))))


def distinct_texts(column: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct values of a text column in the order of `Ids`, and each one's position."""
    import polars as pl

    texts, codes = _numbered(column, slots=len(column) // 8)
    # Numbers sort far faster than texts, so texts are compared only where eight bytes tie.
    heads = (texts + "\0" * 8).cast(pl.Binary).bin.head(8)
    keys = heads.bin.reinterpret(dtype=pl.UInt64, endianness="big").to_numpy()
    order = np.argsort(keys)
    same = np.flatnonzero(np.diff(keys[order]) == 0)
    tied = np.flatnonzero(np.bincount(np.append(same, same + 1)))
    order[tied] = order[tied][texts.gather(order[tied]).arg_sort().to_numpy()]
    order = order[np.argsort(texts.str.len_chars().to_numpy()[order], kind="stable")]
    places = np.empty(len(order), dtype=np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    in_blocks(lambda a, b: places.take(codes[a:b], out=codes[a:b], mode="clip"), len(codes), _BLOCK)
    return texts.gather(order), codes


def _numbered(column: pl.Series, slots: int, seed: int = 0) -> tuple[pl.Series, Ints]:
    """Distinct cells in any order, and each row's number, faster than a Polars dictionary.

    One text claims each slot of a hash table. Rows that find another there go round again.
    """
    bits = max(slots.bit_length(), 10)
    table = np.full(1 << bits, -1, dtype=np.int32)
    codes = np.empty(len(column), dtype=np.int32)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(column), _BLOCK)]
    texts = column.clear()
    for block in blocks:
        slot = (column[block].hash(seed).to_numpy() >> np.uint64(64 - bits)).view(np.int64)
        found = table.take(slot, out=codes[block], mode="clip")
        if len(new := np.flatnonzero(found < 0)):
            slot = slot[new]
            table[slot] = new
            claims = table[slot] == new
            table[slot[claims]] = np.arange(len(texts), len(texts) + np.count_nonzero(claims))
            found[new] = table.take(slot)
            texts.append(column[block][new[claims]])
    texts = texts.rechunk()

    def crowded(block: slice) -> Ints:
        differs = texts[codes[block].view(np.uint32)] != column[block]
        return block.start + np.flatnonzero(differs.to_numpy())

    if len(rows := np.concatenate([np.arange(0), *each(crowded, blocks)])):
        others, numbers = _numbered(column[rows], 2 * len(rows), seed + 1)
        codes[rows] = len(texts) + numbers
        texts.append(others)
    return texts, codes
