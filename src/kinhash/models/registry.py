"""Every model by name. A new model is one file and one line here."""

from __future__ import annotations

import os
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
    "user-mean": "baselines.simple.UserMean",
    "item-mean": "baselines.simple.ItemMean",
    "wsrec": "baselines.simple.WSRec",
    "upcc": "baselines.pcc.UPCC",
    "ipcc": "baselines.pcc.IPCC",
    "sbt-rec": "baselines.sbt_rec.SBTRec",
    "p-uipcc": "baselines.p_uipcc.PUIPCC",
    "ppicf": "baselines.ppicf.PPICF",
    "plain-lsh": "baselines.plain_lsh.PlainLSH",
}


def model_class(name: str) -> type[Model[Any]]:
    """The class that `--method` and model files know by this name."""
    if name not in MODELS:
        raise KinhashError(f'there is no method "{name}"; choose from: {", ".join(MODELS)}')
    module, _, attribute = MODELS[name].rpartition(".")
    found: type[Model[Any]] = getattr(import_module(f"kinhash.models.{module}"), attribute)
    return found


def load(path: str | os.PathLike[str]) -> Model[Any]:
    """Open a model that `save` wrote."""
    from kinhash.models.file import model_name

    return model_class(model_name(path)).load(path)
