"""The DATA argument, and the options that say how to read it."""

import inspect
import os
import re
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from kinhash.cli.options import Encoding, assignments, by_value
from kinhash.cli.output import note, progress
from kinhash.data.readers.options import ReadOptions
from kinhash.errors import KinhashError

if TYPE_CHECKING:
    from kinhash.data.attributes import Attributes
    from kinhash.data.datasets import Dataset
    from kinhash.data.interactions import Interactions, Schema
    from kinhash.data.partitions import Partitions
    from kinhash.data.readers.events import Reading

_HELP = (
    "A CSV-like, JSON lines, Excel or Parquet file, a folder or quoted glob of them, a data set's "
    "name, a database address, or env:NAME for an address kept in that variable."
)


@dataclass(frozen=True)
class Source:
    """Where a command's events are, and how to read them."""

    location: str = field(repr=False)  # may hold a password
    options: ReadOptions

    def read(self, like: "Schema | None" = None) -> "Interactions":
        """The events."""
        return self.reading(like).data

    def reading(
        self, like: "Schema | None" = None, *, keep: str | None = None, shared: bool = False
    ) -> "Reading":
        """`understand`, with notes of the roles taken, the columns passed over and rows dropped."""
        from kinhash.data.readers.summary import account

        reading = self.understand(like=like, keep=keep, shared=shared)
        for name, words in in_words(account(reading)).items():
            note(f"{name.capitalize()}: {words}.")
        return reading

    def understand(
        self, *, like: "Schema | None" = None, keep: str | None = None, shared: bool = False
    ) -> "Reading":
        """The events and how they were understood. The arguments are those of the readers'."""
        from kinhash.data.readers.events import understand

        with progress("Reading"), warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always", UserWarning)
            source = self.dataset.data if self.dataset else self.location
            reading = understand(source, self.options, like=like, keep=keep, shared=shared)
        for doubt in doubts:
            note(doubt.message)
        if self.dataset:
            return replace(reading, table=replace(reading.table, name=self.location))
        return reading

    def described(self, options: ReadOptions) -> "Source":
        """With these options wherever the command line gave none."""
        given = {name: value for name, value in options.items() if value is not None}
        return replace(self, options=cast(ReadOptions, given | dict(self.options)))

    def partitions(self, executor: Executor) -> "Partitions":
        """The events, left in Parquet files for this executor's workers to read."""
        from kinhash.data.partitions import read_partitions

        with progress("Reading"):
            return read_partitions(self.location, executor, **self.options)

    @cached_property
    def dataset(self) -> "Dataset | None":
        """The public data set that DATA names, unless there is a file of that name."""
        from kinhash.data import datasets

        if self.location not in datasets.SETS or Path(self.location).is_file():
            return None
        found = datasets.load(self.location)
        if found.sample:
            note(f"This copy of {self.location} is a sample.")
        return found

    def attributes(self, path: Path | None) -> "Attributes | None":
        """An attribute table that goes with the events."""
        from kinhash.data.readers.side_tables import read_attributes

        return read_attributes(path, encoding=self.options.get("encoding")) if path else None


def in_words(account: dict[str, Any]) -> dict[str, str]:
    """What there is to say of a reading's `account`, by subject."""
    columns = dict(account["columns"])
    unused = columns.pop("unused", [])
    counts = {
        "returns": ", taken off their users' earlier purchases",
        "guests": ", one for each order with no user",
        "unwanted": ", with a negative weight",
        "unrated": ", which count as seen",
    }
    subjects = {
        "columns": "; ".join(f"{r}: {', '.join(names)}" for r, names in columns.items() if names),
        "passed over": ", ".join(unused),
        "skipped rows": "; ".join(f"{n:,} {cause}" for cause, n in account["dropped"].items()),
    } | {name: f"{account[name]:,}{words}" for name, words in counts.items() if account[name]}
    return {name: words for name, words in subjects.items() if words}


def _text(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help)


