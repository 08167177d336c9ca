"""Rows mean the same through `fit`, `update`, a node's imports and its HTTP API."""

from dataclasses import replace

import httpx
import numpy as np
import pytest
from node_network import command
from node_processes import TOKEN, Process

import kinhash as kh
from kinhash.data import limits, synthetic
from kinhash.node.folder import Node
from kinhash.scoring.splits import by_pair

HEADER = "invoice,customer,sku,type,quantity,date\n"
FIRST = "1,7,MUG,buy,6,2025-01-01\n1,7,JAR,buy,2,2025-01-01\n2,8,MUG,buy,1,2025-01-02\n"
LATER = "C3,7,MUG,buy,-6,2025-01-05\n4,,POT,buy,1,2025-01-06\n5,8,JAR,hide,1,2025-01-07\n"
POSTED = [
    {"user": "7.0", "item": "JAR", "event": "buy", "value": -1},
    {"order": 9, "item": "MUG", "event": "buy"},
    {"user": 8, "item": "POT", "event": "hide"},
]


def totals(events):
    pairs = events.pairs
    users, items = events.users.column(pairs.user), events.items.column(pairs.item)
    return set(zip(users, items, pairs.values[:, 0], strict=True))


def test_returns_types_and_guests_hold_in_later_imports_and_requests(tmp_path):
    node, first, later = tmp_path / "node", tmp_path / "first.csv", tmp_path / "later.csv"
    first.write_text(HEADER + FIRST)
    later.write_text(HEADER + LATER)
    command("node", "init", node)
    options = "--order invoice --event type --events buy=2,hide=-1 --value quantity"
    command("node", "import", node, first, *options.split())
    assert [command("node", "import", node, later)["added"] for _ in range(2)] == [3, 0]
    imported = {(7, "JAR", 4), (8, "MUG", 2), (8, "JAR", -1), (None, "POT", 2)}
    assert totals(Node.open(node).current().data) == imported

    with Process("serve", node, "--port", 0) as server:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(
            base_url=server.url, headers=headers, trust_env=False, timeout=120
        ) as api:
            too_long = [{"user": "u" * (limits.ID_BYTES + 1), "item": "MUG"}]
            assert "limit" in api.post("/v1/events", json={"rows": too_long}).text
            assert api.post("/v1/events", json={"rows": POSTED}).json()["stored"] == 3
            answer = api.post("/v1/recommend", json={"user": 8, "include_seen": True}).json()
    assert answer["ids"] == ["MUG"]
    posted = {(7, "JAR", 2), (None, "MUG", 2), (8, "POT", -1)}
    assert totals(Node.open(node).store.contents().events) == imported - {(7, "JAR", 4)} | posted


@pytest.mark.parametrize("way", ["fit", "update"])
def test_one_absurd_rating_leaves_the_others_predictions_alone(way):
    train, test = by_pair(synthetic.ratings(200, 100))
    clean = kh.Recommender().fit(train)
    slip = kh.read([(0, int(train.items.values[0]), 1.7e9)])
    slip = replace(slip, schema=train.schema)
    model = kh.Recommender().fit(train.extended(slip) if way == "fit" else train)
    if way == "update":
        model.update(slip)
    pairs = test.users.values[test.user], test.items.values[test.item]
    errors = [
        np.sqrt(np.mean((m.predict(*pairs) - test.values[:, 0]) ** 2)) for m in (clean, model)
    ]
    assert errors[1] < 1.03 * errors[0]
