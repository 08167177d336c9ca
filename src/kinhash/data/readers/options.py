"""The options of `read`, apart from the readers so that naming them loads nothing heavy."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

Options: TypeAlias = Mapping[str, Any]  # as `checked_options` leaves them


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of `read`, which describes them."""

    user: str | int | None
    item: str | int | None
    value: str | int | Sequence[str | int] | None
    time: str | int | Literal[False] | None
    order: str | int | None
    event: str | int | Literal[False] | None
    events: Mapping[Any, float] | None
    where: Mapping[Any, Any] | None
    kind: str | None
    better: str | Mapping[str, str] | None
    timeout: float | None
    layout: str | None
    missing: Any
    failed: Any
    unrated: Any
    guest: Any
    encoding: str | None
    separator: str | None
    header: bool | None
    sheet: str | None
    decimal: str | None
    time_format: str | None
    user_ids: Any
    item_ids: Any
    query: str | None
