"""The options of `read`, apart from the readers so that naming them loads nothing heavy."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of `read`, which describes them."""

    user: str | int | None
    item: str | int | None
    value: str | int | Sequence[str | int] | None
    time: str | int | Literal[False] | None
    kind: str | None
    better: str | Mapping[str, str] | None
    layout: str | None
    missing: Any
    failed: Any
    encoding: str | None
    separator: str | None
    header: bool | None
    decimal: str | None
    time_format: str | None
    user_ids: Any
    item_ids: Any
    query: str | None
