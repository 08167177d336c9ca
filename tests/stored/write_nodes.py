"""Writes `0.1.0-nodes.zip`. It runs only under release 0.1.0, and the archive never changes.

Each folder is one federation of three nodes in some state. `expected.json` holds what 0.1.0 read
back from them. A node's key is the SHA-256 of its name, and is left out.
"""

import hashlib
import itertools
import json
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from kinhash.collaboration.ledger import Cap
from kinhash.node.bodies import Events, parse
from kinhash.node.mailbox import Limits, Mailbox

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.models.arguments import as_table
from kinhash.node.folder import Node
from kinhash.node.origin import Origin
from kinhash.node.store import Tables
from kinhash.protocol.messages import Message
from kinhash.scoring import splits

SHAPE = {"users": 36, "items": 10, "events": 180, "text_ids": True, "times": True}
ERASED = "u1"
EPSILON = 100.0  # At the default, so few users end a sync after its first round, as in "pilot".


def federation(folder, data, **terms):
    nodes = {}
    for name in "abc":
        secret = hashlib.sha256(name.encode()).digest()
        with mock.patch("kinhash.node.folder.new_secret", return_value=secret):
            nodes[name] = Node.create(folder / name, name, Cap(terms["epsilon"]))
    keys = {name: node.identity.public for name, node in nodes.items()}
    ranges = {} if data.schema.kind == "implicit" else {"value_range": (0, 5)}
    terms = kh.Agreement(items=data.items, kind=data.schema.kind, members=keys, **ranges, **terms)
    platform = (np.array([int(user[1:]) for user in data.users.texts]) + 2) % 3
    items = as_table(pl.DataFrame({"item": data.items.texts, "kind": ["x", "y"] * 5}))
    for name, part in splits.to_platforms(data, platform, list(nodes)).items():
        nodes[name].add([part], Tables(items=items), anew=False)
        nodes[name].member().accept(terms)
    return nodes, terms


def sync(nodes, terms, stop_at=None):
    """Play the relay to the end, or until the members have posted a step. Gives the messages."""
    syncs = {name: n.member().sync(terms, n.holdings(terms).events) for name, n in nodes.items()}
    log, posted = [], [one.start() for one in syncs.values()]
    while news := [Message.read(raw) for raw in itertools.chain(*posted)]:
        log += news
        if stop_at in {message.step for message in news}:
            break
        posted = [
            one.receive(message for message in news if message.recipient in ("", name))
            for name, one in syncs.items()
        ]
    assert all(one.done == (stop_at is None) for one in syncs.values()), {m.step for m in log}
    for node in nodes.values():
        node.store.keep("federation", terms.federation)
        node.refit()
    return log


def rows(events):
    users, items = events.users.values[events.user], events.items.values[events.item]
    columns = users, items, events.values[:, 0], events.times
    return list(zip(*(column.tolist() for column in columns), strict=True))


def described(node, users):
    member, terms = node.member(), node.terms()
    prior = member.shared(terms).prior
    variances = [float(release.variance) for release in prior.releases] if prior else []
    return {
        "fingerprint": terms.fingerprint,
        "events": rows(node.store.contents().events),
        "spent": {user: member.spent(user) for user in users},
        "charged_rounds": len(member.log()),
        "syncs": member.syncs(terms),
        "unfinished": member.unfinished(terms),
        "variances": variances,
    }


def write_federations(root):
    ratings, clicks = synthetic.ratings(**SHAPE), synthetic.implicit(**SHAPE)
    calls = synthetic.qos(**SHAPE, failures=0.1)
    expected = {}
    for name, data, stop_at, terms in [
        ("ratings-synced", ratings, None, {}),
        ("ranking-synced", clicks, None, {}),
        ("qos-synced", calls, None, {"better": "lower"}),
        ("paper-synced", ratings, None, {"method": "lsh", "privacy": "paper"}),
        ("ratings-open", ratings, "round 2 ready", {}),
        ("ranking-open", clicks, "round 2 ready", {}),
        ("aggregate-open", ratings, "round 2 ready", {"privacy": "aggregate"}),
        ("pilot", ratings, None, {"epsilon": 4.0}),
        ("amended", clicks, None, {}),
        ("erased", ratings, None, {}),
    ]:
        nodes, terms = federation(root / name, data, **{"epsilon": EPSILON} | terms)
        log = sync(nodes, terms, stop_at)
        if name == "pilot":
            assert len(nodes["a"].member().log()) == 1, "the noise hid how few they are; run again"
        if name == "amended":
            terms = terms.amend(items=["new"])
            for node in nodes.values():
                node.member().accept(terms)
        if name == "erased":
            assert nodes["a"].forget(Ids.of([ERASED]))
        if name == "ranking-open":
            mailbox = Mailbox(root / "messages.sqlite", Limits(1 << 20, 1000, 1 << 24, 1e12))
            for message in log:
                mailbox.post(message)
            mine = mailbox.page(terms.fingerprint, "b", 0, 0).messages
            expected["mailbox"] = [hashlib.sha256(raw).hexdigest() for raw in mine]
        terms.save(root / name / "agreement.json")
        expected[name] = {one: described(node, data.users.texts) for one, node in nodes.items()}
    return expected


def write_served(folder):
    folder.mkdir()
    model = kh.Recommender().fit(synthetic.ratings(**SHAPE))
    model.save(folder / "model.kinhash")
    origin = Origin(folder / "model.kinhash")
    for user, item in [("ann", "i1"), (ERASED, "i2"), ("ann", "new"), ("bob", "i3")]:
        time = "2062-05-01T12:00:00Z" if user == ERASED else "2024-05-01T12:00:00Z"  # a slip
        body = {"rows": [{"user": user, "item": item, "value": 4, "time": time}]}
        origin.store.record(parse(Events, json.dumps(body).encode()).read(model.data.schema))
    origin.forget(Ids.of([ERASED]))
    return {"events": rows(origin.store.contents().events)}


if __name__ == "__main__":
    assert kh.__version__ == "0.1.0"
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        expected = write_federations(root) | {"served": write_served(root / "served")}
        (root / "expected.json").write_text(json.dumps(expected))
        with zipfile.ZipFile(
            Path(sys.path[0], "0.1.0-nodes.zip"), "w", zipfile.ZIP_DEFLATED
        ) as out:
            for path in sorted(root.rglob("*")):
                if path.is_file() and path.name != "secret.key":
                    assert name.encode() not in path.read_bytes()
                    out.write(path, path.relative_to(root))
