"""The four experiments of the SimHash paper (its section 5.2), on response times."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.evaluation import wsdream
from kinhash.evaluation.papers.claims import Claim, Finding, Judge
from kinhash.evaluation.papers.figures import Panel, Plot
from kinhash.evaluation.papers.measurements import (
    Cell,
    Figures,
    Measurements,
    subset,
    timed,
    within,
)
from kinhash.models.base import Model
from kinhash.models.baselines.p_uipcc import PUIPCC
from kinhash.models.baselines.pcc import UPCC
from kinhash.models.baselines.ppicf import PPICF
from kinhash.models.recommender import Recommender
from kinhash.models.simhash_cf import SimHashCF
from kinhash.scoring import splits

DATASET, KIND, REPEATS = "wsdream", "qos", 10
EVENTS = 1_800_000  # the whole matrix has somewhat more, once failed calls are left out

_DENSITY = 0.03
_SIMHASH = "SimHashCF"
_RIVALS = ["UPCC", "P-UIPCC", "PPICF"]
_METHODS: dict[str, Callable[..., Model[Any]]] = {
    _SIMHASH: SimHashCF,
    "SimHashCF, refined": partial(SimHashCF, refine=True),
    "Recommender": Recommender,
    "UPCC": UPCC,
    "P-UIPCC": PUIPCC,
    "PPICF": PPICF,
}
# The paper's accuracy figure holds the users at half of the others' number.
_USERS, _SERVICES, _FEWER = "users", "services", "services, half of the users"


def _both(metric: str, label: str, second: str = _SERVICES, log: bool = False) -> list[Panel]:
    return [
        Panel(_USERS, metric, "(a) users (m)", label, log),
        Panel(second, metric, "(b) services (n)", label, log),
    ]


PLOTS = [
    Plot(
        "figure-3-efficiency",
        "Figure 3: efficiency",
        _both("request_ms", "one recommendation (ms)", log=True),
    ),
    Plot(
        "figure-4-accuracy",
        "Figure 4: accuracy",
        _both("mae", "MAE of recommended services", _FEWER)
        + _both("mae_all", "MAE over all held-out cells", _FEWER),
    ),
    Plot(
        "figure-5-friends",
        "Figure 5: probable friends",
        _both("friends", "friends a user", log=True),
    ),
    Plot(
        "figure-6-failures", "Figure 6: failure rate", _both("failure", "users with no answer (%)")
    ),
]


def prepared(data: Interactions) -> Interactions:
    return wsdream.answered(data)


def points(data: Interactions, quick: bool) -> dict[str, list[int]]:
    """Each sweep's sizes."""
    users = within((100, 200, 300) if quick else range(50, 350, 50), len(data.users))
    services = within((500, 1000, 1500) if quick else range(1000, 6000, 1000), len(data.items))
    return {_USERS: users, _SERVICES: services, _FEWER: services}


def measure(data: Interactions, quick: bool, seed: int, cell: Cell) -> Figures:
    """One repeat at one size. Every method gets the same cells."""
    seed, sizes = seed + cell.repeat, points(data, quick)
    users, services = max(sizes[_USERS]), cell.x
    if cell.sweep == _USERS:
        users, services = cell.x, max(sizes[_SERVICES])
    elif cell.sweep == _FEWER:
        users //= 2
    train, test = splits.by_density(subset(data, users, services, seed), _DENSITY, seed)
    figures: Figures = {}
    for name, make in _METHODS.items():
        model, figures[name] = timed(partial(make, seed=seed), train)
        if cell.sweep != _SERVICES:
            figures[name] |= _errors(model, test)
        if name not in _RIVALS:
            lists = model.recommend_all(1, include_seen=False).filter(fallback=False)
            figures[name]["failure"] = 100 * (1 - len(lists) / users)
        if isinstance(model, SimHashCF):
            figures[name]["friends"] = float(model.probable_friends().mean())
    return figures


def _errors(model: Model[Any], test: Interactions) -> dict[str, float]:
    """Each user is recommended the best-predicted of the held-out services that can be answered."""
    pairs = test.pairs.measured()
    predicted, fallback = model.estimate(
        test.users.column(pairs.user), test.items.column(pairs.item)
    )
    errors = np.abs(predicted - pairs.values[:, 0])
    order = np.argsort(predicted if test.schema.better[0] == "lower" else -predicted, kind="stable")
    order = order[~fallback[order]]
    chosen = order[np.unique(pairs.user[order], return_index=True)[1]]
    return {
        "mae": float(errors[chosen].mean()) if len(chosen) else np.nan,
        "mae_all": float(errors.mean()),
        "answered": 100 * float(1 - fallback.mean()),
    }


def claims(numbers: Measurements) -> list[Claim]:
    """What the paper says of its figures."""
    speed = Judge(numbers, [_USERS, _SERVICES], "request_ms")
    mae = Judge(numbers, [_USERS, _FEWER], "mae")

    def along(metric: str) -> list[Judge]:
        return [Judge(numbers, [sweep], metric) for sweep in (_USERS, _SERVICES)]

    friends, failure = along("friends"), along("failure")
    by_users, by_services = (np.ptp(judge.values(_SIMHASH).mean(axis=1)) for judge in friends)
    slower = f"the count moves by {by_services:.3g} with services and {by_users:.3g} with users"
    return [
        *(
            Claim.of(
                "3",
                f"The other methods' time grows linearly with the {judge.sweeps[0]}",
                *(judge.trend(rival, 1, linear=True) for rival in _RIVALS),
            )
            for judge in along("request_ms")
        ),
        *(Claim.of("3", f"It is faster than {r}", speed.below(_SIMHASH, r)) for r in _RIVALS),
        *(Claim.of("4", f"Its MAE is below {r}'s", mae.below(_SIMHASH, r)) for r in _RIVALS[1:]),
        Claim.of(
            "4",
            "Its MAE is close to UPCC's (at most 10% above)",
            mae.within(_SIMHASH, "UPCC", 0, 1.1),
        ),
        Claim.of(
            "5",
            "Probable friends grow linearly with the users",
            friends[0].trend(_SIMHASH, 1, linear=True),
        ),
        Claim.of(
            "5",
            "They grow with the services too, but more slowly",
            friends[1].trend(_SIMHASH, 1),
            Finding(bool(by_services < by_users), slower),
        ),
        Claim.of("6", "Failures fall as users grow", failure[0].trend(_SIMHASH, -1)),
        Claim.of(
            "6",
            "They approach 0 (5% or less) in the upper half of the users' range",
            failure[0].at_most(_SIMHASH, 5, slice(len(failure[0].values(_SIMHASH)) // 2, None)),
        ),
        Claim.of("6", "Failures fall as services grow", failure[1].trend(_SIMHASH, -1)),
        Claim.of(
            "6",
            "They approach 0 (5% or less) at the most services",
            failure[1].at_most(_SIMHASH, 5, slice(-1, None)),
        ),
    ]
