"""Writes `<release>-nodes.zip`. Run it once at each release; an archive never changes afterwards.

Each folder is one federation in some state. `expected.json` holds what the release read back from
its nodes. A node's keys are SHA-256 digests of words that `expected.json` gives, and are left out.
"""

import hashlib
import itertools
import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.federation.ledger import Cap
from kinhash.federation.simulation import carry
from kinhash.models.arguments import as_table
from kinhash.node import keyring, monitor
from kinhash.node.config import Feed
from kinhash.node.folder import Node
from kinhash.node.origin import Origin
from kinhash.node.store import Tables
from kinhash.protocol.messages import Message
from kinhash.protocol.periods import period_at
from kinhash.relay.mailbox import Limits, Mailbox
from kinhash.scoring import splits

SHAPE = {"users": 36, "items": 10, "events": 180, "text_ids": True, "times": True}
ERASED = "u1"
EPSILON = 100.0  # At the default, so few users end a sync after its first round.


def known_secret(module, words):
    secret = hashlib.sha256(words.encode()).digest()
    return mock.patch(f"kinhash.node.{module}.new_secret", return_value=secret)


def federation(folder, data, names, **terms):
    nodes = {}
    for name in names:
        with known_secret("folder", name):
            nodes[name] = Node.create(folder / name, name, Cap(EPSILON, period=terms.get("period")))
    keys = {name: node.identity.public for name, node in nodes.items()}
    terms |= {} if data.schema.kind == "implicit" else {"value_range": (0, 5)}
    terms |= {"items": data.items, "kind": data.schema.kind, "epsilon": EPSILON}
    terms = kh.Agreement(members=keys, **terms)
    platform = (np.array([int(user[1:]) for user in data.users.texts]) - 1) % len(names)
    items = as_table(pl.DataFrame({"item": data.items.texts, "kind": ["x", "y"] * 5}))
    for name, part in splits.to_platforms(data, platform, list(nodes)).items():
        nodes[name].add([part], Tables(items=items), anew=False)
        nodes[name].member().accept(terms)
    return nodes, terms


def until(step, syncs):
    """Play the relay until the members have posted a step. Gives the messages."""
    log, posted = [], [one.start() for one in syncs.values()]
    while True:
        news = [Message.read(raw) for raw in itertools.chain(*posted)]
        assert news, "the sync has ended before that step"
        log += news
        if step in {message.step for message in news}:
            return log
        posted = [
            one.receive(message for message in news if message.recipient in ("", name))
            for name, one in syncs.items()
        ]


def rows(events):
    users, items = events.users.values[events.user], events.items.values[events.item]
    columns = users, items, events.values[:, 0], events.times
    return list(zip(*(column.tolist() for column in columns), strict=True))


def described(node, users, signing):
    member, terms = node.member(), node.terms()
    prior = member.shared(terms).prior
    variances = [float(release.variance) for release in prior.releases] if prior else []
    return {
        "keys": {"secret.key": signing, "users.key": node.name},
        "settings": node.config.model_dump(mode="json", exclude={"format", "version"}),
        "next_sync": monitor.progress_of(node)[0].next_sync,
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
        ("ranking-open", clicks, "round 2 ready", {}),
        ("aggregate-open", ratings, "round 2 ready", {"privacy": "aggregate"}),
        ("amended", clicks, None, {}),
        ("erased", ratings, None, {}),
        ("scheduled", clicks, None, {"period": "year", "ordered": True}),  # with d absent
    ]:
        names = "abcd" if name == "scheduled" else "abc"
        nodes, terms = federation(root / name, data, names, **terms)
        when, signing = terms.period and float(np.median(data.time)), {one: one for one in names}
        syncs = {
            one: nodes[one].member().sync(terms, nodes[one].holdings(terms).events, when)
            for one in "abc"
        }
        log = until(stop_at, syncs) if stop_at else carry(syncs)
        for node in nodes.values():
            node.store.keep("federation", terms.federation)
            if name == "scheduled":
                monitor.offer_up_to(node.ledger, terms, period_at("year", when))
                source = Feed(location="env:SHOP", options={"query": "SELECT * FROM sales"})
                settings = {"keep": "50y", "half_life": "90d", "share_guests": True}
                node.config.changed(sources=(source,), **settings).write(node.folder)
            node.refit()
        if name == "amended":
            signing["a"] = "a's second key"
            with known_secret("keyring", signing["a"]):
                (path,) = keyring.rotate(nodes["a"].folder, nodes["a"].ledger, lost=False)
            terms = kh.Agreement.load(path).amend(items=["new"])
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
        if name.endswith(("synced", "erased")):  # The others would show nothing more.
            for one in names[1:]:
                shutil.rmtree(nodes[one].folder)
            names = names[:1]
        expected[name] = {
            one: described(nodes[one], data.users.texts, signing[one]) for one in names
        }
    return expected


def write_served(folder):
    folder.mkdir()
    model = kh.Recommender().fit(synthetic.ratings(**SHAPE))
    model.save(folder / "model.kinhash")
    origin = Origin(folder / "model.kinhash")
    for user, item in [("ann", "i1"), (ERASED, "i2"), ("ann", "new"), ("bob", "i3")]:
        origin.store.record(
            kh.read(pl.DataFrame({"user": user, "item": item, "rating": 4, "time": 1.7e9}))
        )
    origin.forget(Ids.of([ERASED]))
    return {"events": rows(origin.store.contents().events)}


if __name__ == "__main__":
    archive = Path(sys.path[0], f"{kh.__version__}-nodes.zip")
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        expected = write_federations(root) | {"served": write_served(root / "served")}
        (root / "expected.json").write_text(json.dumps(expected))
        with zipfile.ZipFile(archive, "x", zipfile.ZIP_DEFLATED) as out:
            for path in sorted(root.rglob("*")):
                if path.is_file() and path.suffix != ".key":
                    assert name.encode() not in path.read_bytes()
                    out.write(path, path.relative_to(root))
