"""What the console's pages show, as plain values in the platform's own item ids."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kinhash.data.ids import Id, as_id
from kinhash.data.interactions import Interactions, latest_time
from kinhash.models.results import Ranking
from kinhash.node.folder import Node
from kinhash.node.monitor import progress_of
from kinhash.node.origin import Origin
from kinhash.serving.answers import NOBODY
from kinhash.serving.live import Serving

_HISTORY = 20  # events shown
_LISTS: dict[str, dict[str, dict[str, Any]]] = {
    "implicit": {
        "New to them": {},
        "Next, repeats included": {"include_seen": True},
        "Buy it again": {"only_seen": True},
    },
    "ratings": {"Recommended": {}},
    "qos": {"Services, the best first": {}},
}


class Form(NamedTuple):
    """A lookup's fields, as they were typed."""

    id: str
    where: str  # an attribute, which must meet `value`
    value: str
    per: str  # an attribute, of which one value may fill `most` places
    most: str
    why: str  # the item to explain

    @property
    def filters(self) -> dict[str, Any]:
        most = int(self.most) if self.most.isdecimal() and len(self.most) < 9 else self.most or 1
        return {
            "where": {self.where: self.value} if self.where and self.value else None,
            "max_per": {self.per: most} if self.per else None,
        }


def overview(origin: Origin, serving: Serving) -> dict[str, Any]:
    data, unavailable = serving.data, serving.model.catalogue.unavailable
    guests = int(data.users.guests.sum())
    return {
        "users": len(data.users) - guests,
        "guests": guests,
        "unavailable": 0 if unavailable is None else int(unavailable.sum()),
        "latest": latest if np.isfinite(latest := latest_time(data)) else None,
        "node": None,
    } | (_collaboration(origin) if isinstance(origin, Node) else {})


def _collaboration(node: Node) -> dict[str, Any]:
    member = node.member()
    federations = [
        {"terms": terms, "progress": progress, "guarantee": member.guarantee(terms)}
        for terms, progress in zip(member.agreements(), progress_of(node), strict=False)
    ]
    last_rounds = {(entry.agreement, entry.sync): entry for entry in member.log()}
    return {"node": node, "federations": federations, "syncs": list(last_rounds.values())}


def user(serving: Serving, form: Form, is_erased: Callable[[Id], bool]) -> dict[str, Any]:
    """A user's history, lists and reasons, or without an id, what is popular now."""
    model, names = serving.model, serving.fitted.item_map
    if not form.id:
        popular = _listed(serving, model.recommend(**form.filters))
        return {"lists": {"Popular now": popular}, "history": None, "why": None}
    who = NOBODY if is_erased(as_id(form.id)) else form.id
    events, wanted = model.history(who), _LISTS[model.schema.kind]
    lists = {
        title: _listed(serving, model.recommend(who, **form.filters, **options))
        for title, options in wanted.items()
        if len(events) or not options
    }
    if model.schema.kind == "qos" and model.name == "factors":
        probes = model.suggest_probes(who, where=form.filters["where"])
        lists["Worth measuring next"] = _listed(serving, probes)
    first = next(iter(lists.values()))["rows"]
    why, item = None, form.why or (first[0]["id"] if first else None)
    if item is not None and len(events):
        explained = model.explain(who, names.inward(item))
        reasons = [
            row | {"item": names.outward([row["item"]])[0]} if "item" in row else row
            for row in explained.reasons
            if "user" not in row or not is_erased(row["user"])
        ]
        named = [row["item"] for row in explained.reasons if "item" in row]
        about = dict(zip(names.outward(named), _about(serving, named), strict=True))
        why = {"id": item, "summary": explained.summary, "reasons": reasons, "about": about}
    return {"lists": lists, "history": _history(serving, events), "events": len(events), "why": why}


def item(serving: Serving, form: Form, is_erased: Callable[[Id], bool]) -> dict[str, Any] | None:
    """An item's attributes, its events in the fit, and the items like it."""
    catalogue, data, own = (
        serving.model.catalogue,
        serving.data,
        serving.fitted.item_map.inward(form.id),
    )
    if (at := catalogue.items.position(own)) < 0:
        return None
    events = data.take(data.item == data.items.position(own))
    attributes = catalogue.attributes(np.array([at]))
    return {
        "attributes": {
            name: _text(cell) for name, (cell,) in attributes.items() if cell is not None
        },
        "available": catalogue.unavailable is None or not catalogue.unavailable[at],
        "events": len(events),
        "users": len(np.unique(events.user)),
        "latest": latest if np.isfinite(latest := latest_time(events)) else None,
        "similar": _listed(serving, serving.model.similar_items(own, **form.filters)),
    }


def _history(serving: Serving, events: Interactions) -> list[dict[str, Any]]:
    latest = events.take(np.argsort(events.steps, kind="stable")[::-1][:_HISTORY])
    items = latest.items.values[latest.item].tolist()
    columns = (
        serving.fitted.item_map.outward(items),
        _about(serving, items),
        latest.times.tolist(),
        latest.values.tolist(),
    )
    return [
        {
            "id": id_,
            "about": about,
            "time": time,
            "cells": dict(zip(events.schema.names, values, strict=True)),
        }
        for id_, about, time, values in zip(*columns, strict=True)
    ]


def _listed(serving: Serving, ranking: Ranking) -> dict[str, Any]:
    columns = {"score": ranking.scores.tolist()} | ranking.evidence
    ids, about = serving.fitted.item_map.outward(ranking.ids), _about(serving, ranking.ids)
    rows = [
        {"id": id_, "about": about[at], "cells": {name: own[at] for name, own in columns.items()}}
        for at, id_ in enumerate(ids)
    ]
    return {"rows": rows, "note": ranking.note}


def _about(serving: Serving, items: list[Id]) -> list[list[str]]:
    """Each item's attributes, without their names."""
    catalogue = serving.model.catalogue
    columns = catalogue.attributes(catalogue.items.positions(items)).values()
    return [
        [_text(cells[at]) for cells in columns if cells[at] is not None] for at in range(len(items))
    ]


def _text(cell: object) -> str:
    """An attribute as it was given: a price is not rounded, and a code gets no commas."""
    return ", ".join(map(str, cell)) if isinstance(cell, list) else str(cell)
