"""The DATA argument, and the options that say how to read it."""

import os
import re
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from kinhash.caching import cached_property
from kinhash.cli.options import assignments, by_value, where_of
from kinhash.cli.output import note, progress
from kinhash.data.readers.options import ReadOptions
from kinhash.errors import KinhashError

if TYPE_CHECKING:
    from kinhash.data.attributes import Attributes
    from kinhash.data.datasets import Dataset
    from kinhash.data.interactions import Interactions, Schema
    from kinhash.data.partitions import Partitions
    from kinhash.data.readers.summary import Reading

_HELP = (
    "A CSV-like, JSON lines, Excel or Parquet file, a folder or quoted glob of them, a data set's "
    "name, a database address, or env:NAME for an address kept in that variable."
)
# The type, placeholder and help of each flag. But for those with "no_", they are `read`'s options.
_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "user": (str, "COLUMN", "By name, or position from 0."),
    "item": (str, "COLUMN", "The column of items."),
    "value": (list[str], "COLUMN", "Repeat for several."),
    "no_value": (bool, None, "Count each row once."),
    "time": (str, "COLUMN", "The column of times."),
    "no_time": (bool, None, "Leave the events undated."),
    "order": (str, "COLUMN", "Of orders; one with no user is a guest's."),
    "event": (str, "COLUMN", "Of types of event."),
    "no_event": (bool, None, "Count all types alike."),
    "events": (list[str], "TYPE=WEIGHT", "Repeat it, or part them by commas."),
    "where": (list[str], "COLUMN=CELL", "Keep these rows. Repeat for any of."),
    "kind": (str, "KIND", "ratings, implicit or qos."),
    "better": (list[str], "WAY", "lower or higher; or rt=lower, for each value."),
    "missing": (list[str], "TEXT", "What stands for no value, such as -1."),
    "failed": (list[str], "TEXT", "What marks a failed call, such as timeout."),
    "timeout": (float, None, "The response time at which calls were cut off."),
    "unrated": (list[str], "TEXT", "What stands for seen but not rated."),
    "guest": (list[str], "TEXT", "What stands for no customer, such as 0."),
    "layout": (str, "LAYOUT", "long, wide (a matrix), lists or baskets."),
    "user_ids": (Path, None, "A matrix's row ids."),
    "item_ids": (Path, None, "A matrix's column ids."),
    "encoding": (str, "NAME", "Of files that are not UTF-8."),
    "separator": (str, "TEXT", "Between cells."),
    "header": (bool, None, "Whether the first row names columns."),
    "sheet": (str, "NAME", "Of a workbook."),
    "decimal": (str, "MARK", "A point or a comma."),
    "time_format": (str, "FORMAT", "Such as %d/%m/%Y."),
    "query": (str, "SQL", "For a database address."),
}


@dataclass(frozen=True)
class Source:
    """Where a command's events are, and how to read them."""

    location: str = field(repr=False)  # may hold a password
    options: ReadOptions

    def read(self, like: "Schema | None" = None) -> "Interactions":
        """The events."""
        return self.reading(like).data

    def reading(self, like: "Schema | None" = None, **how: Any) -> "Reading":
        """`understand`, with notes of the roles taken, the columns passed over and rows dropped."""
        reading = self.understand(like=like, **how)
        for name, words in in_words(reading.account()).items():
            note(f"{name.capitalize()}: {words}.")
        return reading

    def understand(self, **how: Any) -> "Reading":
        """The events and how they were understood. The arguments are those of the readers'."""
        from kinhash.data.readers.events import understand

        with progress("Reading"):
            source = self.dataset.data if self.dataset else self.location
            reading = understand(source, self.options, **how)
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


def _parameter(name: str) -> Parameter:
    kind, metavar, words = _FLAGS[name]
    flag = "--header/--no-header" if name == "header" else "--" + name.replace("_", "-")
    annotation: Any = Annotated[kind | None, Option(flag, metavar=metavar, help=words)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _read_options(flags: dict[str, Any]) -> ReadOptions:
    options = {name: given for name, given in flags.items() if given not in (None, [])}
    for name in ("value", "time", "event"):
        if options.pop(f"no_{name}", False):
            options[name] = [] if name == "value" else False
    if "separator" in options:
        options["separator"] = options["separator"].replace("\\t", "\t")
    if "better" in options:
        options["better"] = by_value("--better", options["better"])
    if "where" in options:
        options["where"] = where_of(options["where"])
    if "events" in options:
        weights = [part for text in options["events"] for part in re.split(r"(?<=[\d.]),", text)]
        options["events"] = assignments("--events", weights, float)
    return cast(ReadOptions, options)


def located(location: str) -> str:
    """An address given as env:NAME stays out of the shell's history and the process list."""
    if not location.startswith("env:"):
        return location
    if not (found := os.environ.get(location[4:])):
        raise KinhashError(f"the environment variable {location[4:]} is not set")
    return found


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's parameter `source` into the DATA argument and the reading options.

    DATA is optional if the parameter has the default None.
    """
    own = signature(command, eval_str=True)
    data = Annotated[str | None, Argument(metavar="DATA", help=_HELP)]
    parameters = [
        parameter.replace(annotation=data) if name == "source" else parameter
        for name, parameter in own.parameters.items()
    ] + list(map(_parameter, _FLAGS))

    @wraps(command)
    def with_source(source: str | None, **arguments: Any) -> None:
        options = _read_options({name: arguments.pop(name) for name in _FLAGS})
        command(source=None if source is None else Source(located(source), options), **arguments)

    with_source.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_source.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_source
