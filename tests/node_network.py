"""A relay and nodes on loopback, for the tests of whole federations."""

import contextlib
import io
import json
import sqlite3
from collections import defaultdict
from contextlib import ExitStack, closing

import watched_node
from node_processes import KINHASH, PATIENCE, Forked

from kinhash import Agreement
from kinhash.cli.main import main
from kinhash.federation.ledger import Account
from kinhash.node.folder import Node
from kinhash.protocol.messages import Message

NAMES = ("east", "north", "south")
RHO = 0.3109  # epsilon 4 at delta 1e-6


def command(*arguments):
    """Run a command in this process, and give its JSON."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(output.getvalue())


def accept(folder, path):
    command("agreement", "accept", folder, path, "--fingerprint", Agreement.load(path).fingerprint)


class Network(ExitStack):
    """Every process that it starts ends with it."""

    def __init__(self, folder, watched=False):
        super().__init__()
        self.folder, self.watched = folder, watched

    def start(self, *arguments, **options):
        process = Forked(*arguments, **options)
        self.callback(self._keep_log, process, arguments)
        return self.enter_context(process)

    def _keep_log(self, process, arguments):
        """For whoever looks into a failure. The latest process comes first."""
        with (self.folder / "processes.log").open("a") as log:
            print(*arguments, f"\n{process.errors}", file=log)

    def start_relay(self, port=0, **how):
        self.relay = self.start("relay", self.folder / "relay", "--port", port, **how)
        self.url = self.relay.url

    def restart_relay(self):
        self.relay.kill()
        self.start_relay(self.url.rpartition(":")[2])

    def node(self, name):
        return Node.open(self.folder / name)

    def run(self, verb, name, *arguments):
        return command("node", verb, self.folder / name, *arguments)

    def join(self, name, events=None, *options):
        """Make a node, and import a frame of events."""
        self.run("init", name, *options)
        if events is not None:
            self.feed(name, events)

    def feed(self, name, events, *options):
        events.write_parquet(path := self.folder / f"{name}.parquet")
        return self.run("import", name, path, *options)

    def agree(self, names, **terms):
        self.terms = Agreement(
            members={name: self.node(name).identity.public for name in names},
            relay=self.url,
            certificate=(self.folder / "relay" / "certificate.pem").read_text(),
            **terms,
        )
        self.terms.save(self.folder / "relay" / "agreements" / self.terms.fingerprint)
        for name in names:
            self.node(name).member().accept(self.terms)

    def start_sync(self, name, *options):
        arguments = "node", "sync", self.folder / name, "--deadline", PATIENCE, *options
        if not self.watched:
            seeded = self.terms.privacy == "aggregate"  # Its counts of pairs are noisy too.
            return self.start(*arguments, program=watched_node.PROGRAM if seeded else KINHASH)
        tally = {"TALLY": str(self.folder / f"{name}.tally")}
        return self.start(*arguments, program=watched_node.PROGRAM, env=tally)

    def tally(self, name):
        return watched_node.tally_in(self.folder / f"{name}.tally")

    def check_noise(self, names):
        """No draw of noise entered two different totals. Gives each total's vectors, by member."""
        attempts, totals = defaultdict(dict), defaultdict(dict)
        for name in names:
            for one in watched_node.attempts_in(self.folder / f"{name}.tally"):
                attempts[one["context"], *one["members"]][name] = one["vector"]
        for (_, *members), vectors in attempts.items():
            for vector in vectors.values():  # An attempt that was cut short shows only some.
                for name, other in (vectors | {"members": tuple(members)}).items():
                    assert totals[vector].setdefault(name, other) == other
        return {frozenset(one.items()) for key, one in attempts.items() if len(one) == len(key) - 1}

    def sync(self, names, *options):
        for process in [self.start_sync(name, *options) for name in names]:
            process.finish()

    def relayed(self, largest=2**30):
        query = "SELECT message FROM messages WHERE size <= ?"
        with closing(sqlite3.connect(self.folder / "relay" / "messages.sqlite")) as db:
            return [Message.read(raw) for (raw,) in db.execute(query, (largest,))]

    @property
    def posted(self):
        """How many messages the relay has taken since it last started."""
        return self.relay.errors.count('"posted"')

    def last_step(self):
        query = "SELECT message FROM messages ORDER BY rowid DESC LIMIT 1"
        with closing(sqlite3.connect(self.folder / "relay" / "messages.sqlite")) as db:
            return Message.read(db.execute(query).fetchone()[0]).step

    def releases(self, name):
        return Account(self.node(name).member().ledger, self.terms).prior("shared").releases
