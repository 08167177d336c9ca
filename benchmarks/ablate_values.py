"""The value model without each of its parts in turn, as the change in its validation error."""

import inspect
import textwrap
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import protocols

import kinhash as kh
from kinhash.algorithms.factorization import (
    inference,
    posterior,
    priors,
    settings,
    tracking,
    train,
)
from kinhash.algorithms.factorization.drift import Dynamics


def few(task, count):
    """Several of a task's platforms, as small data sets of their own."""
    return list(task.platforms(count).values())[:4]


def slices(name):
    return [protocols.next_slice(name, at, at) for at in protocols.EARLIER_SLICES[name][1:]]


def few_hundred(seed):
    """About 300 calls to 30 services, without times."""
    task = protocols.next_slice("wsdream-2", 30, seed)
    train, test = (part.take(part.item % 10 == seed) for part in (task.train, task.test))
    return protocols.Task(replace(train.take(slice(None, None, 6)), time=None), test)


DATA = {
    "ML-100K": lambda: few(protocols.movielens_100k().validation(), 5)[:2],
    "ITM-Rec": lambda: [protocols.itm_rec(seed).validation() for seed in protocols.SEEDS],
    "WS-DREAM": lambda: [protocols.wsdream().validation()],
    "Throughput": lambda: few(protocols.wsdream(0.04, 0, "wsdream-tp").validation(), 3)[:1],
    "300 calls": lambda: [few_hundred(seed) for seed in range(8)],
    "WS-DREAM 2": partial(slices, "wsdream-2"),
    "Seattle": partial(slices, "seattle"),
}
DATED = "WS-DREAM 2", "Seattle"


@contextmanager
def edited(function, old, new):
    """A function with one expression replaced, for parts that have no switch of their own."""
    source, found = textwrap.dedent(inspect.getsource(function)), {}
    assert old in source, f"{function.__name__} has changed"
    code = "from __future__ import annotations\n" + source.replace(old, new)
    exec(code, function.__globals__, found)
    whole, function.__code__ = function.__code__, found[function.__name__].__code__
    yield
    function.__code__ = whole


def without_numbers(*places):
    """Dynamics with zeros at these places, which the search leaves alone."""
    start = Dynamics.start

    def zeroed(*arguments):
        return Dynamics(start(*arguments).numbers * ~np.isin(np.arange(16), places))

    return patch.object(Dynamics, "start", zeroed)


FACTORIZATION = {
    "Embedding as features": patch.object(posterior, "unit_rows", lambda vectors: vectors * 0),
    "Counts as features": edited(posterior._groups, "(counts > 0)", "0"),
    "Spectral start": edited(inference.start, "rated * of_value**2", "rated * 0"),
    "Embedding as start": edited(inference.start, "+ feedback.embedding", "+ 0"),
    "Learned priors": edited(inference.Inference._sweep, ">= settings.PATIENCE", "< 0"),
    "Noise by user and item": patch.object(settings, "PRIOR_COUNT", 1e9),
    "Student's noise": patch.object(settings, "INVERSE_DOF", 0),
    "Gaussian first sweeps": edited(train.Training._factorize, "r, gaussian", "r, 0"),
    "Student's biases": patch.object(priors.RegressionPrior, "tails", lambda *_: 1),
    "Median polish": patch.object(settings, "POLISHED_PAIRS", 1e-3),
}
DRIFT = {
    "Drift": patch.object(tracking, "dated_log", lambda *_: None),
    "Learned dynamics": patch.object(tracking, "_search", lambda _, scored, start, *a: start),
    "Taking drift out": edited(tracking.Log.without_drift, "/ 2 - passing", "/ 2"),
    "Median errors": edited(tracking._calibrate, "(levels, medians,", "(levels, 0 * medians,"),
    "Service's state": without_numbers(0, 4, 8),
    "Site's state": without_numbers(1, 5, 9),
    "Pair's states": without_numbers(2, 3, 6, 10),
    "Spikes": without_numbers(14),
}


def error(tasks):
    metric = "mae" if tasks[0].train.schema.kind == "qos" else "rmse"
    return np.mean([task.score(kh.Recommender().fit(task.train))[metric] for task in tasks])


def table(parts, names):
    tasks = [DATA[name]() for name in names]
    whole = np.array([error(some) for some in tasks])
    print("| Without |", " | ".join(names), "|\n" + "|---" * (len(names) + 1) + "|")
    for name, without in parts.items():
        with without:
            changes = [error(some) for some in tasks] / whole - 1
        print(f"| {name} |", " | ".join(f"{change:+.1%}" for change in changes), "|", flush=True)


if __name__ == "__main__":
    table(FACTORIZATION, [name for name in DATA if name not in DATED])
    table(DRIFT, DATED)
