"""The serving API's requests and answers. Fields are named as in the library."""

import math
import re
import time
from datetime import UTC, datetime
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidateAs, ValidationError
from pydantic.json_schema import SkipJsonSchema

from kinhash.data.ids import as_id
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.limits import ID_BYTES
from kinhash.data.rows import log_of
from kinhash.errors import KinhashError
from kinhash.models.criteria import column_of

BODY_BYTES = 1 << 20
MOST = 10_000  # of pairs, rows or ids in a list, and of items in an answer
# Pydantic puts the names of a union's branches on the path to a fault.
_BRANCH = re.compile(r"str|bool|int|(constrained-|function-|list\[|dict\[).*")

# pandas writes 7 as 7.0.
_Whole = Annotated[int, ValidateAs(Annotated[float, Field(multiple_of=1)], as_id)]
Id = (
    Annotated[int, Field(ge=-(2**63), lt=2**64)]
    | Annotated[str, Field(min_length=1)]
    | SkipJsonSchema[_Whole]
)
IdList = Annotated[list[Id], Field(max_length=MOST, fail_fast=True)]
Number = Annotated[float, Field(ge=-1e15, le=1e15)]
Share = Annotated[float, Field(gt=0, lt=1)]
Cell = bool | int | Number | Annotated[str, Field(max_length=ID_BYTES)]
Cells = Annotated[list[Cell], Field(max_length=MOST, fail_fast=True)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """The body, or an error that names the field at fault."""
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            # Of a union's complaints, the one that got furthest into the value says most.
            fault = max(error.errors(include_input=False)[:20], key=lambda one: len(one["loc"]))
        steps = [str(step)[:40] for step in fault["loc"] if not _BRANCH.fullmatch(str(step))]
        is_id = fault["loc"][-1:] == ("constrained-int",) and fault["type"] == "int_type"
        why = "an id is a whole number, or text that is not empty" if is_id else fault["msg"]
        raise KinhashError(f"{'.'.join(steps) or 'the body'}: {why}")

    @classmethod
    def documented(cls) -> dict[str, Any]:
        """Its entry in the OpenAPI document."""
        schema = cls.model_json_schema()
        if rows := schema.pop("$defs", {}):
            (schema["properties"]["rows"]["items"],) = rows.values()
        body = {"required": True, "content": {"application/json": {"schema": schema}}}
        return {"description": cls.__doc__, "requestBody": body}


class Listing(Body):
    """What every request for a list may hold."""

    n: Annotated[int, Field(ge=0, le=MOST)] = 10
    candidates: IdList | None = None
    exclude: IdList | None = None
    where: dict[str, Cell | Cells] | None = None
    attributes: bool | list[str] = Field(False, description="To give with the items: all, or some.")


class Recommend(Listing):
    """The best items for a user, a visitor's history or a cart. With none, the popular ones."""

    user: Id | None = None
    history: dict[str, Number | dict[str, Number]] | IdList | None = None
    basket: IdList | None = None
    max_per: dict[str, int] | None = None
    include_seen: bool | None = None
    only_seen: bool = False
    weights: dict[str, Number] | None = None
    require: dict[str, Annotated[str, Field(max_length=100)]] | None = None
    confidence: Share = 0.5


class Similar(Listing):
    """The items most like one."""

    item: Id
    max_per: dict[str, int] | None = None


class Probes(Listing):
    """The services whose measurement would most improve a site's choice."""

    user: Id
    n: Annotated[int, Field(ge=0, le=MOST)] = 5


class RankedItems(BaseModel):
    """Items and their scores, best first. `fallback` is true when the answer is not personal."""

    model_config = ConfigDict(title="Ranking")

    ids: list[int | str]
    scores: list[float]
    fallback: bool
    note: str
    unknown: list[int | str]
    nearest_miss: int | str | None
    attributes: dict[str, list[Any]] = Field({}, description="If asked for: a cell for each item.")
    evidence: dict[str, list[Any]] = Field({}, description="For QoS: a cell for each item.")


class Predict(Body):
    """One value for each pair. A single id goes with every id of the other side."""

    users: Id | IdList
    items: Id | IdList
    value: str | None = None
    quantile: Share | None = None


class Predictions(BaseModel):
    """Lists with an entry a pair, or single values for two single ids."""

    values: float | list[float]
    fallback: bool | list[bool]


class Row(Body):
    """An event. Where the model has several values, each is a further field under its name."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number | None]

    user: Id | None = Field(None, description="A row with an order and no user is a guest's.")
    item: Id
    value: Number | None = Field(None, description="In implicit data, a count; below 0, a return.")
    time: datetime | None = Field(None, strict=False, description="By default, now.")
    order: Id | None = None
    event: str | None = Field(None, description="A type that `events=` gave a weight.")

    def values(self, schema: Schema) -> list[float]:
        """One for each of the model's values, with NaN for those left out."""
        found = [math.nan] * len(schema.names)
        lone = None if len(schema.names) == 1 else "value"  # Among several, no name is a guess.
        for name, value in [(lone, self.value), *(self.model_extra or {}).items()]:
            if value is not None:
                found[column_of(schema.names, name)] = value
        if not all(map(math.isnan, found)):
            return found
        if schema.kind == "implicit":
            return [1.0]
        fields = " or ".join(f'"{name}"' for name in (schema.names if lone else ["value"]))
        raise KinhashError(f"an event of {schema} data needs a {fields}")


class Events(Body):
    """New events, which are stored all or none, and shape their users' next answers."""

    rows: Annotated[list[Row], Field(min_length=1, max_length=MOST, fail_fast=True)]

    def log(self, schema: Schema) -> Interactions:
        """The rows as events of this schema, without those that count for nothing."""
        cells, now = [], time.time()
        for at, row in enumerate(self.rows):
            if row.time is None:
                when = now + at * 1e-6  # Like events with one time would count once.
            else:
                when = row.time.replace(tzinfo=row.time.tzinfo or UTC).timestamp()
            try:
                cells.append((row.user, row.item, row.values(schema), when, row.order, row.event))
            except KinhashError as error:
                raise KinhashError(f"rows.{at}: {error}") from None
        users, items, values, times, orders, types = zip(*cells, strict=True)
        return log_of(schema, users, items, np.array(values), np.array(times), orders, types)


class Stored(BaseModel):
    """How many events are now on disk, and how many were dropped as those of erased users."""

    stored: int
    erased: int


class Change(Body):
    """An item, with any attributes as further fields. Null clears one."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Cell | Cells | None]

    item: Id


class Items(Body):
    """New products, stock and prices. Attributes that are left out stay."""

    rows: Annotated[list[Change], Field(min_length=1, max_length=MOST, fail_fast=True)]


class Changed(BaseModel):
    """How many rows are now on disk and in the answers."""

    stored: int


class Forget(Body):
    """One user to erase from the answers and from the disk, or several."""

    users: Id | Annotated[IdList, Field(min_length=1)]


class Forgotten(BaseModel):
    """How many events were removed."""

    events: int
