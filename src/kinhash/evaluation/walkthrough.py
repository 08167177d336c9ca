"""The demo: three platforms hash, share, recommend and update."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from kinhash.algorithms.neighbours.searches import search_for, value_rows
from kinhash.data import synthetic
from kinhash.data.ids import Id, Ids
from kinhash.data.interactions import Interactions
from kinhash.evaluation.gains import Scenario
from kinhash.evaluation.splitting import HELD_OUT
from kinhash.evaluation.verdict import caveat, gain_tables, verdict_of
from kinhash.federation.simulation import Run
from kinhash.kernels.arrays import Floats, Mask
from kinhash.models.base import Model
from kinhash.models.results import Ranking
from kinhash.protocol.agreement import Agreement
from kinhash.scoring import splits

Tables: TypeAlias = dict[str, list[dict[str, Any]]]

_NAMES = ["north", "south", "west"]
# Noise is the same however many users there are, so it takes this many to stand above it.
_SHOPS = (24_000, 350, 250), 500, 8  # each platform's users, the items, and events a user
_RATINGS = (1600, 200, 100), 200, 40  # for the papers' methods
_SHOWN = 5


@dataclass(frozen=True)
class DemoStep:
    """One step, in words and tables."""

    title: str
    text: str
    tables: Tables = field(default_factory=dict)


def walk(terms: Agreement, data: Interactions | None) -> list[DemoStep]:
    """Run a collaboration on the data, or on generated data, and tell what happened."""
    if data is None:
        published = terms.method != "factors"
        sizes, items, length = _RATINGS if published else _SHOPS
        generate = synthetic.ratings if published else synthetic.implicit
        data = generate(sum(sizes), items, sum(sizes) * length, seed=terms.seed, text_ids=True)
        platform = np.repeat(np.arange(len(sizes)), sizes)
        what = "ratings" if published else "shops' purchases"
        origin = f"These {what} are generated, not real: one large platform and two small ones"
    else:
        platform = splits.in_turn(data, len(_NAMES))
        origin = "The users of your data are dealt in turn to three platforms"
    scenario = Scenario.of(data, platform, _NAMES, None, None, terms.seed)
    study = scenario.study(terms)
    run = study.run
    held = [
        {"platform": one.name, "users": one.users, "events to learn from": len(run.data[one.name])}
        for one in study.platforms
    ]
    home = list(run.models)[-1]
    model, user = run.models[home], _typical_user(run.data[home])
    return [
        DemoStep("The data", f"{origin}. The test is on {HELD_OUT[scenario.how]}.", {"": held}),
        *(_published(run, home) if terms.privacy == "paper" else _summed(run)),
        DemoStep("What it gained", str(verdict_of(study)), gain_tables(study)),
        *_served(model, home, user),
    ]


def _typical_user(events: Interactions) -> Id:
    """One with a fairly long history."""
    order = np.argsort(events.pairs.lengths, kind="stable")
    return list(events.users)[order[len(order) * 9 // 10]]


def _summed(run: Run) -> list[DemoStep]:
    parts = ", ".join(dict.fromkeys(p.name for summed in run.rounds for p in summed.round.parts))
    noise = " adds noise and" * (run.terms.privacy == "dp")
    sent = [{"platform": name, "kB sent": size // 1000} for name, size in run.bytes_sent.items()]
    text = (
        f"Each platform sums over its own users: {parts}. It{noise} masks each sum, so that only "
        f"the total of all platforms can be read. That took {len(run.rounds)} rounds. No user's "
        "id, hash or row left a platform."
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


def _served(model: Model[Any], home: str, user: Id) -> list[DemoStep]:
    before = model.recommend(user, _SHOWN)
    if not before.ids:
        return [DemoStep("Recommend", f"User {user} of {home} already has every item.")]
    why = model.explain(user)
    text = (
        f"Platform {home} answers for its user {user} at home, without asking another. "
        f"The first item is {why.item}. {why.summary}"
    )
    tables = {f"For {user}": _listed(before), f"Why {why.item}": why.reasons[:_SHOWN]}

    event, news = _new_event(model.data, user, why.item)
    after = model.update(event).recommend(user, _SHOWN)
    updating = f"User {user} {news}. The model takes that in at once, and nothing is sent."
    return [
        DemoStep("Recommend", text, {title: rows for title, rows in tables.items() if rows}),
        DemoStep("Update", updating, {f"For {user}": _listed(after)}),
    ]


def _new_event(data: Interactions, user: Id, item: Id) -> tuple[Interactions, str]:
    """The best rating or a click. A service stays in the list when called, so it gets the worst."""
    lowest: Floats = np.fmin.reduce(data.pairs.values)
    highest: Floats = np.fmax.reduce(data.pairs.values)
    higher: Mask = np.array(data.schema.better) == "higher"
    values: Floats
    if data.schema.kind == "implicit":
        values, news = np.ones(len(higher)), f"chooses {item}"
    elif data.schema.kind == "ratings":
        values = np.where(higher, highest, lowest)
        news = f"rates {item} with {values[0]:g}"
    else:
        values = np.where(higher, lowest, highest)
        news = f"measures a poor {values[0]:g} for {item}"
    first = np.zeros(1, dtype=np.int32)
    ids = Ids.of([user]), Ids.of([item])
    return Interactions(*ids, first, first, values[None], data.schema), news


def _listed(ranking: Ranking) -> list[dict[str, Any]]:
    return [{"item": item, "score": score} for item, score in ranking]
