"""The four experiments of the multi-probe LSH paper (its section 5.2), on ratings."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.evaluation.papers.claims import Claim, Judge, trend_of
from kinhash.evaluation.papers.figures import Panel, Plot
from kinhash.evaluation.papers.measurements import (
    Cell,
    Figures,
    Measurements,
    subset,
    timed,
    within,
)
from kinhash.models import held_out
from kinhash.models.base import Model
from kinhash.models.baselines.plain_lsh import PlainLSH
from kinhash.models.baselines.sbt_rec import SBTRec
from kinhash.models.baselines.simple import Random, WSRec
from kinhash.models.recommender import Recommender
from kinhash.models.sparsity_lsh import SparsityLSH
from kinhash.scoring import splits

DATASET, KIND, REPEATS = "ml-1m", "ratings", 5
EVENTS = 1_000_209

_LSH = "SparsityLSH"
_METHODS: dict[str, Callable[..., Model[Any]]] = {
    _LSH: SparsityLSH,
    "SparsityLSH, refined": partial(SparsityLSH, refine=True),
    "Recommender": Recommender,
    "LSH without probing": PlainLSH,
    "WSRec": WSRec,
    "SBT-Rec": SBTRec,
    "Random": Random,
}
_USERS = "users (m)"
_GRID_USERS = 2000

PLOTS = [
    Plot(
        "figure-3-accuracy",
        "Figure 3: accuracy",
        [
            Panel("users", "mae", _USERS, "MAE over the ratings answered"),
            Panel("users", "mae_all", _USERS, "MAE over all held-out ratings"),
        ],
    ),
    Plot(
        "figure-4-robustness",
        "Figure 4: robustness",
        [Panel("users", "success", _USERS, "held-out ratings answered (%)")],
    ),
    Plot(
        "figure-5-efficiency",
        "Figure 5: efficiency",
        [
            Panel("users", "request_ms", _USERS, "one recommendation (ms)", log=True),
            Panel("users", "fit_seconds", _USERS, "offline work (s)", log=True),
        ],
    ),
    Plot(
        "figure-6-tables-and-bits",
        "Figure 6: accuracy of SparsityLSH by L and R",
        [
            Panel("bits", "mae", "hash functions (R)", "MAE, as published"),
            Panel("bits", "refined_mae", "hash functions (R)", "MAE, refined"),
        ],
    ),
]


def prepared(data: Interactions) -> Interactions:
    return data


def points(data: Interactions, quick: bool) -> dict[str, list[int]]:
    """Each sweep's sizes."""
    users = range(500, 2000, 500) if quick else range(1000, 7000, 1000)
    return {"users": within(users, len(data.users)), "bits": _sizes(quick)}


def _sizes(quick: bool) -> list[int]:
    return [2, 6, 10] if quick else [2, 4, 6, 8, 10]


def measure(data: Interactions, quick: bool, seed: int, cell: Cell) -> Figures:
    """One repeat at one size. Every method gets the same users and the same split."""
    seed += cell.repeat
    users = cell.x if cell.sweep == "users" else _GRID_USERS // (4 if quick else 1)
    train, test = splits.by_pair(subset(data, users, len(data.items), seed), 0.2, seed)
    figures: Figures = {}
    if cell.sweep == "users":
        for name, make in _METHODS.items():
            model, times = timed(partial(make, seed=seed), train)
            found = held_out.errors(model, test)
            accuracy = {"mae": found.personal_mae.value, "mae_all": found.mae.value}
            figures[name] = accuracy | {"success": 100 * (1 - found.fallback.value)} | times
        return figures

    def error(model: Model[Any]) -> float:
        return held_out.errors(model.fit(train), test).personal_mae.value

    for tables in _sizes(quick):
        figures[f"L = {tables}"] = {
            metric: error(SparsityLSH(seed=seed, tables=tables, bits=cell.x, refine=refine))
            for metric, refine in [("mae", False), ("refined_mae", True)]
        }
    figures["Recommender"] = dict.fromkeys(["mae", "refined_mae"], error(Recommender(seed=seed)))
    return figures


def claims(numbers: Measurements) -> list[Claim]:
    """What the paper says of its figures."""
    mae, success, speed = (Judge(numbers, ["users"], m) for m in ("mae", "success", "request_ms"))
    names = [name for name in numbers.methods("bits", "mae") if name.startswith("L = ")]
    sizes = numbers.table("bits", names[0], "mae")[0]
    grid = np.stack([numbers.table("bits", name, "mae")[1] for name in names])  # L, R, repeat
    rivals = ["Random", "WSRec", "SBT-Rec"]
    return [
        *(Claim.of("3", f"Its MAE is below {r}'s", mae.below(_LSH, r)) for r in rivals),
        Claim.of(
            "4",
            "Random and WSRec always answer (99% or more)",
            success.at_least("Random", 99),
            success.at_least("WSRec", 99),
        ),
        Claim.of(
            "4",
            "Its success rate approaches theirs (90% of it or more)",
            success.within(_LSH, "WSRec", 0.9, np.inf),
        ),
        Claim.of("4", "Its success rate is above SBT-Rec's", success.below("SBT-Rec", _LSH)),
        Claim.of(
            "4",
            "Multi-probing answers more often than plain LSH",
            success.below("LSH without probing", _LSH),
        ),
        Claim.of(
            "5",
            "Random is the fastest",
            *(speed.below("Random", other) for other in (_LSH, "WSRec", "SBT-Rec")),
        ),
        Claim.of(
            "5", "Its time approaches Random's (within twice)", speed.within(_LSH, "Random", 0, 2)
        ),
        *(Claim.of("5", f"It is faster than {r}", speed.below(_LSH, r)) for r in rivals[1:]),
        Claim.of("6", "MAE falls as R grows", trend_of(sizes, grid.mean(axis=0), -1)),
        Claim.of("6", "MAE rises as L grows", trend_of(sizes, grid.mean(axis=1), 1)),
    ]
