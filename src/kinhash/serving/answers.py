"""A model's answers to the API's questions, in the platform's own item ids."""

from collections.abc import Callable
from typing import Any

from kinhash.errors import KinhashError
from kinhash.models.results import Ranking
from kinhash.node.origin import Current
from kinhash.serving import bodies

_QUESTIONS = {
    bodies.Recommend: "recommend",
    bodies.Similar: "similar_items",
    bodies.Probes: "suggest_probes",
}
_ITEM_FIELDS = frozenset({"item", "items", "history", "basket", "candidates", "exclude"})


def ranking(current: Current, query: bodies.Listing) -> dict[str, Any]:
    arguments, names = _arguments(current, query), current.fitted.item_map
    found: Ranking = getattr(current.model, _QUESTIONS[type(query)])(**arguments)
    answer = found.as_dict()
    if query.attributes:
        known = current.model.catalogue.columns
        wanted = query.attributes if isinstance(query.attributes, list) else list(known)
        if stray := [name for name in wanted if name not in known]:
            has = ", ".join(known) or "none"
            raise KinhashError(f'attributes names "{stray[0][:40]}", but the items have: {has}')
        answer["attributes"] = {name: found.attributes.get(name, []) for name in wanted}
    if names.local:
        given = [item for name in ("history", "basket") for item in getattr(query, name, ()) or ()]
        answer["ids"] = names.outward(found.ids, query.candidates or ())
        answer["unknown"] = names.outward(found.unknown, given)
        if (miss := found.nearest_miss) is not None:
            (own,) = names.outward([miss], query.candidates or ())
            answer["nearest_miss"] = own
            answer["note"] = found.note.replace(f"miss is {miss},", f"miss is {own},")
    return answer


def predictions(current: Current, query: bodies.Predict) -> dict[str, Any]:
    values, fallback = current.model.estimate(**_arguments(current, query))
    if isinstance(query.users, list) or isinstance(query.items, list):
        return {"values": values.tolist(), "fallback": fallback.tolist()}
    return {"values": values.item(), "fallback": fallback.item()}


def _arguments(current: Current, query: bodies.Body) -> dict[str, Any]:
    """The fields that the request gave, with items under the model's ids."""
    arguments = {field: getattr(query, field) for field in query.model_fields_set - {"attributes"}}
    if (names := current.fitted.item_map).local:
        for field in _ITEM_FIELDS & arguments.keys():
            arguments[field] = _renamed(names.inward, arguments[field])
    return arguments


def _renamed(rename: Callable[[Any], Any], items: Any) -> Any:
    if isinstance(items, dict):
        return {rename(item): value for item, value in items.items()}
    if isinstance(items, list):
        return list(map(rename, items))
    return None if items is None else rename(items)
