"""Whatever happens to one bit or to the end of a node's file, the answer is clean or refused."""

import gc
import random
import re

import numpy as np
import pytest
from node_rows import events_of, rows_of

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.federation.ledger import Cap
from kinhash.federation.simulation import carry
from kinhash.node.folder import Node
from kinhash.node.store import Tables
from kinhash.scoring import splits

TRIALS = {
    "events.sqlite": 150,
    "ledger.sqlite": 150,
    "model.kinhash": 6,
    "node.json": 40,
    "secret.key": 15,
    "users.key": 15,
    "member.json": 10,
}
WAY_BACK = re.compile("restore|recover")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A node after a sync, an erasure, and an event and a change of stock over HTTP."""
    root = tmp_path_factory.mktemp("nodes")
    data = synthetic.ratings(users=30, items=10, events=150, text_ids=True, times=True)
    nodes = {name: Node.create(root / name, name, Cap(), half_life="30d") for name in "abc"}
    keys = {name: node.identity.public for name, node in nodes.items()}
    terms = kh.Agreement(items=data.items, kind="ratings", value_range=(1, 5), members=keys)
    for name, part in splits.to_platforms(data, np.arange(30) % 3, list(nodes)).items():
        nodes[name].add([part], Tables(), anew=False)
        nodes[name].member().accept(terms)
    carry({name: n.member().sync(terms, n.holdings(terms).events) for name, n in nodes.items()})
    node = nodes["a"]
    node.store.record(events_of([("late", "i1", 4.0, 1.7e9)]))
    node.store.change_items([{"item": "i2", "available": False}])
    node.forget(Ids.of(["u0"]))
    return node.folder


def answers(folder):
    node = Node.open(folder)
    member, terms = node.member(), node.terms()
    return {
        "node": (node.config, node.identity.public, node.cap, terms.fingerprint),
        "card": (folder / "member.json").read_bytes(),
        "spent": [member.spent(f"u{user}") for user in range(0, 30, 3)],
        "totals": [release.variance for release in member.shared(terms).prior.releases],
        "events": rows_of(node.store.contents().events),
        "erased": list(node.store.erased_in(events_of([("u0", "i1", 1.0, 0.0)]))),
        "list": node.current().recommend("u3", include_seen=True).ids,
    }


def damaged(whole, chance):
    if chance.random() < 0.2:
        return whole[: chance.choice([0, chance.randrange(len(whole)), len(whole) // 8192 * 4096])]
    at = chance.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)))  # Most zeros are unused.
    return whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]


@pytest.mark.parametrize("name", TRIALS)
def test_a_damaged_file_gives_the_clean_answer_or_is_named(folder, name):
    gc.collect()  # The last connection to end leaves the store whole in its own file.
    clean, chance, refusals = answers(folder), random.Random(name), []
    assert clean["erased"] == ["u0"]
    assert min(clean["spent"]) > 0
    files = {path: path.read_bytes() for path in map(folder.joinpath, TRIALS)}
    for _ in range(TRIALS[name]):
        (folder / name).write_bytes(damaged(files[folder / name], chance))
        try:
            assert answers(folder) == clean
        except kh.KinhashError as error:
            refusals.append(str(error))
        finally:
            if (folder / "events.sqlite-wal").exists():
                gc.collect()
            for path, whole in files.items():
                if not path.exists() or path.read_bytes() != whole:
                    path.write_bytes(whole)
    assert [text for text in refusals if name not in text or not WAY_BACK.search(text)] == []
    assert name != "model.kinhash" or not refusals  # It is refitted.
