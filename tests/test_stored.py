"""What an earlier release stored still opens, and answers as it did.

Each archive in `stored/` was written by running this file at that release, and never changes.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from stored.write_models import summary

import kinhash as kh
from kinhash.cli.main import main
from kinhash.data import synthetic
from kinhash.errors import RefitWarning
from kinhash.federation.ledger import Cap
from kinhash.federation.simulation import carry
from kinhash.models.registry import MODELS, model_class
from kinhash.node.folder import Node
from kinhash.node.store import Tables
from kinhash.scoring import splits

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*[0-9].zip"))
MODEL_ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*-models.zip"))
pytestmark = pytest.mark.filterwarnings("ignore::kinhash.errors.RefitWarning")
PUBLIC_SECRET = bytes(32)  # the stored node's key, which is left out of the archive


def answers(model):
    return model.predict("u1", model.data.items.values).tolist()


def assert_alike(model, found, expected, name):
    """The default model is refitted, and its scores for implicit data have no fixed scale."""
    if not isinstance(model, kh.Recommender):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5, err_msg=name)
    elif model.data.schema.kind == "ratings":  # One user's answers can span only half a star.
        assert np.corrcoef(found, expected)[0, 1] > 0.5, name
        assert np.abs(np.subtract(found, expected)).mean() < 0.2, name
    elif model.data.schema.kind == "qos":
        assert np.corrcoef(found, expected)[0, 1] > 0.9, name


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_model_files_answer_as_they_did(stored):
    for name, expected in json.loads((stored / "answers.json").read_text()).items():
        model = kh.load(stored / name)
        assert_alike(model, answers(model), expected, name)
        assert model.update([("new", "i1", 3.0)]).forget("u1").recommend("new").ids


@pytest.mark.parametrize("archive", MODEL_ARCHIVES, ids=lambda path: path.stem)
def test_models_keep_their_events_and_every_total_through_another_save(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    for name, expected in json.loads((tmp_path / "expected.json").read_text()).items():
        written = (tmp_path / name).read_bytes()
        kh.load(tmp_path / name).save(tmp_path / "again")
        assert (tmp_path / name).read_bytes() == written
        model = kh.load(tmp_path / "again")
        found = summary(model)
        assert found["events"] == expected["events"], name
        np.testing.assert_allclose(found["totals"], expected["totals"], err_msg=name)
        assert_alike(model, found["answers"], expected["answers"], name)


def test_a_refit_is_announced_until_the_model_is_saved_again(stored, recwarn):
    with pytest.warns(RefitWarning, match="refitted from its events"):
        kh.load(stored / "factors").save(stored / "factors")
    recwarn.clear()
    kh.load(stored / "factors")
    assert not recwarn


def test_a_command_announces_a_refit_in_a_plain_line(stored, capsys):
    assert main(["recommend", str(stored / "factors"), "u1"]) == 0
    assert capsys.readouterr().err.startswith(f"{stored / 'factors'} was fitted by an earlier")


def test_a_node_keeps_its_events_agreement_and_spending(stored):
    (stored / "node" / "secret.key").write_bytes(PUBLIC_SECRET)
    node, terms = Node.open(stored / "node"), kh.Agreement.load(stored / "agreement.json")
    assert node.terms().fingerprint == terms.fingerprint
    assert node.member().log("u1")
    assert node.member().shared(terms).prior.releases
    assert node.refit()
    assert kh.load(node.model_path).recommend("u1").ids


def thirds(data):
    return splits.to_platforms(data, (np.arange(len(data.users)) + 2) % 3, ["a", "b", "c"])


def models():
    shape = {"users": 30, "items": 10, "events": 150, "text_ids": True, "times": True}
    ratings, calls = synthetic.ratings(**shape), synthetic.qos(**shape, failures=0.1)
    table = pl.DataFrame({"item": ratings.items.texts, "kind": ["x", "y"] * 5})
    yield from ((name, model_class(name)().fit(ratings)) for name in MODELS)
    yield "implicit", kh.Recommender().fit(synthetic.implicit(**shape), items=table)
    yield "qos", kh.Recommender(half_life="30d").fit(calls, items=table)
    for method in ("factors", "lsh", "simhash"):
        for privacy in ("dp", "aggregate", "paper")[: 2 if method == "factors" else 3]:
            terms = kh.Agreement(method=method, privacy=privacy, refine=method != "factors")
            yield f"{method}-{privacy}", kh.simulate(thirds(ratings), terms).models["a"]


def write_node(folder, others):
    data = synthetic.ratings(users=30, items=10, events=150, text_ids=True)
    with mock.patch("kinhash.node.folder.new_secret", return_value=PUBLIC_SECRET):
        nodes = {"a": Node.create(folder / "node", "a", Cap())}
    nodes |= {name: Node.create(others / name, name, Cap()) for name in "bc"}
    keys = {name: node.identity.public for name, node in nodes.items()}
    terms = kh.Agreement(items=data.items, kind="ratings", value_range=(1, 5), members=keys)
    terms.save(folder / "agreement.json")
    for name, part in thirds(data).items():
        nodes[name].add([part], Tables(), anew=False)
        nodes[name].member().accept(terms)
    carry({name: n.member().sync(terms, n.holdings(terms).events) for name, n in nodes.items()})
    (folder / "node" / "secret.key").unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as two:
        expected = {}
        for name, model in models():
            model.save(Path(one, name))
            expected[name] = answers(model)
        Path(one, "answers.json").write_text(json.dumps(expected))
        write_node(Path(one), Path(two))
        print(shutil.make_archive(f"{sys.path[0]}/stored/{kh.__version__}", "zip", one))
