"""The demo: three platforms hash, share, recommend and update."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinhash.algorithms.neighbours.searches import search_for, value_rows
from kinhash.data import synthetic
from kinhash.data.ids import Id
from kinhash.data.interactions import Interactions
from kinhash.evaluation.gains import Simulation
from kinhash.evaluation.platforms import Division
from kinhash.evaluation.verdict import caveat, gain_tables, legend, verdict_of
from kinhash.federation.simulation import Run
from kinhash.models.base import Model
from kinhash.models.results import Ranking
from kinhash.protocol.agreement import Agreement
from kinhash.scoring import splits

_NAMES = ["north", "south", "west"]
# Each small platform has a tenth of the users, as in the manual's figures for real data.
_TENTHS = [8, 1, 1]
# Users, items and events. The shop's proportions lie between BMS-WebView-2's and Diginetica's.
_SHOP = 20_000, 1500, 130_000
_RATINGS = 2000, 200, 80_000  # for the papers' methods
_SHOWN = 5


@dataclass(frozen=True)
class DemoStep:
    """One step, in words and tables."""

    title: str
    text: str
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


def demo_steps(terms: Agreement, data: Interactions | None) -> list[DemoStep]:
    """Run a collaboration on the data, or on generated data, and tell what happened."""
    if data is None:
        division, origin = _generated(terms)
    else:
        division = Division(data, splits.in_turn(data, len(_NAMES)), _NAMES)
        origin = "The users of your data are dealt in turn to three platforms."
    simulation = Simulation(division, seed=terms.seed)
    study = simulation.study(terms)
    run = study.run
    held = [
        {"platform": one.name, "users": one.users, "events to learn from": len(run.data[one.name])}
        for one in study.platforms
    ]
    home = list(run.models)[-1]
    return [
        DemoStep("The data", origin, {"": held}),
        *(_published(run, home) if terms.privacy == "paper" else _summed(run)),
        DemoStep(
            "What it gained", f"{legend(simulation)}\n\n{verdict_of(study)}", gain_tables(study)
        ),
        *_served(run.models[home], run.data[home], home),
    ]


def _generated(terms: Agreement) -> tuple[Division, str]:
    """One large platform and two small ones, and what their data is in words."""
    if terms.method == "factors":
        sales = synthetic.implicit(*_SHOP, seed=terms.seed, times=True).ordered
        data, what = sales.take(sales.pair_starts), "a year of purchases, without repeats,"
    else:
        data, what = synthetic.ratings(*_RATINGS, seed=terms.seed), "ratings"
    platform = np.repeat(np.arange(len(_NAMES)), _TENTHS)[splits.in_turn(data, sum(_TENTHS))]
    origin = (
        f"This data is generated, not real: {what} on one large platform and two small ones. Its "
        "figures show how kinhash works, and not what your data would gain."
    )
    return Division(data, platform, _NAMES), origin


def _summed(run: Run) -> list[DemoStep]:
    parts = ", ".join(dict.fromkeys(p.name for summed in run.rounds for p in summed.round.parts))
    noise = " adds noise and" * (run.terms.privacy == "dp")
    sent = [{"platform": name, "kB sent": size // 1000} for name, size in run.bytes_sent.items()]
    text = (
        f"Each platform adds up its users' part of these totals: {parts}. It{noise} masks each "
        f"sum, so that only the total of all platforms can be read. That took {len(run.rounds)} "
        "rounds. No user's id, hash or row left a platform."
    )
    return [
        DemoStep("Hash and share", text, {"": sent}),
        DemoStep("The promise", f"{run.guarantee} {caveat(run)}"),
    ]


def _published(run: Run, home: str) -> list[DemoStep]:
    terms, events, neighbours = run.terms, run.entered[home], run.neighbours[home]
    search = search_for(terms.method, terms.seed, terms.refine, terms.settings)
    some = np.arange(min(3, len(events.users)))
    rows = value_rows(events.pairs.of_users(some), events.schema.kind, 0)
    entries = search.entries(neighbours.bases[0], terms.catalogue, rows)
    if terms.method == "lsh":
        bits, what = (entries[:, 0] > 0).astype(np.uint8), "bucket in table 1"
    else:
        bits, what = np.unpackbits(entries, axis=1), "code"
        bits = bits[:, : min(32, len(neighbours.bases[0].norms))]
    index = [
        {"user": one, what: "".join(map(str, code))}
        for one, code in zip(events.users.take(some), bits, strict=True)
    ]
    received = [
        {"from": name, "users": len(sent.users), "rows": len(sent.rows)}
        for name, sent in neighbours.received.items()
    ]
    hashing = "Each platform hashes its own users in the same way, and publishes the index."
    asking = "Each finds its users' neighbours in the index and asks for their rows."
    return [
        DemoStep("Index", hashing, {f"Some of {home}'s entries": index}),
        DemoStep("Neighbours", f"{asking} {run.guarantee}", {f"What {home} received": received}),
    ]


def _served(model: Model[Any], events: Interactions, home: str) -> list[DemoStep]:
    by_length = np.argsort(events.pairs.lengths, kind="stable")
    user = list(events.users)[by_length[len(by_length) * 9 // 10]]  # a fairly long history
    before = model.recommend(user, _SHOWN)
    if not before.ids:
        return [DemoStep("Recommend", f"User {user} of {home} already has every item.")]
    why = model.explain(user)
    text = (
        f"Platform {home} answers for its user {user} at home, without asking another. "
        f"It recommends item {why.item} first. {why.summary}"
    )
    tables = {f"For user {user}": _listed(before), f"Why item {why.item}": why.reasons[:_SHOWN]}

    values, news = _new_event(model.data, why.item)
    after = model.update([(user, why.item, *values)]).recommend(user, _SHOWN)
    updating = f"User {user} {news}. The model takes that in at once, and nothing is sent."
    return [
        DemoStep("Recommend", text, {title: rows for title, rows in tables.items() if rows}),
        DemoStep("Update", updating, {f"For user {user}": _listed(after)}),
    ]


def _new_event(data: Interactions, item: Id) -> tuple[list[float], str]:
    """The best rating or a click. A service stays in the list when called, so it gets the worst."""
    if data.schema.kind == "implicit":
        return [], f"chooses item {item}"
    rated, values = data.schema.kind == "ratings", data.pairs.values
    highest = (np.array(data.schema.better) == "higher") == rated
    new = np.where(highest, np.nanmax(values, axis=0), np.nanmin(values, axis=0)).tolist()
    news = f"gives a rating of {new[0]:g} to" if rated else f"measures a poor {new[0]:g} for"
    return new, f"{news} item {item}"


def _listed(ranking: Ranking) -> list[dict[str, Any]]:
    return [{"item": item, "score": score} for item, score in ranking]
