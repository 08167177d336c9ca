"""The value model without each of its parts in turn, as the change in its validation error."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import protocols

import kinhash as kh
from kinhash.algorithms.factorization import posterior, settings, tracking

DATA = {
    "MovieLens-100K": lambda seed: protocols.movielens_100k().validation(seed),
    "ITM-Rec": lambda seed: protocols.itm_rec(seed).validation(),
    "WS-DREAM": lambda seed: protocols.wsdream(0.05, seed).validation(),
    "Throughput": lambda seed: protocols.wsdream(0.04, seed, "wsdream-tp").validation(),
    "WS-DREAM 2": lambda seed: protocols.next_slice("wsdream-2", 36, seed),
    "Seattle": lambda seed: protocols.next_slice("seattle", 100, seed),
}


def _likelihoods(**changes):
    names = "RATINGS", "MEASUREMENTS"
    return patch.multiple(settings, **{n: replace(getattr(settings, n), **changes) for n in names})


PARTS = {
    "Embedding as features": patch.object(posterior, "unit_rows", lambda vectors: vectors * 0),
    "Spectral start": patch.object(settings, "SPECTRAL_FACTORS", 0),
    "Learned priors": patch.object(settings, "WARM_UP", 10**6),
    "Momentum": patch.object(settings, "MOMENTUM", 0),
    "Over-relaxation": patch.object(settings, "OVER_RELAXATION", 1),
    "Noise by user and item": _likelihoods(user_noise_prior=1e9, item_noise_prior=1e9),
    "Student's tails": _likelihoods(inverse_dof=0.0),
    "Drift": patch.object(tracking, "dated_log", lambda *_: None),
    "Learned dynamics": patch.object(tracking, "_search", lambda _, start, *a, **k: start),
}


def error(tasks):
    metric = "mae" if tasks[0].train.schema.kind == "qos" else "rmse"
    return np.mean([task.score(kh.Recommender().fit(task.train))[metric] for task in tasks])


if __name__ == "__main__":
    tasks = [[make(seed) for seed in protocols.SEEDS[:2]] for make in DATA.values()]
    whole = np.array([error(some) for some in tasks])
    print("| Without |", " | ".join(DATA), "|\n" + "|---" * (len(DATA) + 1) + "|")
    for name, without in PARTS.items():
        with without:
            changes = [error(some) for some in tasks] / whole - 1
        print(f"| {name} |", " | ".join(f"{change:+.1%}" for change in changes), "|", flush=True)
