"""The one place where users' own ids become positions, and back."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import UUID

import numpy as np

from kinhash.caching import cached_property
from kinhash.data import limits
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array, Ints, Mask, distinct_numbers

if TYPE_CHECKING:
    import polars as pl

Id: TypeAlias = int | str
Encoded: TypeAlias = tuple["Ids", Ints]  # distinct ids, and each row's position among them

# A guest's id is this mark and their order's id. Unicode keeps the character for a program's own
# use, and `check_id` refuses it in any id from outside.
GUEST = "\ufdd0"
# Without an order's id, it is this mark and a hash of their items.
UNNUMBERED_GUEST = 2 * GUEST

# pandas writes 7 as 7.0 once its column had a gap, a database may add more zeros, and NumPy writes
# it with an exponent.
_WHOLE = r"^(-?(0|[1-9][0-9]*)\.0+|[0-9]\.[0-9]{18}e\+(0[0-9]|1[0-4]))$"
_LARGEST = 2**63 - 1
_FEW = 1000  # ids that are quicker looked up one by one
_MANY = 1 << 17  # large numbers that are quicker hashed than sorted


def as_id(value: object) -> Id:
    """The plain `int` or `str` that a caller's id stands for. It depends on no other id."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        return _respelled(str(value))
    if isinstance(value, UUID | Decimal):
        return _respelled(format(value, "f") if isinstance(value, Decimal) else str(value))
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float | np.floating) and abs(float(value)) < 2**53 and value == int(value):
        return int(value)
    if value is None:
        raise KinhashError("an id is missing; drop that row or give it an id")
    raise KinhashError(f"{value!r} is not an id; an id is text or a whole number")


def id_key(value: object) -> str:
    """The text by which an id is matched. Unicode's NFC and NFD forms of an accent give one key."""
    return unicodedata.normalize("NFC", str(as_id(value)))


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


def _as_column(ids: Any) -> Array | pl.Series | list[Id]:
    """Any ids as an int64 array of numbers from 0 up, or as a text column, or else as a list."""
    if isinstance(ids, np.ndarray) or "int" in str(getattr(ids, "dtype", "")).lower():
        numbers = np.asarray(ids)
        if numbers.ndim == 1 and numbers.dtype.kind in "iu":
            numbers = numbers.astype(np.int64, copy=False)  # One past the largest wraps below 0.
            return numbers if numbers.min(initial=0) >= 0 else np.asarray(ids).tolist()

    import polars as pl

    is_text = isinstance(ids, pl.Series) and ids.dtype in (pl.String, pl.Categorical, pl.Enum)
    if is_text and not ids.has_nulls():
        return ids.cast(pl.String)
    ids = ids.to_pylist() if hasattr(ids, "to_pylist") else ids  # Arrow
    listed = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    if (types := set(map(type, listed))) not in ({int}, {str}):
        listed = list(map(as_id, listed))
        types = set(map(type, listed))
    with suppress(OverflowError, UnicodeEncodeError):
        if types == {str}:
            return pl.Series(listed, dtype=pl.String)
        if types <= {int}:
            return _as_column(np.array(listed, dtype=np.int64))
    return listed


