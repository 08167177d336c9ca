"""How time and memory grow with ten times the users, items and rows. Each run is a new process.

python speed_growth.py largest      # 50 million events of 1 million items: a fit, then a sync
"""

import sys
import time

import harness
from harness import Row

import kinhash as kh
from kinhash.data import synthetic
from kinhash.models.registry import model_class
from kinhash.scoring.splits import in_turn, to_platforms

SMALL = 10_000, 2000, 400_000  # users, items, events
LARGEST = 1_000_000, 1_000_000, 50_000_000
# Work, method, kind, and whether at most 13 times the cost is the goal.
CASES = [
    ("fit", "factors", "ratings", True),
    ("fit", "factors", "implicit", True),
    ("fit", "factors", "qos", True),
    ("all lists", "factors", "implicit", False),
    ("fit", "item-mean", "ratings", False),
    ("fit", "upcc", "ratings", False),
    ("predict", "upcc", "ratings", False),
]


def prepared(work, method, data):
    if work == "fit":
        return lambda: model_class(method)().fit(data)
    if work == "sync":
        platforms = to_platforms(data, in_turn(data, 3))
        return lambda: kh.simulate(platforms, fit=False)
    model = model_class(method)().fit(data)
    if work == "all lists":
        return model.recommend_all
    some = slice(None, None, len(data) // 1000)
    return lambda: model.predict(
        data.users.values[data.user[some]], data.items.values[data.item[some]]
    )


def measure(work, method, kind, *shape):
    """Print one piece of work's seconds, and the megabytes that it adds."""
    generate = getattr(synthetic, kind)
    prepared(work, method, generate(2000, 500, 60_000))()  # loads the kernels
    run = prepared(work, method, generate(*map(int, shape), seed=5))
    start = time.perf_counter()
    megabytes = harness.peak(run)
    print(time.perf_counter() - start, megabytes)


def apart(*arguments):
    _, whole, output = harness.command(sys.executable, __file__, "measure", *arguments)
    return *map(float, output.split()), whole


def rows():
    for work, method, kind, bound in CASES:
        small, large = (apart(work, method, kind, *(n * scale for n in SMALL)) for scale in (1, 10))
        yield Row(
            f"{model_class(method).__name__}: {work}",
            f"4 million {kind} events",
            large[0],
            "a tenth of the data",
            small[0],
            1 / 13 if bound else None,
            f"{large[1] / max(small[1], 1):.1f}x the memory" if bound else "",
            large[1],
        )


def largest():
    for kind in ("implicit", "ratings"):
        for work in ("fit", "sync"):
            seconds, _, whole = apart(work, "factors", kind, *LARGEST)
            size = f"50 million {kind} events, 1 million items"
            yield Row(f"Recommender: {work}", size, seconds, megabytes=whole)


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        measure(*sys.argv[2:])
    else:
        harness.main(largest if "largest" in sys.argv else rows)
