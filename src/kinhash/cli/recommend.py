"""`kinhash recommend`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.options import Encoding, Json, ModelFile, Output, numbers
from kinhash.cli.output import note, progress, show_frame, show_json, show_table
from kinhash.data.files import check_output
from kinhash.data.ids import Ids
from kinhash.errors import KinhashError
from kinhash.models.registry import load

app = typer.Typer()


def _repeated(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{help} Repeat it for several.")


@app.command()
def recommend(
    model: ModelFile,
    user: Annotated[str | None, Argument(metavar="USER", help="Leave out for a visitor.")] = None,
    n: Annotated[int, Option("-n", min=0, help="The most items to list.")] = 10,
    everyone: Annotated[bool, Option("--all", help="List for every user.")] = False,
    history: Annotated[
        list[str] | None,
        _repeated("--history", "ITEM[=VALUE]", "An event that the model has not stored."),
    ] = None,
    candidate: Annotated[
        list[str] | None, _repeated("--candidate", "ITEM", "Choose among these only.")
    ] = None,
    candidates: Annotated[Path | None, Option(help="The same, from a list of ids.")] = None,
    exclude: Annotated[list[str] | None, _repeated("--exclude", "ITEM", "Leave it out.")] = None,
    include_seen: Annotated[
        bool | None,
        Option("--include-seen/--hide-seen", help="The user's own items. Default: for QoS only."),
    ] = None,
    weight: Annotated[
        list[str] | None, _repeated("--weight", "NAME=SHARE", "How much a value counts.")
    ] = None,
    require: Annotated[
        list[str] | None, _repeated("--require", "BOUND", "Such as 'rt<=0.2' or 'success>=0.99'.")
    ] = None,
    confidence: Annotated[float, Option(help="With which an item must meet the bounds.")] = 0.5,
    scheduler: Scheduler = None,
    encoding: Encoding = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """List the best items for a user, for a visitor's history, or for everyone."""
    if everyone and (user or history):
        raise KinhashError("--all takes no user or history")
    if not everyone and (output or scheduler):
        raise KinhashError("--output and --scheduler go with --all; for one list, redirect --json")
    if not everyone and user is None and not history:
        raise KinhashError("give a USER, a --history or --all")
    check_output(output, model, candidates)
    chosen: list[Any] | None = candidate or None
    if candidates is not None:
        from kinhash.data.readers.side_tables import read_ids

        chosen = [*read_ids(candidates, encoding=encoding), *(candidate or ())]
    wishes: dict[str, Any] = {
        "candidates": chosen,
        "exclude": exclude or None,
        "include_seen": include_seen,
        "weights": numbers("--weight", weight) or None,
        "require": _bounds(require or []),
        "confidence": confidence,
    }
    fitted = load(model)
    if everyone:
        with cluster(scheduler) as executor, progress("Ranking"):
            lists = fitted.recommend_all(n, executor=executor, **wishes)
        for unserved in fitted.data.users.without(Ids.of(lists["user"])) if require else ():
            if (miss := fitted.recommend(unserved, n, **wishes)).nearest_miss is not None:
                note(f"{unserved}: {miss.note}")
        show_frame(lists, as_json, output)
        return
    events = _history(history, fitted.data.items) if history else None
    top = fitted.recommend(user, n, history=events, **wishes)
    if top.note:
        note(top.note)
    if as_json:
        show_json(top.as_dict())
    else:
        ranked = enumerate(top, start=1)
        show_table({"rank": at, "item": item, "score": score} for at, (item, score) in ranked)


def _history(entries: list[str], items: Any) -> dict[str, Any]:
    """An item without a value maps to no values. An id may itself hold "="."""
    history: dict[str, Any] = {}
    for entry in entries:
        if "=" not in entry or entry in items:
            history[entry] = {}
        else:
            history |= numbers("--history", [entry])
    return history


def _bounds(entries: list[str]) -> dict[str, str]:
    bounds = {}
    for entry in entries:
        if not (found := re.fullmatch(r"(.+?)\s*=?([<>].*)", entry)):
            raise KinhashError(f"--require takes a bound such as 'rt<=0.2', not \"{entry}\"")
        if found[1] in bounds:
            raise KinhashError(f"--require names {found[1]} twice; give each value one bound")
        bounds[found[1]] = found[2]
    return bounds
