"""`kinhash agreement new`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinhash.cli import options
from kinhash.cli.agreement import common
from kinhash.cli.options import Encoding, Json, assignments, build_model, by_value
from kinhash.cli.output import note_categories
from kinhash.errors import KinhashError
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.forecast import USUAL_ROWS


def new(
    output: common.NewFile,
    items: Annotated[Path, Option(help="The catalogue: a file of the shared items' ids.")],
    kind: Annotated[str, Option(metavar="KIND", help="ratings, implicit or qos.")],
    members: Annotated[
        list[Path],
        Option("--member", metavar="PATH", help="A node's member.json, or its folder. Repeat it."),
    ],
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="LOW:HIGH", help="Of the values; or rt=0:20, for each value."),
    ] = None,
    better: Annotated[
        list[str] | None,
        Option(metavar="WAY", help="lower or higher; or rt=lower, for each value."),
    ] = None,
    category: options.Category = None,
    method: options.Method = "factors",
    privacy: options.Privacy = "dp",
    epsilon: options.Epsilon = 4.0,
    delta: options.Delta = 1e-6,
    period: Annotated[
        str | None, Option(metavar="LENGTH", help="Grant it for each month, quarter, year or 90d.")
    ] = None,
    max_syncs: Annotated[
        int | None, Option(help="Grant it for life instead, over a user's first so many periods.")
    ] = None,
    ordered: Annotated[bool, Option("--ordered", help="Share which items follow which.")] = False,
    recent: Annotated[
        str, Option(metavar="LENGTH", help="The window for recent counts, or none.")
    ] = "30d",
    colluders: common.Colluders = None,
    quorum: common.Quorum = None,
    wait: common.Wait = "10min",
    min_rows: Annotated[int, Option(help="The items that a user needs to take part.")] = 1,
    min_users: Annotated[int, Option(help="The users behind each exact sum.")] = 5,
    refine: options.Refine = False,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    relay: common.Relay = None,
    certificate: common.Certificate = None,
    expected_users: common.ExpectedUsers = None,
    expected_rows: common.ExpectedRows = USUAL_ROWS,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Write an agreement for the members to accept."""
    from kinhash.node.keyring import read_cards

    choices: dict[str, Any] = {"kind": kind, "method": method, "privacy": privacy}
    catalogue, categories = common.read_catalogue(items, category, encoding)
    if category:
        note_categories(categories, catalogue)
    terms = Agreement(
        items=catalogue,
        categories=categories,
        value_range=by_value("--range", ranges, _range),
        better=by_value("--better", better),
        epsilon=epsilon,
        delta=delta,
        period=period,
        max_syncs=max_syncs,
        ordered=ordered,
        recent=None if recent == "none" else recent,
        colluders=colluders,
        quorum=common.quorum_of(quorum),
        wait=wait,
        min_rows=min_rows,
        min_users=min_users,
        refine=refine,
        settings=_settings(method, settings),
        seed=seed,
        members=read_cards(members),
        **choices,
        **common.relay_terms(relay, certificate),
    )
    common.write_terms(terms, output)
    common.show_terms(terms, as_json, expected_users, expected_rows)


def _range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise KinhashError(f'--range takes LOW:HIGH, as in 1:5, not "{text}"') from None
    return low, high


def _settings(method: str, given: list[str] | None) -> dict[str, Any]:
    if not given:
        return {}
    model = build_model(method, given)
    names = [name.replace("-", "_") for name in assignments("--set", given)]
    return {name: getattr(model, name) for name in names}
