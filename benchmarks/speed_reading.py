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


def reading(folder):
    for rows, text_ids, shuffled in [
        (10_000_000, False, False),
        (10_000_000, False, True),
        (10_000_000, True, False),
        (10_000_000, True, True),
    ]:
        events = synthetic.ratings(rows // 100, rows // 500, rows, text_ids=text_ids)
        if shuffled:
            events = events.take(np.random.default_rng(0).permutation(rows))
        path = folder / "ratings.csv"
        events.to_frame().write_csv(path)
        contestants = {"ours": lambda p=path: kh.read(p), "polars": lambda p=path: pl.read_csv(p)}
        times, results = harness.race(contestants)
        assert len(results["ours"]) == len(results["polars"]) == rows
        ids, order = "text" if text_ids else "number", "shuffled" if shuffled else "by user"
        yield harness.Row(
            "Read a CSV",
            f"{rows:,} rows, {ids} ids, {order}",
            times["ours"],
            "Polars alone",
            times["polars"],
            goal=0.5,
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
