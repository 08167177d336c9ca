"""Writes `<release>-models.zip`: each model as this release saves it, with and without totals.

Run it once, at the release. The archive then never changes.
"""

import json
import shutil
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import kinhash as kh
from kinhash.data import synthetic
from kinhash.scoring import splits

SHAPE = {"users": 240, "items": 16, "events": 1900, "text_ids": True, "times": True}
SHARING = {"dp": {"epsilon": 30}, "aggregate": {"privacy": "aggregate"}}


def models():
    kinds = (
        synthetic.ratings(**SHAPE),
        synthetic.implicit(**SHAPE),
        synthetic.qos(**SHAPE, failures=0.1),
    )
    for data, method in product(kinds, ("factors", "lsh", "simhash")):
        name, refine = f"{data.schema.kind}-{method}", method != "factors"
        platforms = splits.to_platforms(data, (np.arange(len(data.users)) + 2) % 3, list("abc"))
        table = pl.DataFrame(
            {"item": data.items.texts, "shelf": np.resize(["x", "y"], len(data.items))}
        )
        alone = {"factors": kh.Recommender, "lsh": kh.SparsityLSH, "simhash": kh.SimHashCF}[method]
        yield name, alone().fit(platforms["a"], items=table)
        for privacy, terms in SHARING.items():
            agreement = kh.Agreement(method=method, refine=refine, **terms)
            yield f"{name}-{privacy}", kh.simulate(platforms, agreement).models["a"]


def summary(model):
    prior = model._state.inputs.prior
    totals = [float(np.abs(release.total).sum()) for release in prior.releases] if prior else []
    user = model.data.users.values[0]
    return {
        "events": len(model.data),
        "totals": totals,
        "answers": model.predict(user, model.data.items.values).tolist(),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        expected = {}
        for name, model in models():
            model.save(Path(folder, name))
            expected[name] = summary(model)
        Path(folder, "expected.json").write_text(json.dumps(expected))
        archive = Path(__file__).with_name(f"{kh.__version__}-models")
        print(shutil.make_archive(str(archive), "zip", folder))
