"""A model's answers to the API's questions, in the platform's own item ids."""

from typing import Any

from kinhash.data.ids import GUEST
from kinhash.errors import KinhashError
from kinhash.models.results import Ranking
from kinhash.serving import bodies
from kinhash.serving.live import Serving

NOBODY = GUEST  # Stands for an erased user. No customer has this id, and a guest's is longer.
_ITEM_FIELDS = ("history", "basket", "candidates", "exclude")


def recommend(serving: Serving, query: bodies.Recommend) -> dict[str, Any]:
    return _answer(serving, query, serving.model.recommend(**_arguments(serving, query)))


def similar(serving: Serving, query: bodies.Similar) -> dict[str, Any]:
    arguments = _arguments(serving, query)
    arguments["item"] = serving.fitted.item_map.inward(query.item)
    return _answer(serving, query, serving.model.similar_items(**arguments))


def probes(serving: Serving, query: bodies.Probes) -> dict[str, Any]:
    return _answer(serving, query, serving.model.suggest_probes(**_arguments(serving, query)))


def predict(serving: Serving, query: bodies.Predict) -> dict[str, Any]:
    inward, items = serving.fitted.item_map.inward, query.items
    values, fallback = serving.model.estimate(
        query.users,
        list(map(inward, items)) if isinstance(items, list) else inward(items),
        value=query.value,
        quantile=query.quantile,
    )
    if isinstance(query.users, list) or isinstance(items, list):
        return {"values": values.tolist(), "fallback": fallback.tolist()}
    return {"values": values.item(), "fallback": fallback.item()}


def _arguments(serving: Serving, query: bodies.Listing) -> dict[str, Any]:
    """The fields that the request gave, with items under the model's ids."""
    names = serving.fitted.item_map
    arguments = {field: getattr(query, field) for field in query.model_fields_set - {"attributes"}}
    for field in _ITEM_FIELDS if names.local else ():
        if isinstance(given := arguments.get(field), dict):
            arguments[field] = {names.inward(item): value for item, value in given.items()}
        elif given is not None:
            arguments[field] = list(map(names.inward, given))
    return arguments


def _answer(serving: Serving, query: bodies.Listing, ranking: Ranking) -> dict[str, Any]:
    answer, names = ranking.as_dict(), serving.fitted.item_map
    if query.attributes:
        answer["attributes"] = _attributes(serving, ranking, query.attributes)
    if not names.local:
        return answer
    given = [item for name in ("history", "basket") for item in getattr(query, name, None) or ()]
    answer["ids"] = names.outward(ranking.ids, query.candidates or ())
    answer["unknown"] = names.outward(ranking.unknown, given)
    if (miss := ranking.nearest_miss) is not None:
        (own,) = names.outward([miss], query.candidates or ())
        answer["nearest_miss"] = own
        answer["note"] = ranking.note.replace(f"miss is {miss},", f"miss is {own},")
    return answer


def _attributes(
    serving: Serving, ranking: Ranking, wanted: bool | list[str]
) -> dict[str, list[Any]]:
    known = serving.model.catalogue.columns
    names = wanted if isinstance(wanted, list) else list(known)
    if stray := [name for name in names if name not in known]:
        has = ", ".join(known) or "none"
        raise KinhashError(f'attributes names "{stray[0][:40]}", but the items have: {has}')
    return {name: ranking.attributes.get(name, [None] * len(ranking)) for name in names}
