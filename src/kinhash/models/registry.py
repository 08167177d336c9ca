"""Every model by name. A new model is one file and one line here."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

from kinhash.errors import KinhashError

if TYPE_CHECKING:
    from kinhash.models.base import Model

MODELS = {
    "factors": "recommender.Recommender",
    "lsh": "sparsity_lsh.SparsityLSH",
    "simhash": "simhash_cf.SimHashCF",
    "random": "baselines.simple.Random",
    "popularity": "baselines.simple.Popularity",
    "best-sellers": "baselines.shop_rules.BestSellers",
    "most-bought": "baselines.shop_rules.MostBought",
    "item-knn": "baselines.shop_rules.ItemKNN",
    "user-mean": "baselines.simple.UserMean",
    "item-mean": "baselines.simple.ItemMean",
    "wsrec": "baselines.simple.WSRec",
    "upcc": "baselines.pcc.UPCC",
    "ipcc": "baselines.pcc.IPCC",
    "sbt-rec": "baselines.sbt_rec.SBTRec",
    "p-uipcc": "baselines.pcc.PUIPCC",
    "ppicf": "baselines.pcc.PPICF",
    "plain-lsh": "sparsity_lsh.PlainLSH",
}


def model_class(name: str) -> type[Model[Any]]:
    """The class that `--method` and model files know by this name, built in or the caller's."""
    if name in MODELS:
        module, _, attribute = MODELS[name].rpartition(".")
        found: type[Model[Any]] = getattr(import_module(f"kinhash.models.{module}"), attribute)
        return found
    from kinhash.models.base import Model

    own = {kind for kind in _subclasses(Model) if vars(kind).get("name") == name}
    if len(own) != 1:
        raise KinhashError(
            f'there is no method "{name}"; choose from: {", ".join(MODELS)}. For a model of your '
            "own, import its class first, or open its file as TheClass.load(path)"
        )
    return own.pop()


def load(path: str | os.PathLike[str]) -> Model[Any]:
    """Open a model that `save` wrote.

    A model of your own opens once its class is defined. A file never causes an import.
    """
    from kinhash.models import file

    stored = file.read(path)
    return model_class(stored.model)._from_file(stored)


def _subclasses(base: Any) -> Iterator[type[Model[Any]]]:
    kinds: list[type[Model[Any]]] = base.__subclasses__()
    for kind in kinds:
        yield kind
        yield from _subclasses(kind)