def _read_options(
    user: Annotated[str | None, _text("--user", "COLUMN", "By name, or position from 0.")] = None,
    item: Annotated[str | None, _text("--item", "COLUMN", "The column of items.")] = None,
    value: Annotated[list[str] | None, _text("--value", "COLUMN", "Repeat for several.")] = None,
    no_value: Annotated[bool, Option("--no-value", help="Count each row once.")] = False,
    time: Annotated[str | None, _text("--time", "COLUMN", "The column of times.")] = None,
    no_time: Annotated[bool, Option("--no-time", help="Leave the events undated.")] = False,
    order: Annotated[
        str | None, _text("--order", "COLUMN", "Of orders; one with no user is a guest's.")
    ] = None,
    event: Annotated[str | None, _text("--event", "COLUMN", "Of types of event.")] = None,
    no_event: Annotated[bool, Option("--no-event", help="Count all types alike.")] = False,
    events: Annotated[
        list[str] | None, _text("--events", "TYPE=WEIGHT", "Repeat it, or part them by commas.")
    ] = None,
    where: Annotated[
        list[str] | None, _text("--where", "COLUMN=CELL", "Keep these rows. Repeat for any of.")
    ] = None,
    kind: Annotated[str | None, _text("--kind", "KIND", "ratings, implicit or qos.")] = None,
    better: Annotated[
        list[str] | None, _text("--better", "WAY", "lower or higher; or rt=lower, for each value.")
    ] = None,
    missing: Annotated[
        list[str] | None, _text("--missing", "TEXT", "What stands for no value, such as -1.")
    ] = None,
    failed: Annotated[
        list[str] | None, _text("--failed", "TEXT", "What marks a failed call, such as timeout.")
    ] = None,
    timeout: Annotated[
        float | None, Option("--timeout", help="The response time at which calls were cut off.")
    ] = None,
    unrated: Annotated[
        list[str] | None, _text("--unrated", "TEXT", "What stands for seen but not rated.")
    ] = None,
    guest: Annotated[
        list[str] | None, _text("--guest", "TEXT", "What stands for no customer, such as 0.")
    ] = None,
    layout: Annotated[
        str | None, _text("--layout", "LAYOUT", "long, wide (a matrix), lists or baskets.")
    ] = None,
    user_ids: Annotated[Path | None, Option("--user-ids", help="A matrix's row ids.")] = None,
    item_ids: Annotated[Path | None, Option("--item-ids", help="A matrix's column ids.")] = None,
    encoding: Encoding = None,
    separator: Annotated[str | None, _text("--separator", "TEXT", "Between cells.")] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names columns.")
    ] = None,
    sheet: Annotated[str | None, _text("--sheet", "NAME", "Of a workbook.")] = None,
    decimal: Annotated[str | None, _text("--decimal", "MARK", "A point or a comma.")] = None,
    time_format: Annotated[
        str | None, _text("--time-format", "FORMAT", "Such as %d/%m/%Y.")
    ] = None,
    query: Annotated[str | None, _text("--query", "SQL", "For a database address.")] = None,
) -> ReadOptions:
    options = dict(locals())
    del options["no_value"], options["no_time"], options["no_event"]
    options["value"] = [] if no_value else value or None
    options["time"] = False if no_time else time
    options["separator"] = separator and separator.replace("\\t", "\t")
    options["event"] = False if no_event else event
    options |= {name: options[name] or None for name in ("missing", "failed", "unrated", "guest")}
    weights = [part for text in events or () for part in re.split(r"(?<=[\d.]),", text)]
    options["events"] = assignments("--events", weights, float) or None
    options["where"] = _cells(where or []) or None
    options["better"] = by_value("--better", better)
    return cast(ReadOptions, {name: given for name, given in options.items() if given is not None})


def _cells(conditions: list[str]) -> dict[str, list[str]]:
    """The cells of `--where`, by column. `price<=5` is short for `price=<=5`."""
    found: dict[str, list[str]] = {}
    for condition in conditions:
        if not (parts := re.fullmatch(r"(?s)(.+?)(?:=|(?=[<>]))(.*)", condition)):
            raise KinhashError(f'--where takes COLUMN=CELL, not "{condition}"')
        found.setdefault(parts[1], []).append(parts[2])
    return found


def located(location: str) -> str:
    """An address given as env:NAME stays out of the shell's history and the process list."""
    if not location.startswith("env:"):
        return location
    if not (found := os.environ.get(location[4:])):
        raise KinhashError(f"the environment variable {location[4:]} is not set")
    return found


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's parameter `source` into the DATA argument and the reading options.

    DATA is optional if the parameter has the default None. Put this below `@app.command()`.
    """
    shared = inspect.signature(_read_options).parameters
    # The prefix keeps these apart from the command's own parameters.
    added = [
        parameter.replace(name=f"read_{name}", kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in shared.items()
        if name != "encoding"
    ]
    added.append(shared["encoding"].replace(kind=inspect.Parameter.KEYWORD_ONLY))
    signature = inspect.signature(command, eval_str=True)
    data = Annotated[str | None, Argument(metavar="DATA", help=_HELP)]
    own = [
        parameter.replace(annotation=data) if name == "source" else parameter
        for name, parameter in signature.parameters.items()
    ]

    @wraps(command)
    def with_source(source: str | None, **arguments: Any) -> None:
        given = {extra.name.removeprefix("read_"): arguments.pop(extra.name) for extra in added}
        found = None if source is None else Source(located(source), _read_options(**given))
        command(source=found, **arguments)

    with_source.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    with_source.__annotations__ = {each.name: each.annotation for each in own + added}
    return with_source
