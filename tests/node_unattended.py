"""A federation of real `node run` processes, under a clock that the test sets."""

import json
import shutil
import signal
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import watched_node
from node_network import RHO, Network, accept
from node_processes import eventually

import kinhash as kh
from kinhash.data import synthetic
from kinhash.protocol.periods import day_of
from kinhash.protocol.statements import Statement


def generated(users, events, first, end):
    """Events of four members, spread evenly from one month up to another."""
    data = synthetic.implicit(users, 20, events, text_ids=True)
    times = np.random.default_rng(0).uniform(start_of(first), start_of(end), len(data))
    frame = replace(data, time=times).to_frame()
    return frame.with_columns(platform=np.array(list("abcd"))[data.user % 4])


def start_of(month):
    return np.datetime64(month).astype("datetime64[s]").astype(float)


class Unattended(Network):
    """Members with a month's export at a time. `events` have a user, item, time and platform."""

    def __init__(self, folder, events, first, wait):
        super().__init__(folder, watched=True)
        self.events = events.with_columns(month=pl.col("time").dt.strftime("%Y-%m"))
        self.names, self.running, self.wait = sorted(set(events["platform"])), {}, wait
        self.month = np.datetime64(first)

    def enrol(self):
        self.end_month()
        for name in self.names:
            self.join(name, None, "--period", "month")
            exports = self.folder / "exports" / name / "*.parquet"
            self.run("import", name, exports, "--regularly")

    def found(self):
        catalogue = self.events["item"].unique()
        self.agree(self.names, items=catalogue, kind="implicit", period="month", wait=self.wait)
        self.switch_on(*self.names)

    def end_month(self):
        """Write the month's exports, and put the clock two days past its end."""
        for name in self.names:
            (folder := self.folder / "exports" / name).mkdir(parents=True, exist_ok=True)
            rows = self.events.filter(platform=name, month=str(self.month))
            rows.select("user", "item", "time").write_parquet(folder / "new")
            (folder / "new").rename(folder / f"{self.month}.parquet")
        self.month += 1
        self.set_clock(start_of(self.month) + 2 * 86400)

    def set_clock(self, moment):
        (self.folder / "new clock").write_text(str(moment))
        (self.folder / "new clock").rename(self.folder / "clock")

    def start_node(self, verb, name, *options):
        env = {"TALLY": f"{self.folder / name}.tally", "CLOCK": str(self.folder / "clock")}
        arguments = "node", verb, self.folder / name, *options
        return self.start(*arguments, program=watched_node.PROGRAM, env=env)

    def switch_on(self, *names):
        self.running |= {name: self.start_node("run", name, "--port", 0) for name in names}

    def switch_off(self, *names):
        for name in names:
            self.running[name].popen.send_signal(signal.SIGTERM)
        for name in names:
            log = self.running.pop(name).finish(0).errors.splitlines()
            assert [json.loads(line)["event"] for line in log][-1] == "stopped"

    def await_sync(self, *names):
        """Until these members, or all that run, have the last month's totals in their models."""
        for node in map(self.node, names or self.running):
            eventually(lambda node=node: str(self.month - 1) in self.synced(node))
            eventually(lambda node=node: not node.is_stale())

    def synced(self, node):
        """The members of each month's finished sync."""
        record = node.ledger.record(self.terms.federation).values()
        return {str(day_of(s.span.start))[:7]: s.members for s in record if s.state == "finished"}

    def months(self, count):
        for _ in range(count):
            self.end_month()
            self.await_sync()

    def amend(self, path, names):
        shutil.copy(path, self.folder / "relay" / "agreements")
        self.terms = kh.Agreement.load(path)
        for name in names:
            accept(self.folder / name, path)

    def rotate(self, name):
        (path,) = self.run("rotate-key", name)["amendments"]
        self.amend(path, set(self.terms.members) - {name})
        return Path(path)

    def check_spending(self):
        """From the noise that was drawn, the messages and the test's events. No ledger is read."""
        for name in self.names:
            spent = Counter()
            for vector in self.tally(name):
                spent.update({(user, month): rho for user, month, rho in vector["users"]})
            own = self.events.filter(platform=name).select("user", "month").unique().rows()
            own = {(user, np.datetime64(month).astype(int)) for user, month in own}
            assert {key for key in spent if not str(key[0]).startswith("web-")} <= own
            assert 0 < max(spent.values()) <= RHO
        self.check_noise(self.names)
        signed = {}
        for message in self.relayed(100_000):
            if message.step == "records":
                for sync in Statement.model_validate_json(bytes(message.body)).record.values():
                    if sync.state == "finished":
                        signed[sync.plan] = sync
        costs = Counter()
        for sync in signed.values():
            costs.update({(n, sync.span): sum(r.costs) / 1e9 for n, r in sync.receipts.items()})
        assert 0 < max(costs.values()) <= RHO

    def check_ledgers(self):
        """Each month's charges cover the noise that was sent, and no sync's pass a budget."""
        for name in self.names:
            charged, by_sync, sent = Counter(), Counter(), Counter()
            for entry in self.run("log", name):
                charged[np.datetime64(entry["period"][:7]).astype(int)] += entry["rho"]
                by_sync[entry["sync"]] += entry["rho"]
            for vector in self.tally(name):
                sent.update({(user, month): rho for user, month, rho in vector["users"]})
            assert all(rho <= charged[month] * 1.0001 for (_, month), rho in sent.items())
            assert max(by_sync.values()) <= RHO
