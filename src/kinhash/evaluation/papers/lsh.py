"""The four experiments of the multi-probe LSH paper (its section 5.2), on ratings."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.evaluation.papers.claims import Judge, all_of, trend_of
from kinhash.evaluation.papers.experiment import Finding, Measurements, Paper, Point, within
from kinhash.models import held_out
from kinhash.models.base import Model
from kinhash.models.registry import model_class
from kinhash.models.sparsity_lsh import SparsityLSH
from kinhash.scoring import splits

_LSH, _PLAIN, _RIVALS = "SparsityLSH", "LSH without probing", ["Random", "WSRec", "SBT-Rec"]
_METHODS: dict[str, Any] = {
    _LSH: SparsityLSH,
    "SparsityLSH, refined": partial(SparsityLSH, refine=True),
    "Recommender": model_class("factors"),
    _PLAIN: model_class("plain-lsh"),
    "WSRec": model_class("wsrec"),
    "SBT-Rec": model_class("sbt-rec"),
    "Random": model_class("random"),
}


def _points(users: int, items: int, quick: bool) -> list[Point]:
    counts = within(range(500, 2000, 500) if quick else range(1000, 7000, 1000), users)
    points = [Point("users", count, count, items, _METHODS) for count in counts]
    sizes, users = ([2, 6, 10], 500) if quick else ([2, 4, 6, 8, 10], 2000)
    for refine, bits in product([False, True], sizes):
        grid = {f"L = {n}": partial(SparsityLSH, tables=n, bits=bits, refine=refine) for n in sizes}
        points.append(Point("bits, refined" if refine else "bits", bits, users, items, grid))
    return points


def _score(model: Model[Any], test: Interactions, point: Point) -> dict[str, float]:
    found = held_out.errors(model, test)
    success = 100 * (1 - found.fallback.value)
    return {"mae": found.personal_mae.value, "mae_all": found.mae.value, "success": success}


def _claims(numbers: Measurements) -> dict[str, dict[str, Finding]]:
    mae, success, speed = (Judge(numbers, ["users"], m) for m in ("mae", "success", "request_ms"))
    tables = [numbers.table("bits", name, "mae") for name in numbers.methods("bits", "mae")]
    sizes, grid = tables[0][0], np.stack([values for _, values in tables])  # L, R, repeat
    always = all_of(success.between("Random", 99, 100), success.between("WSRec", 99, 100))
    nearly = success.within(_LSH, "WSRec", 0.9, np.inf)
    fastest = all_of(*(speed.below("Random", other) for other in (_LSH, *_RIVALS[1:])))
    return {
        "3": {f"Its MAE is below {rival}'s": mae.below(_LSH, rival) for rival in _RIVALS},
        "4": {
            "Random and WSRec always answer (99% or more)": always,
            "Its success rate approaches theirs (90% of it or more)": nearly,
            "Its success rate is above SBT-Rec's": success.below("SBT-Rec", _LSH),
            "Multi-probing answers more often than plain LSH": success.below(_PLAIN, _LSH),
        },
        "5": {
            "Random is the fastest": fastest,
            "Its time approaches Random's (within twice)": speed.within(_LSH, "Random", 0, 2),
            **{f"It is faster than {rival}": speed.below(_LSH, rival) for rival in _RIVALS[1:]},
        },
        "6": {
            "MAE falls as R grows": trend_of(sizes, grid.mean(axis=0), -1),
            "MAE rises as L grows": trend_of(sizes, grid.mean(axis=1), 1),
        },
    }


_FIGURES = {
    "Figure 3: accuracy": [("users", "mae"), ("users", "mae_all")],
    "Figure 4: robustness": [("users", "success")],
    "Figure 5: efficiency": [("users", "request_ms"), ("users", "fit_seconds")],
    "Figure 6: tables and bits": [("bits", "mae"), ("bits, refined", "mae")],
}
_LABELS = {
    "users": "users (m)",
    "bits": "hash functions (R), as published",
    "bits, refined": "hash functions (R), refined",
    "mae": "MAE over the ratings answered",
    "mae_all": "MAE over all held-out ratings",
    "success": "held-out ratings answered (%)",
    "request_ms": "one recommendation (ms)",
    "fit_seconds": "offline work (s)",
}

PAPER = Paper(
    "ml-1m", "ratings", 1_000_209, 5, _points, splits.by_pair, _score, _FIGURES, _LABELS, _claims
)
