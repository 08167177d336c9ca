"""Reading a clean CSV against Polars alone, and the command line's start-up against NumPy's."""

import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
import polars as pl

import kinhash as kh
from kinhash.data import synthetic


def long_text(ids):
    return ids.hash(1).cast(pl.String) + "-" + ids.hash(2).cast(pl.String).str.head(15)


IDS = {
    "short numbers": lambda ids: ids,
    "short texts": lambda ids: "u" + ids.cast(pl.String),
    "16-digit numbers": lambda ids: ids.hash() // 2000,
    "36-character texts": long_text,
}


def reading(folder):
    rows, rng = 10_000_000, np.random.default_rng(0)
    users, items = (pl.Series(rng.integers(0, count, rows)) for count in (100_000, 20_000))
    for ids, spelled in IDS.items():
        path = folder / "ratings.csv"
        columns = {
            "user": spelled(users),
            "item": spelled(items),
            "rating": rng.integers(1, 6, rows),
        }
        pl.DataFrame(columns).write_csv(path)
        contestants = {"ours": lambda p=path: kh.read(p), "polars": lambda p=path: pl.read_csv(p)}
        times, results = harness.race(contestants)
        assert len(results["ours"]) == len(results["polars"]) == rows
        yield harness.Row(
            "Read a CSV",
            f"{rows:,} rows, shuffled, with {ids} as ids",
            times["ours"],
            "Polars alone",
            times["polars"],
            goal=1 / 3,
            megabytes=harness.peak(contestants["ours"]),
        )


def start_up(folder):
    model = folder / "model.kinhash"
    kh.Recommender().fit(synthetic.ratings(6000, 4000, 1_000_000)).save(model)
    program = Path(sys.executable).with_name("kinhash")
    lines = {
        "numpy": [sys.executable, "-c", "import numpy"],
        "help": [program, "--help"],
        "recommend": [program, "recommend", model, "7"],
    }
    contestants = {
        name: lambda line=line: subprocess.run(line, check=True, capture_output=True)
        for name, line in lines.items()
    }
    times, _ = harness.race(contestants, repeats=7)
    peer = "import numpy", times["numpy"]
    yield harness.Row("kinhash --help", "new process", times["help"], *peer, goal=1 / 3)
    size = "new process, model of 1,000,000 ratings"
    yield harness.Row("kinhash recommend", size, times["recommend"], *peer, goal=1 / 8)


def rows():
    with tempfile.TemporaryDirectory() as folder:
        yield from reading(Path(folder))
        yield from start_up(Path(folder))


if __name__ == "__main__":
    harness.main(rows)
