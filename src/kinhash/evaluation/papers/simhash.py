"""The four experiments of the SimHash paper (its section 5.2), on response times."""

from functools import partial
from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.evaluation.papers.claims import Judge, all_of
from kinhash.evaluation.papers.experiment import Finding, Measurements, Paper, Point, within
from kinhash.models.base import Model
from kinhash.models.registry import model_class
from kinhash.models.simhash_cf import SimHashCF
from kinhash.scoring import splits

_EVENTS = 1_800_000  # the whole matrix has somewhat more, once failed calls are left out
_DENSITY, _TIMEOUT = 0.03, 20  # as published
_SIMHASH, _RIVALS = "SimHashCF", ["UPCC", "P-UIPCC", "PPICF"]
_METHODS: dict[str, Any] = {
    _SIMHASH: SimHashCF,
    "SimHashCF, refined": partial(SimHashCF, refine=True),
    "Recommender": model_class("factors"),
    **{rival: model_class(rival.lower()) for rival in _RIVALS},
}
# The paper's accuracy figure holds the users at half of the others' number.
_USERS, _SERVICES, _FEWER = "users", "services", "services, half of the users"


def answered(data: Interactions) -> Interactions:
    """WS-DREAM as papers use it: without failed calls, and times that reached the timeout."""
    timed_out = (data.values[:, 0] >= _TIMEOUT) & (data.schema.better[0] == "lower")
    return data.take((data.values[:, 0] > 0) & ~timed_out)


def _points(users: int, items: int, quick: bool) -> list[Point]:
    sites = within((100, 200, 300) if quick else range(50, 350, 50), users)
    services = within((500, 1000, 1500) if quick else range(1000, 6000, 1000), items)
    return [
        *(Point(_USERS, count, count, services[-1], _METHODS) for count in sites),
        *(Point(_SERVICES, count, sites[-1], count, _METHODS) for count in services),
        *(Point(_FEWER, count, sites[-1] // 2, count, _METHODS) for count in services),
    ]


def _split(data: Interactions, seed: int) -> splits.Split:
    return splits.by_density(answered(data), _DENSITY, seed)


def _score(model: Model[Any], test: Interactions, point: Point) -> dict[str, float]:
    figures = {} if point.sweep == _SERVICES else _errors(model, test)
    if model.name.upper() not in _RIVALS:
        lists = model.recommend_all(1, include_seen=False).filter(fallback=False)
        figures["failure"] = 100 * (1 - len(lists) / point.users)
    if isinstance(model, SimHashCF):
        figures["friends"] = float(model.probable_friends().mean())
    return figures


def _errors(model: Model[Any], test: Interactions) -> dict[str, float]:
    """Each user is recommended the best-predicted of the held-out services that can be answered."""
    pairs = test.pairs.measured()
    asked = test.users.column(pairs.user), test.items.column(pairs.item)
    predicted, fallback = model.estimate(*asked)
    errors = np.abs(predicted - pairs.values[:, 0])
    order = np.argsort(predicted if test.schema.better[0] == "lower" else -predicted, kind="stable")
    order = order[~fallback[order]]
    chosen = order[np.unique(pairs.user[order], return_index=True)[1]]
    return {
        "mae": float(errors[chosen].mean()) if len(chosen) else np.nan,
        "mae_all": float(errors.mean()),
        "answered": 100 * float(1 - fallback.mean()),
    }


def _claims(numbers: Measurements) -> dict[str, dict[str, Finding]]:
    speed = Judge(numbers, [_USERS, _SERVICES], "request_ms")
    mae = Judge(numbers, [_USERS, _FEWER], "mae")
    times, friends, failures = (
        {sweep: Judge(numbers, [sweep], metric) for sweep in (_USERS, _SERVICES)}
        for metric in ("request_ms", "friends", "failure")
    )
    linear = {
        sweep: all_of(*(judge.trend(rival, 1, linear=True) for rival in _RIVALS))
        for sweep, judge in times.items()
    }
    by_users, by_services = (np.ptp(judge.means(_SIMHASH)) for judge in friends.values())
    moves = f"the count moves by {by_services:.3g} with services and {by_users:.3g} with users"
    slower = all_of(friends[_SERVICES].trend(_SIMHASH, 1), Finding(by_services < by_users, moves))
    middle = len(failures[_USERS].means(_SIMHASH)) // 2
    many_users = failures[_USERS].between(_SIMHASH, 0, 5, first=middle)
    most_services = failures[_SERVICES].between(_SIMHASH, 0, 5, first=-1)
    return {
        "3": {
            **{f"The other methods' time grows linearly with the {s}": linear[s] for s in linear},
            **{f"It is faster than {rival}": speed.below(_SIMHASH, rival) for rival in _RIVALS},
        },
        "4": {
            **{f"Its MAE is below {rival}'s": mae.below(_SIMHASH, rival) for rival in _RIVALS[1:]},
            "Its MAE is close to UPCC's (at most 10% above)": mae.within(_SIMHASH, "UPCC", 0, 1.1),
        },
        "5": {
            "Probable friends grow linearly with users": friends[_USERS].trend(_SIMHASH, 1, True),
            "They grow with the services too, but more slowly": slower,
        },
        "6": {
            "Failures fall as users grow": failures[_USERS].trend(_SIMHASH, -1),
            "They approach 0 (5% or less) in the upper half of the users' range": many_users,
            "Failures fall as services grow": failures[_SERVICES].trend(_SIMHASH, -1),
            "They approach 0 (5% or less) at the most services": most_services,
        },
    }


_FIGURES = {
    "Figure 3: efficiency": [(_USERS, "request_ms"), (_SERVICES, "request_ms")],
    "Figure 4: accuracy": [(sweep, m) for m in ("mae", "mae_all") for sweep in (_USERS, _FEWER)],
    "Figure 5: friends": [(_USERS, "friends"), (_SERVICES, "friends")],
    "Figure 6: failures": [(_USERS, "failure"), (_SERVICES, "failure")],
}
_LABELS = {
    _USERS: "(a) users (m)",
    _SERVICES: "(b) services (n)",
    _FEWER: "(b) services (n)",
    "request_ms": "one recommendation (ms)",
    "mae": "MAE of recommended services",
    "mae_all": "MAE over all held-out cells",
    "friends": "probable friends a user",
    "failure": "users with no answer (%)",
}

PAPER = Paper("wsdream", "qos", _EVENTS, 10, _points, _split, _score, _FIGURES, _LABELS, _claims)
