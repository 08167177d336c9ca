"""What each signal of the ranking model is worth: the change in validation nDCG@10 without it.

python benchmarks/ablate_ranking.py [NAME...]      # a NAME such as "Beauty" chooses data sets
"""

import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import protocols

import kinhash as kh
from kinhash.algorithms.ranking import fit
from kinhash.algorithms.ranking.signals import repeats

# Each with the figure that is compared, and whether the items' attributes are given.
DATA = {
    "Online Retail": ("ndcg_all", False),
    "Online Retail, new": ("ndcg", False),
    "Amazon Beauty": ("ndcg", True),
    "Diginetica": ("ndcg", False),
    "BMS-WebView-2": ("ndcg", False),
    "MovieLens-1M": ("ndcg", False),
}
# By how the signals' names begin.
SIGNALS = {
    "Trends": ("trend", "first-time", "repeat rate"),
    "Same users": ("same users", "many same"),
    "Taken next": ("taken next",),
    "Two steps away": ("two steps",),
    "Like attributes": ("like attributes",),
    "Latent factors": ("latent",),
}


def without_signals(names):
    build = fit._Builder.evidence

    def evidence(builder, *arguments):
        found = build(builder, *arguments)
        signals = {n: s for n, s in found.signals.items() if not n.startswith(names)}
        if "latent" in names:  # A ranker needs some vectors.
            latent = found.signals["latent factors"]
            signals["latent factors"] = replace(latent, vectors=0 * latent.vectors)
        return replace(found, signals=signals)

    return mock.patch.object(fit._Builder, "evidence", evidence)


def without_repeats():
    features, kept = repeats.features, np.isin(list(repeats.USUAL), repeats.OF_USER)
    return mock.patch.object(repeats, "features", lambda users: features(users) * kept[:, None])


def changes(name, metric, attributes):
    task = (protocols.RANKING | protocols.SESSIONS)[name.removesuffix(", new")]().validation()

    def score():
        model = kh.Recommender().fit(task.train, items=task.items if attributes else None)
        return task.score(model)[metric]

    whole = score()
    yield f"{whole:.4f}"
    for patch in (*map(without_signals, SIGNALS.values()), without_repeats()):
        with patch:
            change = score() / whole - 1
        yield f"{change:+.1%}" if change else ""


if __name__ == "__main__":
    print("| Data | All signals |", " | ".join(SIGNALS), "| Repeats |")
    print("|---" * (len(SIGNALS) + 3) + "|")
    for name, settings in DATA.items():
        if len(sys.argv) < 2 or any(word in name for word in sys.argv[1:]):
            print(f"| {name} |", " | ".join(changes(name, *settings)), "|", flush=True)
