"""A new federated method needs nothing but its own code and one line in the table."""

import polars as pl
import pytest
import toy_method
from node_network import NAMES, Network
from node_processes import PATIENCE

import kinhash as kh
from kinhash.federation.methods import METHODS

TERMS = {"items": ["a", "b", "c", "fad", "local"], "kind": "implicit", "method": "toy"}


@pytest.fixture(autouse=True)
def table(monkeypatch):
    monkeypatch.setitem(METHODS, "toy", toy_method.METHOD)


def events(name):
    """Most users take the fad alone. The regulars, of whom the south has none, take a, b and c."""
    rows = [(f"{name}{user}", "fad") for user in range(300)] + [(f"{name}-one", "local")]
    regulars = range(100 * (name != "south"))
    rows += [(f"{name}-regular{user}", item) for user in regulars for item in "abc"]
    return pl.DataFrame(rows, ["user", "item"], orient="row")


def test_it_runs_through_simulate():
    run = kh.simulate({name: events(name) for name in NAMES}, kh.Agreement(**TERMS))
    assert set(run.models["south"].recommend("south-one", 3).ids) == set("abc")
    assert [release.least for release in run.prior.of(toy_method.Regulars)] == [3]


def test_it_runs_between_real_nodes(tmp_path):
    with Network(tmp_path) as network:
        network.start_relay()
        for name in NAMES:
            network.join(name, events(name))
        network.agree(NAMES, **TERMS)
        commands = [("node", "sync", tmp_path / name, "--deadline", PATIENCE) for name in NAMES]
        for process in [network.start(*one, program=toy_method.PROGRAM) for one in commands]:
            process.finish()
    model = kh.load(tmp_path / "south" / "model.kinhash")
    assert set(model.recommend("south-one", 3).ids) == set("abc")
