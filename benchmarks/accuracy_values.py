"""The default model's errors on ratings and QoS, as means of three splits."""

import numpy as np
import protocols

import kinhash as kh
from kinhash.models.registry import model_class
from kinhash.scoring import splits

CASES = [
    ("MovieLens-1M", "rmse", protocols.movielens, False),
    ("MovieLens-100K u1", "rmse", lambda _: protocols.movielens_100k(), False),
    ("ITM-Rec", "rmse", protocols.itm_rec, False),
    ("WS-DREAM response time, 5%", "mae", lambda s: protocols.wsdream(0.05, s), False),
    ("The same with attributes", "mae", lambda s: protocols.wsdream(0.05, s), True),
    ("WS-DREAM throughput, 4%", "mae", lambda s: protocols.wsdream(0.04, s, "wsdream-tp"), False),
]
BASELINES = "item-mean", "wsrec", "upcc", "ipcc", "p-uipcc"


def peers(task, metric):
    """The errors of the baselines, and of Surprise and LensKit where they are installed."""
    found = {name: task.score(model_class(name)().fit(task.train))[metric] for name in BASELINES}
    try:
        from rating_peers import peer_errors
    except ImportError:
        return found
    return found | peer_errors(task, metric)


def tables_of(task, attributes):
    return {"users": task.users, "items": task.items} if attributes else {}


def measure(task, metric, attributes, seed):
    model = kh.Recommender(seed=seed).fit(task.train, **tables_of(task, attributes))
    test = task.test
    pairs, values = (test.users.values[test.user], test.items.values[test.item]), test.values[:, 0]
    low, high = (model.predict(*pairs, quantile=level) for level in (0.05, 0.95))
    return task.score(model)[metric], np.mean((low <= values) & (values <= high))


def cost_of_update(task, metric, attributes, seed):
    early, late = splits.by_pair(task.train, 0.1, seed + 50)
    tables = tables_of(task, attributes)
    updated = kh.Recommender(seed=seed).fit(early, **tables).update(late)
    refitted = kh.Recommender(seed=seed).fit(task.train, **tables)
    return task.score(updated)[metric] / task.score(refitted)[metric] - 1


if __name__ == "__main__":
    print("| Data | Metric | kinhash | Best peer | Inside 5% to 95% | After `update` |")
    print("|---" * 6 + "|")
    for name, metric, make, attributes in CASES:
        tasks = [make(seed) for seed in protocols.SEEDS]
        runs = [measure(task, metric, attributes, seed) for seed, task in enumerate(tasks)]
        error, enclosed = np.mean(runs, axis=0)
        cost = np.mean(
            [cost_of_update(make(s), metric, attributes, s) for s in protocols.MORE_SEEDS]
        )
        others = [peers(task, metric) for task in tasks]
        best, peer = min((np.mean([o[peer] for o in others]), peer) for peer in others[0])
        cells = f"{error:.4f} | {best:.4f} ({peer}) | {enclosed:.1%} | {cost:+.1%}"
        print(f"| {name} | {metric.upper()} | {cells} |", flush=True)
