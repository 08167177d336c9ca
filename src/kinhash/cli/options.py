"""Arguments and options that several commands take."""

import re
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from typer import Argument, Option

from kinhash.errors import KinhashError

if TYPE_CHECKING:
    from kinhash.models.base import Model

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Category = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Of --items. Pairs within a category get more of the budget."),
]
Method = Annotated[str, Option(metavar="NAME", help="factors, lsh or simhash.")]
Privacy = Annotated[str, Option(metavar="MODE", help="dp, aggregate or paper.")]
Epsilon = Annotated[float, Option(help="Each user's budget under dp. Lower is more private.")]
Delta = Annotated[float, Option(help="The delta that goes with epsilon.")]
Refine = Annotated[bool, Option("--refine", help="Improve on a paper's method.")]
HalfLife = Annotated[
    str | None, Option(metavar="TIME", help="Halve the weight of events this old, as in 30d.")
]
ModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="A file that `kinhash fit` wrote, or a node's folder.")
]
Output = Annotated[
    Path | None, Option("--output", "-o", help="Write the rows to a .csv or .parquet file.")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Of files that are not UTF-8.")]
UserTable = Annotated[
    Path | None, Option("--users", help="A table of users' attributes, id column first.")
]
ItemTable = Annotated[
    Path | None, Option("--items", help="A table of items' attributes, id column first.")
]
SplitBy = Annotated[
    str | None,
    Option(
        metavar="time|last|random",
        help="Hold out the latest events, each user's last item or basket, or random pairs. "
        "By default the first of these that the data allows.",
    ),
]
Test = Annotated[
    str | None,
    Option(
        metavar="SHARE|TIME|FILE",
        help="The share to hold out (0.2), a last stretch of time such as 30d, or test events.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A setting of the model. Repeat it for several."),
]


def assignments(
    flag: str, given: Iterable[str] | None, read: Callable[[str], Any] = str
) -> dict[str, Any]:
    """The values of a repeated `--flag NAME=VALUE`, by name."""
    found = {}
    for text in given or ():
        name, equals, value = text.rpartition("=")
        if not equals or not name:
            raise KinhashError(f'{flag} takes NAME=VALUE, not "{text}"')
        try:
            found[name.strip()] = read(value.strip())
        except ValueError:
            raise KinhashError(f'{flag} takes NAME=NUMBER, not "{text}"') from None
    return found


def conditions(flag: str, given: list[str]) -> list[tuple[str, str]]:
    """Each `NAME=VALUE` or `NAME<=LIMIT` as its name and its value or bound."""
    found = [re.fullmatch(r"(.+?)\s*(?:=?(?=[<>])|=)(.*)", text, re.DOTALL) for text in given]
    for text, match in zip(given, found, strict=True):
        if not match:
            raise KinhashError(
                f"{flag} takes NAME=VALUE or a bound such as 'rt<=0.2', not \"{text}\""
            )
    return [(match[1], match[2]) for match in found if match]


def where_of(given: list[str] | None) -> dict[str, list[str]]:
    """An attribute must have any of the values that are given for it, or meet all of the bounds."""
    where: dict[str, list[str]] = {}
    for name, wanted in conditions("--where", given or []):
        where.setdefault(name, []).append(wanted)
    return {
        name: [" ".join(wanted)] if all(one.startswith(("<", ">")) for one in wanted) else wanted
        for name, wanted in where.items()
    }


def by_value(flag: str, given: list[str] | None, read: Callable[[str], Any] = str) -> Any:
    """A flag's one setting for all values, or a dict of its NAME=SETTING for each, or None."""
    if given and len(given) == 1 and "=" not in given[0]:
        return read(given[0])
    return assignments(flag, given, read) or None


def build_model(
    method: "str | type[Model[Any]]", given: Iterable[str] | None, **named: Any
) -> "Model[Any]":
    """A model from `--set` and from options of its own, of which None and False are not set."""
    from kinhash.models.registry import model_class

    kind = model_class(method) if isinstance(method, str) else method
    texts = {name.replace("-", "_"): text for name, text in assignments("--set", given).items()}
    settings = {name: v for name, v in named.items() if v is not None and v is not False}
    known = [field.name for field in fields(kind) if field.init]
    for name in (texts.keys() | settings.keys()) - set(known):
        called = method if isinstance(method, str) else kind.__name__
        raise KinhashError(f'"{called}" has no setting {name}; it has {", ".join(known)}')
    for name, text in texts.items():
        settings[name] = _setting(name, text, get_type_hints(kind)[name])
    return kind(**settings)


def _setting(name: str, text: str, annotation: Any) -> Any:
    from pydantic import TypeAdapter, ValidationError

    adapter = TypeAdapter(annotation)
    try:
        return adapter.validate_json(text)
    except ValidationError:
        try:
            return adapter.validate_python(None if text.lower() == "none" else text)
        except ValidationError as error:
            raise KinhashError(f"--set {name}={text}: {error.errors()[0]['msg']}") from error
