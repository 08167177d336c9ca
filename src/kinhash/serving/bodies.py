"""The serving API's requests and answers. Fields are named as in the library."""

import math
import time
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.errors import KinhashError
from kinhash.models.criteria import column_of

BODY_BYTES = 1 << 20
MOST = 10_000  # of pairs, rows or ids in a list, and of items in an answer

Id = Annotated[int, Field(ge=-(2**63), lt=2**64)] | Annotated[str, Field(min_length=1)]
IdList = Annotated[list[Id], Field(max_length=MOST, fail_fast=True)]
Number = Annotated[float, Field(ge=-1e15, le=1e15)]
Share = Annotated[float, Field(gt=0, lt=1)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Recommend(Body):
    """The best items for a user, a visitor's history, or both."""

    user: Id | None = None
    n: Annotated[int, Field(ge=0, le=MOST)] = 10
    history: dict[str, Number | dict[str, Number]] | IdList | None = None
    candidates: IdList | None = None
    exclude: IdList | None = None
    include_seen: bool | None = None
    weights: dict[str, Number] | None = None
    require: dict[str, Annotated[str, Field(max_length=100)]] | None = None
    confidence: Share = 0.5


class Ranking(BaseModel):
    """Items and their scores, best first. `fallback` is true when the answer is not personal."""

    ids: list[int | str]
    scores: list[float]
    fallback: bool
    note: str
    unknown: list[int | str]
    nearest_miss: int | str | None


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

    user: Id
    item: Id
    value: Number | None = None
    time: datetime | None = Field(None, strict=False, description="By default, now.")

    def seconds(self, now: float) -> float:
        if self.time is None:
            return now
        return self.time.replace(tzinfo=self.time.tzinfo or UTC).timestamp()

    def values(self, schema: Schema) -> list[float]:
        """One for each of the model's values, with NaN for those left out."""
        found = [math.nan] * len(schema.names)
        lone = None if len(schema.names) == 1 else "value"  # Among several, no name is a guess.
        for name, value in [(lone, self.value), *self.__pydantic_extra__.items()]:
            if value is not None:
                found[column_of(schema.names, name)] = value
        if schema.kind == "implicit" and found[0] <= 0:
            raise KinhashError("a count is above 0; leave the value out to count 1")
        if all(map(math.isnan, found)) and schema.kind != "implicit":
            fields = " or ".join(f'"{name}"' for name in (schema.names if lone else ["value"]))
            raise KinhashError(f"an event of {schema} data needs a {fields}")
        return [1.0] if schema.kind == "implicit" and math.isnan(found[0]) else found


class Events(Body):
    """New events."""

    rows: Annotated[list[Row], Field(min_length=1, max_length=MOST, fail_fast=True)]

    def read(self, schema: Schema) -> Interactions:
        """The rows as events of this schema."""
        values = []
        for at, row in enumerate(self.rows):
            try:
                values.append(row.values(schema))
            except KinhashError as error:
                raise KinhashError(f"rows.{at}: {error}") from None
        # Like events with one time count once, so undated ones are set a microsecond apart.
        now = time.time()
        times = np.array([row.seconds(now + at * 1e-6) for at, row in enumerate(self.rows)])
        users, user = Ids.encode([row.user for row in self.rows])
        items, item = Ids.encode([row.item for row in self.rows])
        return Interactions(users, items, user, item, np.array(values), schema, times)


class Stored(BaseModel):
    """How many events are now on disk, and how many were dropped as those of erased users."""

    stored: int
    erased: int


class Forget(Body):
    """One user to erase, or several."""

    users: Id | Annotated[IdList, Field(min_length=1)]


class Forgotten(BaseModel):
    """How many events were removed."""

    events: int


B = TypeVar("B", bound=Body)


def parse(shape: type[B], body: bytes) -> B:
    """A body as its type, or an error that names the field at fault."""
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        # Of a union's complaints, the one that got furthest into the value says most.
        fault = max(error.errors(include_input=False)[:20], key=lambda found: len(found["loc"]))
        # Pydantic also puts the names of a union's branches on the path.
        steps = [str(step)[:40] for step in fault["loc"] if not _is_type(str(step))]
        raise KinhashError(f"{'.'.join(steps) or 'the body'}: {fault['msg']}") from None


def _is_type(step: str) -> bool:
    return step == "str" or step.startswith(("constrained-", "list[", "dict["))


def documented(shape: type[Body]) -> dict[str, Any]:
    """The OpenAPI entry of a body that its route reads itself."""
    schema = shape.model_json_schema()
    if rows := schema.pop("$defs", {}).get("Row"):
        schema["properties"]["rows"]["items"] = rows
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
