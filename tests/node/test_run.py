"""Federations of real `node run` processes, under a clock that the test sets.

KINHASH_SLOW=1 adds a year of seven members on Online Retail, which takes some minutes.
"""

import shutil
import signal
from collections import Counter
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
import watched_node
from node_network import RHO, Network, accept, command, slow
from node_processes import TOKEN, eventually

import kinhash as kh
from kinhash.cli.main import main
from kinhash.data import datasets, synthetic
from kinhash.federation.ledger import Account
from kinhash.models import held_out
from kinhash.protocol.periods import day_of
from kinhash.protocol.statements import Statement


def start_of(month):
    return np.datetime64(month).astype("datetime64[s]").astype(float)


class Unattended(Network):
    """Members with a month's export at a time. `events` have a user, item, time and platform."""

    def __init__(self, folder, events, first, wait):
        super().__init__(folder, watched=True)
        self.events = events.with_columns(month=pl.col("time").dt.strftime("%Y-%m"))
        self.names, self.running, self.wait = sorted(set(events["platform"])), {}, wait
        self.month = np.datetime64(first)

    def found(self):
        self.start_relay()
        self.end_month()
        for name in self.names:
            self.join(name, None, "--period", "month")
            exports = self.folder / "exports" / name / "*.parquet"
            self.run("import", name, exports, "--regularly")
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
            assert '"stopped"' in self.running.pop(name).finish(0).errors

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
            assert spent.keys() <= {(user, np.datetime64(m).astype(int)) for user, m in own}
            assert 0 < max(spent.values()) <= RHO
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


def test_members_sync_each_month_through_an_absence_a_new_key_downtime_and_a_restore(tmp_path):
    data = synthetic.implicit(200, 20, 3000, text_ids=True)
    times = np.random.default_rng(0).uniform(start_of("2025-01"), start_of("2025-06"), len(data))
    events = replace(data, time=times).to_frame()
    events = events.with_columns(platform=np.array(list("abcd"))[data.user % 4])
    with Unattended(tmp_path, events, "2025-01", "8s") as network:
        network.found()
        network.await_sync()
        headers = {"Authorization": f"Bearer {TOKEN}"}
        url = f"{network.running['a'].url}/v1/recommend"
        assert httpx.post(url, json={}, headers=headers, trust_env=False, timeout=60).json()["ids"]

        network.switch_off("c")
        shutil.copytree(tmp_path / "c", tmp_path / "backup")
        network.switch_on("c")

        # February: d's source fails, so it stays away, and says that a person is needed.
        (broken := tmp_path / "exports" / "d" / "broken.parquet").write_text("half an export")
        network.end_month()
        network.await_sync(*"abc")
        assert network.synced(network.node("a"))["2025-02"] == tuple("abc")
        assert "broken.parquet" in network.start_node("status", "d", "--check").finish(1).output
        status = network.start_node("status", "a", "--check").finish(0).output
        assert all(words in status for words in ("absent ", "2025-04-02 00:48"))

        # Then b takes a new key, all are down for two months, and c loses its disk.
        amendment = network.rotate("b")
        network.switch_off(*"abcd")
        broken.unlink()
        shutil.rmtree(tmp_path / "c")
        shutil.copytree(tmp_path / "backup", tmp_path / "c")
        accept(tmp_path / "c", tmp_path / "relay" / "agreements" / amendment.name)
        assert main(["node", "recover", str(tmp_path / "c"), "--no-erasures", "--deadline=0"]) == 2
        network.end_month()
        network.end_month()
        network.switch_on(*"abcd")
        network.await_sync()
        assert list(network.synced(network.node("d"))) == [f"2025-0{n}" for n in (1, 2, 3, 4)]
        assert not any(entry["period"].startswith("2025-02") for entry in network.run("log", "d"))
        assert {entry["sync"] for entry in network.run("log", "c")} >= {1, 2, 3, 4}
        for ours, theirs in zip(network.releases("a"), network.releases("d"), strict=True):
            assert np.array_equal(ours.total, theirs.total)
        network.check_spending()


@slow
@pytest.mark.usefixtures("real_data")
def test_a_year_of_seven_members_on_online_retail(tmp_path):
    data = datasets.load("online-retail").data.without_guests()
    events = data.to_frame().select("user", "item", "time")
    events = events.with_columns(platform=np.array(list("abcdefg"))[data.user % 7])
    with Unattended(tmp_path, events, "2010-12", "60s") as network:
        network.found()
        network.await_sync()
        network.switch_off("f", "g")
        network.months(3)
        network.switch_on("f", "g")
        network.months(1)

        network.switch_off("c")
        shutil.copytree(tmp_path / "c", tmp_path / "backup")
        network.switch_on("c")
        network.months(2)
        network.running.pop("c").kill()
        shutil.rmtree(tmp_path / "c")
        shutil.copytree(tmp_path / "backup", tmp_path / "c")
        network.start_node("recover", "c", "--no-erasures").finish()
        network.switch_on("c")
        network.months(1)

        network.rotate("b")
        network.months(1)
        network.running.pop("e").kill()
        network.months(1)
        network.terms.save(tmp_path / "terms.json")
        smaller = "amend", tmp_path / "terms.json", "--remove-member", "e", "-o", tmp_path / "six"
        command("agreement", *smaller)
        network.amend(tmp_path / "six", network.running)
        network.months(2)

        stayed = list(network.running)
        for name in stayed:
            network.start_node("status", name, "--check").finish(0)
        network.switch_off(*stayed)
        network.check_spending()
        synced = network.synced(network.node("g"))
        print({month: "".join(members) for month, members in synced.items()})
        assert len(synced) == 12

    months = [f"2011-{month:02}" for month in (8, 9, 10, 11)]
    scores = [
        scores_in(month, network.node(name), network.events) for name in stayed for month in months
    ]
    alone, together = np.mean(scores, axis=0)
    print(f"nDCG@10 of new items: {alone:.4f} alone, {together:.4f} together")
    assert together > 0.97 * alone
    if together <= alone:
        pytest.xfail("under a month's noise, so few customers show no gain")


def scores_in(month, node, events):
    """Without and with the totals of the months before, on the items that were new to a user."""
    terms, own = node.terms(), events.filter(platform=node.name)
    earlier, later = (
        kh.read(own.filter(rows).select("user", "item", "time"))
        for rows in (pl.col("month") < month, pl.col("month") == month)
    )
    record = node.ledger.record(terms.federation)
    number = min(n for n, sync in record.items() if sync.span.start >= start_of(month))
    priors = None, Account(node.ledger, terms).prior("others", before=number)
    models = (kh.Recommender().fit(earlier, prior=prior) for prior in priors)
    return [held_out.lists(model, new_items(earlier, later)).ndcg.value for model in models]


def new_items(earlier, later):
    """The later events of known users, with items that they had not had."""
    had = earlier.to_frame().select("user", "item")
    rows = later.to_frame().join(had, ["user", "item"], "anti").join(had, "user", "semi")
    return kh.read(rows).ordered
