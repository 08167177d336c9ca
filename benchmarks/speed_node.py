"""A node's event store against plain SQLite rows, and a sync between real processes."""

import json
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import harness

import kinhash as kh
from kinhash.data import datasets, synthetic
from kinhash.federation.ledger import Cap
from kinhash.node.folder import Node
from kinhash.node.store import EventStore, Tables
from kinhash.scoring.splits import in_turn, to_platforms

KINHASH = Path(sys.executable).with_name("kinhash")
PLAIN = "SQLite, a row an event"


def once(work):
    return harness.timed(work, repeats=1, warm=False)[0]


def plain_rows(path, data):
    """Seconds to store and to load the events in a table that also refuses repeats."""
    frame = data.to_frame()
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE events (u, i, v, t, PRIMARY KEY (u, i, v, t)) WITHOUT ROWID")

        def store():
            with db:
                db.executemany(
                    "INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", zip(*columns, strict=True)
                )

        columns = [frame[name].to_physical().to_list() for name in frame.columns]
        return once(store), once(lambda: db.execute("SELECT * FROM events").fetchall())


def store_rows(folder):
    for events, text_ids in ((1_000_000, False), (1_000_000, True), (10_000_000, False)):
        data = synthetic.ratings(events // 50, 20_000, events, times=True, text_ids=text_ids)
        name = f"{events:,} events, {'text' if text_ids else 'number'} ids"
        store = EventStore(folder / name)
        adding, again = once(partial(store.add, [data])), once(partial(store.add, [data]))
        peers = plain_rows(folder / f"plain {name}", data) if events < 5e6 else (None, None)
        peer = PLAIN if peers[0] else ""
        yield harness.Row("Node: store events", name, adding, peer, peers[0])
        yield harness.Row("Node: pass over the same again", name, again)
        yield harness.Row("Node: load events", name, once(store.contents), peer, peers[1])
        erasing = once(partial(store.erase, data.users.take([0])))
        yield harness.Row("Node: erase a user from the store", name, erasing)


def sync_row(folder):
    data = datasets.load("ml-1m").data
    parts = to_platforms(data, in_turn(data, 3))
    nodes = [Node.create(folder / name, name, Cap()) for name in parts]
    command = [KINHASH, "relay", folder / "relay", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as relay, ThreadPoolExecutor(4) as pool:
        try:
            terms = kh.Agreement(
                items=data.items,
                kind="ratings",
                value_range=(1, 5),
                members={node.name: node.identity.public for node in nodes},
                relay=json.loads(relay.stderr.readline())["url"],
                certificate=(folder / "relay" / "certificate.pem").read_text(),
            )
            pool.submit(relay.stderr.read)
            terms.save(folder / "relay" / "agreements" / "terms.json")
            for node in nodes:
                node.add([parts[node.name]], Tables(), anew=False)
                node.member().accept(terms)
            simulated = harness.timed(lambda: kh.simulate(parts, terms), repeats=1)[0]
            sync = partial(harness.command, KINHASH, "node", "sync")
            runs = list(pool.map(sync, [node.folder for node in nodes]))
        finally:
            relay.terminate()
    seconds, megabytes = max(run[0] for run in runs), max(run[1] for run in runs)
    work = "Node: private sync and refit, 3 processes and a relay"
    return harness.Row(work, "MovieLens-1M", seconds, "simulate", simulated, megabytes=megabytes)


def rows():
    harness.data_folder()
    with tempfile.TemporaryDirectory() as folder:
        yield sync_row(Path(folder))
        yield from store_rows(Path(folder))


if __name__ == "__main__":
    harness.main(rows)
