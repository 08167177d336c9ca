"""`kinhash evaluate`."""

import math
import re
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.options import ItemTable, Json, Output, Seed, SplitBy, Test, UserTable, build_model
from kinhash.cli.output import note, progress, say, show_frame, show_json, show_table
from kinhash.cli.source import Source, reads_data
from kinhash.data.files import check_output
from kinhash.errors import KinhashError
from kinhash.models.registry import MODELS

if TYPE_CHECKING:
    from kinhash.data.interactions import Interactions
    from kinhash.evaluation.comparison import Comparison
    from kinhash.models.base import Model
    from kinhash.scoring.intervals import Estimate


_METHOD = (
    f"Repeat it for several: {', '.join(MODELS)}, or all. Add settings as in "
    "lsh:refine=true,tables=4. FILE.py:CLASS runs that file for a model of your own."
)
_METRIC = "Only rmse, mae, ndcg or recall. Repeat it."


@reads_data
def evaluate(
    source: Source,
    methods: Annotated[list[str] | None, Option("--method", metavar="NAME", help=_METHOD)] = None,
    split: SplitBy = None,
    test: Test = None,
    metrics: Annotated[list[str] | None, Option("--metric", metavar="NAME", help=_METRIC)] = None,
    n: Annotated[int, Option("-n", min=1, help="The length of the lists.")] = 10,
    repeats: Annotated[
        int | None, Option(min=1, help="How often to split and fit. By default 3 at random, or 1.")
    ] = None,
    users: UserTable = None,
    items: ItemTable = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Compare models on held-out data. By default, the default model against simple rules."""
    from kinhash.evaluation.comparison import compare
    from kinhash.models.held_out import RULES

    if output and output.suffix.lower() not in (".csv", ".parquet"):
        raise KinhashError(f"the figures are a table; end {output} with .csv or .parquet")
    check_output(output, source.location, users, items, test)
    named = [name for given in methods or () for name in (MODELS if given == "all" else [given])]
    models = {name: _model(name, seed) for name in named}
    data = source.read()
    with cluster(scheduler) as executor, progress("Fitting and scoring") as advance:
        found = compare(
            data,
            models or {name: _model(name, seed) for name in ("factors", *RULES[data.schema.kind])},
            split=split,
            test=read_test(test, source, data),
            metrics=metrics,
            n=n,
            repeats=repeats,
            seed=seed,
            users=source.attributes(users),
            items=source.attributes(items),
            executor=executor,
            advance=advance,
        )
    if len(data.schema.names) > 1:
        note(f'Only "{data.schema.names[0]}" is judged; name another value first to judge that.')
    if output:
        show_frame(found.to_frame(), as_json, output)
    if as_json:
        show_json(found.results)
    else:
        _show(found, n)


def read_test(test: str | None, source: Source, data: "Interactions") -> Any:
    """`--test` as it is, or the events of the file that it names, read as DATA was."""
    from kinhash.scoring.splits import share_or_duration

    if test is None or share_or_duration(test) is not None:
        return test
    return Source(test, source.options).read(data.schema)


def _model(name: str, seed: int) -> "Model[Any]":
    own = re.fullmatch(r"(.+?\.py)(?::(.*))?", name)
    method, _, settings = ((own[2] or "") if own else name).partition(":")
    kind = _own_class(own[1], method) if own else method
    return build_model(kind, filter(None, settings.split(",")), seed=seed)


def _own_class(file: str, name: str) -> "type[Model[Any]]":
    from kinhash.models.base import Model

    if not name:
        raise KinhashError(f"name the model's class too, as in {file}:MyModel")
    if not Path(file).is_file():
        raise KinhashError(f"there is no file {file}; name the one that defines {name}")
    kind = runpy.run_path(file).get(name)
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise KinhashError(f"{file} defines no subclass of kinhash.Model called {name}")
    if lacking := sorted(kind.__abstractmethods__):
        raise KinhashError(f"{name} in {file} must define {' and '.join(lacking)}")
    return kind


def _show(found: "Comparison", n: int) -> None:
    from kinhash.models.held_out import ERRORS, LISTS, label
    from kinhash.scoring.splits import HELD_OUT

    tables = {
        "Predictions (lower is better)": [*ERRORS, "fallback"],
        "Lists of new items (less fallback is better)": [*LISTS, "coverage", "list_fallback"],
        "Lists of items to take again": [f"{key}_repeats" for key in LISTS],
        "Lists of both kinds": [f"{key}_all" for key in LISTS],
        "Seconds": ["fit_seconds", "answer_seconds"],
    }
    for title, keys in tables.items():
        rows = [{"method": name} for name in found.results]
        for key in (key for key in keys if key in next(iter(found.results.values()))):
            column = [figures[key] for figures in found.results.values()]
            for row, text in zip(rows, _with_intervals(column), strict=True):
                row[label(key, n)] = text
        if len(rows[0]) > 1:
            show_table(rows, title)
            say()
    say(f"The models were tested on {HELD_OUT[found.split]}.")
    say("± is a 95% interval over users. Coverage and seconds have one only over several splits.")


def _with_intervals(column: "list[Estimate]") -> Iterator[str]:
    """Values and their margins, with as many decimals as the largest needs. NaN is left blank."""
    largest = max((figure.value for figure in column if figure.value > 0), default=1)
    digits = max(3, 1 - math.floor(math.log10(largest)))
    for value, _, high in column:
        margin = f" ± {high - value:.{digits}f}" if high > value else ""
        yield "" if math.isnan(value) else f"{value:.{digits}f}{margin}"
