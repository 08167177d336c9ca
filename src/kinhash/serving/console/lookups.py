"""What the console's pages show. A table is a list of rows, with items under the model's ids."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kinhash.data.ids import Id
from kinhash.data.interactions import Interactions, latest_time
from kinhash.models.results import Ranking
from kinhash.node.folder import Node
from kinhash.node.monitor import progress_of
from kinhash.node.origin import Current
from kinhash.serving.live import NOBODY, LiveModel

_ROWS = 20  # of a history or of reasons
_TITLES = {"implicit": "New to them", "ratings": "Recommended", "qos": "Services, the best first"}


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


def overview(live: LiveModel, form: Form) -> dict[str, Any]:
    shown = {"latest": latest_time(live.current.data), "node": None}
    if not isinstance(node := live.origin, Node):
        return shown
    member = node.member()
    federations = [
        {"terms": terms, "progress": progress, "guarantee": member.guarantee(terms)}
        for terms, progress in zip(member.agreements(), progress_of(node), strict=False)
    ]
    last_rounds = {(entry.agreement, entry.sync): entry for entry in member.log()}
    return shown | {"node": node, "federations": federations, "syncs": list(last_rounds.values())}


def user(live: LiveModel, form: Form) -> dict[str, Any]:
    """A user's history, lists and reasons, or without an id, what is popular now."""
    model, who = live.current.model, live.unless_erased(form.id or None)
    events, kind = model.history(who), model.schema.kind
    first = model.recommend(who, **form.filters)
    lists = {_TITLES[kind] if form.id else "Popular now": first}
    if kind == "implicit" and len(events):
        lists["Next, repeats included"] = model.recommend(who, include_seen=True, **form.filters)
        lists["Buy it again"] = model.recommend(who, only_seen=True, **form.filters)
    if kind == "qos" and form.id and model.name == "factors":
        lists["Worth measuring next"] = model.suggest_probes(who, where=form.filters["where"])
    why = None
    if len(events) and (form.why or first.ids):
        inward = live.current.fitted.item_map.inward
        why = model.explain(who, inward(form.why) if form.why else first.ids[0])
        kept = [row for row in why.reasons if live.unless_erased(row.get("neighbour")) != NOBODY]
        why = replace(why, reasons=kept[:_ROWS])
    return {"lists": lists, "why": why, "history": _history(events), "events": len(events)}


def item(live: LiveModel, form: Form) -> dict[str, Any]:
    """An item's events in the fit, and the items like it. Nothing if it is unknown."""
    model, data = live.current.model, live.current.data
    own, unavailable = live.current.fitted.item_map.inward(form.id), model.catalogue.unavailable
    if (at := model.catalogue.items.position(own)) < 0:
        return {}
    events = data.take(data.item == data.items.position(own))
    return {
        "item": own,
        "available": unavailable is None or not unavailable[at],
        "events": len(events),
        "users": len(np.unique(events.user)),
        "latest": latest_time(events),
        "similar": model.similar_items(own, **form.filters),
    }


def _history(events: Interactions) -> list[dict[str, Any]]:
    latest = events.take(np.argsort(events.steps, kind="stable")[::-1][:_ROWS])
    columns = {"item": latest.items.values[latest.item], "time (UTC)": latest.times}
    columns |= zip(events.schema.names, latest.values.T, strict=True)
    return _rows({name: column.tolist() for name, column in columns.items()})


def rows_of(ranking: Ranking) -> list[dict[str, Any]]:
    return _rows({"item": ranking.ids, "score": ranking.scores.tolist()} | ranking.evidence)


def _rows(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def attributes_of(current: Current, item: Id) -> dict[str, str]:
    """As they were given: a price is not rounded, and a code gets no commas."""
    catalogue = current.model.catalogue
    return {
        name: ", ".join(map(str, cell)) if isinstance(cell, list) else str(cell)
        for name, (cell,) in catalogue.attributes(catalogue.items.positions([item])).items()
        if cell is not None
    }