@dataclass(frozen=True, eq=False)
class Ids:
    """Distinct ids, sorted by the length of their text and then by the text.

    That is numeric order for numbers, whether they came as `7` or as `"7"`, so positions depend
    only on which ids there are. `values` is int64, or else holds `int` and `str` objects.

    An id keeps its spelling, which fixes its place and its `hashes`, and is also found under any
    other with the same `id_key`. So positions in other `Ids` usually ascend, but need not.
    """

    values: Array

    @staticmethod
    def of(ids: Iterable[Any]) -> Ids:
        """The distinct ids in a collection."""
        return ids if isinstance(ids, Ids) else Ids.encode(ids)[0]

    @staticmethod
    def encode(ids: Any) -> Encoded:
        """The distinct ids in a column, and each entry's position among them (int32)."""
        if isinstance(ids, list) and len(ids) <= _FEW:
            return Ids._of_objects(list(map(as_id, ids)))
        if isinstance(column := _as_column(ids), list):
            return Ids._of_objects(column)
        if isinstance(column, np.ndarray):
            return Ids._of_numbers(column)
        texts, positions = distinct_ids(column)
        return Ids(texts.to_numpy()), positions

    @staticmethod
    def _of_numbers(numbers: Array) -> Encoded:
        codes: Ints | slice = slice(None)
        if len(numbers) > _MANY and numbers.max() >= 8 * len(numbers):
            import polars as pl

            from kinhash.data.numbering import distinct_cells

            cells, codes = distinct_cells(pl.Series(numbers))
            numbers = cells.to_numpy()
        distinct, positions = distinct_numbers(numbers)
        return Ids(distinct), positions[codes]

    @staticmethod
    def _of_objects(ids: list[Id]) -> Encoded:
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
        """Each id as text."""
        return list(map(str, self.values.tolist()))

    @cached_property
    def hashes(self) -> Array:
        """A uint64 for each id that is the same on every platform. Not secret."""
        if self.numeric:
            return mix(self.values.astype(np.uint64))
        return mix(np.array([_number(text) for text in self.texts], dtype=np.uint64))

    @cached_property
    def key_hashes(self) -> Array:
        """`hashes` that are the same for every spelling of an id."""
        hashes, keys = self.hashes.copy(), self._other_keys
        if keys:
            hashes[list(keys)] = mix(np.array(list(map(_number, keys.values())), dtype=np.uint64))
        return hashes

    @cached_property
    def _other_keys(self) -> dict[int, str]:
        """By position, each key that is not its id's text: in NFD, or stored by 0.1.0 as "7.0"."""
        texts = () if self.numeric else self.texts
        if (joined := "".join(texts)).isascii() and ".0" not in joined and "e+" not in joined:
            return {}
        odd = [(at, text) for at, text in enumerate(texts) if "." in text or not text.isascii()]
        return {at: key for at, text in odd if (key := id_key(text)) != text}

    @cached_property
    def _lookup(self) -> dict[str, int]:
        """An exact spelling wins, since release 0.1.0 may have stored several."""
        places = dict(zip(self.texts, range(len(self)), strict=True))
        for at, key in self._other_keys.items():
            places.setdefault(key, at)
        return places

    @cached_property
    def guests(self) -> Mask:
        """Which ids stand for an order that has no customer."""
        return self.marked(GUEST)

    def marked(self, mark: str) -> Mask:
        """Which ids start with a mark that is no digit."""
        if self.numeric:
            return np.zeros(len(self), dtype=bool)
        return np.array([text.startswith(mark) for text in self.texts], dtype=bool)

    def position(self, value: object) -> int:
        """Where one id is, or -1."""
        at = self._lookup.get(str(as_id(value)))
        return self._lookup.get(id_key(value), -1) if at is None else at

    def positions(self, ids: Any) -> Ints:
        """Where each id is (int32), with -1 for the unknown ones."""
        if ids is self:
            return np.arange(len(self), dtype=np.int32)
        if isinstance(ids, list | tuple | set) and len(ids) <= _FEW:
            return np.fromiter(map(self.position, ids), dtype=np.int32)
        if isinstance(ids, Ids) and not (self.numeric and ids.numeric):
            found = np.fromiter(map(self._lookup.get, ids.texts, repeat(-1)), dtype=np.int32)
            for at, key in ids._other_keys.items():
                found[at] = self._lookup.get(ids.texts[at], self._lookup.get(key, -1))
            return found
        column = ids.values if isinstance(ids, Ids) else _as_column(ids)
        if isinstance(column, np.ndarray) and self.numeric:
            return self._number_positions(column)
        distinct, row = Ids.encode(column)
        return self.positions(distinct)[row]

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

    def one_spelling(self) -> Ids:
        """With one spelling of each id, which is the NFC form where that is among them."""
        spare = [at for at, key in self._other_keys.items() if self._lookup[key] != at]
        return Ids(np.delete(self.values, spare)) if spare else self

    def union(self, *others: Ids) -> Ids:
        """The ids of all. One that several hold keeps its type and spelling in the first."""
        if not (rest := [other for other in others if other is not self]):
            return self
        other = rest[0] if len(rest) == 1 else Ids.of(np.concatenate([o.values for o in rest]))
        new = other.without(self).one_spelling().values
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


def merge_spellings(ids: Ids, positions: Ints) -> Encoded:
    """An encoded column in which the spellings of one id have one position."""
    merged = ids.one_spelling()
    return merged, positions if merged is ids else merged.positions(ids)[positions]


def distinct_ids(column: pl.Series) -> tuple[pl.Series, Ints]:
    """A text column's distinct ids in order, where "7.0" is "7", and each row's position."""
    from kinhash.data.numbering import distinct_texts

    texts, positions = distinct_texts(column)
    if (whole := texts.str.contains(_WHOLE)).any():
        texts.scatter(whole.arg_true(), list(map(_respelled, texts.filter(whole))))
        texts, moved = distinct_texts(texts)
        positions = moved[positions]
    return texts, positions
