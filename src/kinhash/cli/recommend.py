"""`kinhash recommend`."""

from typing import Annotated, Any

from typer import Argument, Option

from kinhash.cli import lists
from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.options import Encoding, Json, ModelFile, Output, assignments, conditions
from kinhash.cli.output import note, progress, show_frame
from kinhash.data.files import check_output
from kinhash.data.ids import Ids
from kinhash.errors import KinhashError


def recommend(
    model: ModelFile,
    user: Annotated[str | None, Argument(metavar="USER", help="Leave out for a visitor.")] = None,
    n: lists.Length = 10,
    everyone: Annotated[bool, Option("--all", help="List for every user.")] = False,
    history: lists.History = None,
    basket: lists.Basket = None,
    candidate: lists.Candidate = None,
    candidates: lists.Candidates = None,
    exclude: lists.Exclude = None,
    where: lists.Where = None,
    max_per: lists.MaxPer = None,
    include_seen: Annotated[
        bool | None,
        Option("--include-seen/--hide-seen", help="The user's own items. Default: for QoS only."),
    ] = None,
    only_seen: Annotated[bool, Option("--only-seen", help="What the user will buy again.")] = False,
    weight: Annotated[
        list[str] | None, lists.repeated("--weight", "NAME=SHARE", "How much a value counts.")
    ] = None,
    require: Annotated[
        list[str] | None,
        lists.repeated("--require", "BOUND", "Such as 'rt<=0.2' or 'success>=0.99'."),
    ] = None,
    confidence: Annotated[float, Option(help="With which an item must meet the bounds.")] = 0.5,
    scheduler: Scheduler = None,
    encoding: Encoding = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """List the best items for a user, a history, a cart or everyone, or else what is popular."""
    if everyone and (user or history or basket):
        raise KinhashError("--all takes no user, history or basket")
    if not everyone and (output or scheduler):
        raise KinhashError("--output and --scheduler go with --all; for one list, redirect --json")
    check_output(output, model, candidates)
    options: dict[str, Any] = lists.filters(candidate, candidates, exclude, where, encoding) | {
        "max_per": assignments("--max-per", max_per, int),
        "include_seen": include_seen,
        "only_seen": only_seen,
        "weights": assignments("--weight", weight, float) or None,
        "require": _bounds(require or []),
        "confidence": confidence,
    }
    fitted = lists.open_model(model)
    if not everyone:
        events = lists.read_history(history, fitted)
        top = fitted.recommend(user, n, history=events, basket=basket or None, **options)
        lists.show_list(top, as_json)
        return
    with cluster(scheduler) as executor, progress("Ranking"):
        frame = fitted.recommend_all(n, executor=executor, **options)
    for unserved in fitted.data.users.without(Ids.of(frame["user"])) if require else ():
        if (miss := fitted.recommend(unserved, n, **options)).nearest_miss is not None:
            note(f"{unserved}: {miss.note}")
    show_frame(frame, as_json, output)


def _bounds(entries: list[str]) -> dict[str, str]:
    bounds: dict[str, str] = {}
    for name, bound in conditions("--require", entries):
        if name in bounds:
            raise KinhashError(f"--require names {name} twice; give each value one bound")
        bounds[name] = bound
    return bounds
