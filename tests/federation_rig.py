"""Real members with ledgers on disk or in memory, and a relay that a test can steer."""

import random
import shutil
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from kinhash import Agreement
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.federation.ledger import Account, Cap, Ledger
from kinhash.federation.member import Member
from kinhash.federation.sending import SummedRound
from kinhash.privacy.keys import Identity, new_secret
from kinhash.protocol.messages import Message

ITEMS = 12
# As in a simulation, a message that goes to all members is parsed and verified once.
_read = lru_cache(maxsize=256)(Message.read)


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def events_of(rows, schema=None):
    """From tuples of user, item, value and perhaps time."""
    (users, user), (items, item) = (Ids.encode([row[at] for row in rows]) for at in (0, 1))
    values = np.array([row[2] for row in rows], dtype=float).reshape(len(rows), -1)
    time = np.array([row[3] for row in rows], dtype=float) if len(rows[0]) > 3 else None
    return Interactions(users, items, user, item, values, schema or Schema("ratings"), time)


def crowd(prefix, users=8, at=None, seed=0):
    """Users who each rate half of the catalogue."""
    chance, time = np.random.default_rng(seed), () if at is None else (moment(at),)
    return events_of(
        [
            (f"{prefix}{user}", int(item), chance.integers(1, 6), *time)
            for user in range(users)
            for item in chance.choice(ITEMS, ITEMS // 2, replace=False)
        ]
    )


def unsynced(ledger):
    """No test here cuts the power, so none need wait for the disk."""
    ledger._db.rows("PRAGMA synchronous = OFF")
    return ledger


class Rig:
    """A federation whose members have accepted its agreement."""

    def __init__(self, names="abc", folder=None, cap=None, **terms):
        self.folder, self.cap, self.now = folder, cap or Cap(), moment("2025-07-10")
        self.members, self.events, self.log, self._random = {}, {}, [], random.Random(0)
        keys = {name: self.join(name) for name in names}
        usual = {"items": range(ITEMS), "kind": "ratings", "value_range": (1, 5), "method": "lsh"}
        self.accept(Agreement(members=keys, **usual | terms))

    def __getitem__(self, name):
        return self.members[name]

    def join(self, name):
        ledger = unsynced(Ledger.create(self.folder and self.folder / name, self.cap))
        self.members[name] = Member(Identity(new_secret()), ledger, lambda: self.now)
        # Noise decides a plan's rounds, and the tests stop members at given rounds.
        self[name]._noise_key = lambda: self._random.randbytes(32)
        self.events[name] = crowd(name, seed=len(self.members))
        return self[name].identity.public

    def accept(self, terms):
        self.terms, self.log = terms, []
        for name in terms.members:
            self[name].accept(terms)

    def add(self, name, events):
        self.events[name] = self.events[name].extended(events)

    def back_up(self, name):
        shutil.copy(self.folder / name, self.folder / f"{name}.backup")

    def restore(self, name):
        self[name].ledger.close()
        shutil.copy(self.folder / f"{name}.backup", self.folder / name)
        self[name].ledger = unsynced(Ledger(self.folder / name))

    def roll_back(self, name):
        """Restore a ledger as a disk's snapshot does, so that it cannot tell."""
        self.restore(name)
        self[name].ledger._restamp()

    def account(self, name):
        return Account(self[name].ledger, self.terms)

    def digests(self, name):
        return self.account(name).digests(self[name].record(self.terms))

    def start(self, name, period=None, recover=False):
        """A new process of one member, which reads the relay's log from its start."""
        member = self[name]
        if recover:
            return Process(name, member.recover(self.terms), self.log)
        return Process(name, member.sync(self.terms, self.events[name], period), self.log)

    def start_all(self, period=None, absent=""):
        return {name: self.start(name, period) for name in self.terms.members if name not in absent}

    def sync(self, period=None, absent=""):
        processes = self.start_all(period, absent)
        play(processes)
        if absent:
            wait_out(processes)
        assert all(process.sync.done for process in processes.values())
        return {name: process.sync for name, process in processes.items()}

    def stop_at(self, step, period=None):
        """Run a sync until all die, as the first message of a step is posted."""
        first = len(self.log)
        play(self.start_all(period), lambda: step in self.steps(max(first, len(self.log) - 5)))
        assert step in self.steps(first)

    def steps(self, first=0):
        return [_read(raw).step for raw in self.log[first:]]


class Process:
    def __init__(self, name, sync, log):
        self.name, self.sync, self.log, self.read = name, sync, log, 0
        sync.summed = []
        sync.watch = lambda seen: isinstance(seen, SummedRound) and sync.summed.append(seen)
        self.now = 0.0
        log += sync.start()

    def step(self, relay=None):
        """Take one message from the log. False if there is none."""
        if self.sync.done or self.read == len(self.log):
            return False
        raw = self.log[self.read]
        self.read += 1
        self.log += self.sync.receive(map(_read, (relay or honestly)(self.name, raw)))
        return True


def honestly(name, raw):
    return [raw] if _read(raw).recipient in ("", name) else []


def play(processes, until=lambda: False, relay=None):
    """Let the members take turns until none can go on."""
    moved = True
    while moved:
        moved = False
        for process in processes.values():
            moved |= process.step(relay)
            if until():
                return


def wait_out(processes, waits=3, **how):
    """Let the agreement's wait pass a few times, and play on after each."""
    for _ in range(waits):
        for process in processes.values():
            process.log += process.sync.tick(process.now)
            process.now += 600
            process.log += process.sync.tick(process.now)
        play(processes, **how)


def recover(rig, name):
    """One member recovers while the others sync. They are left waiting for it."""
    others = [other for other in rig.terms.members if other != name]
    processes = {other: rig.start(other) for other in others}
    processes[name] = rig.start(name, recover=True)
    play(processes)
    assert processes[name].sync.done
    return processes
