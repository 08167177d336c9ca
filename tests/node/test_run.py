"""Federations of real `node run` processes, under a clock that the test sets.

KINHASH_SLOW=1 adds a year of seven members on Online Retail, which takes some minutes.
"""

import re
import shutil

import httpx
import numpy as np
import polars as pl
import pytest
from node_network import accept, command
from node_processes import TOKEN, eventually
from node_unattended import Unattended, generated, start_of

import kinhash as kh
from kinhash.cli.main import main
from kinhash.data import datasets
from kinhash.federation.ledger import Account
from kinhash.models import held_out


def test_members_sync_each_month_through_an_absence_a_new_key_downtime_and_a_restore(tmp_path):
    events = generated(200, 3000, "2025-01", "2025-06")
    with Unattended(tmp_path, events, "2025-01", "8s") as network:
        network.start_relay()
        network.enrol()
        # d is also in an earlier federation, whose other member never comes.
        network.join("ghost", None, "--period", "month")
        network.agree(["d", "ghost"], items=["i1"], kind="implicit", period="month")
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


@pytest.mark.slow
def test_a_running_node_that_drops_old_events_and_loses_its_key_keeps_its_spending(tmp_path):
    with Unattended(
        tmp_path, generated(400, 6000, "2025-01", "2025-04"), "2025-01", "20s"
    ) as network:
        network.start_relay()
        network.enrol()
        network.found()
        network.await_sync()
        network.switch_off("a")
        network.running["a"] = network.start_node("run", "a", "--port", 0, "--keep", "40d")

        def needs_person():
            url, headers = (
                f"{network.running['a'].url}/metrics",
                {"Authorization": f"Bearer {TOKEN}"},
            )
            text = httpx.get(url, headers=headers, trust_env=False, timeout=60).text
            return float(re.search(r"^kinhash_sync_needs_person\S* (.+)", text, re.MULTILINE)[1])

        assert not needs_person()
        user = network.events.filter(platform="a", month="2025-01")["user"][0]
        spent = network.run("log", "a", "--user", user)
        (tmp_path / "a" / "secret.key").unlink()
        assert needs_person()
        assert "rotate-key --lost" in network.start_node("status", "a", "--check").finish(2).errors

        # Without the old key's signature, three of four are no longer enough.
        (path,) = network.run("rotate-key", "a", "--lost")["amendments"]
        network.amend(path, "bc")
        network.end_month()
        network.running["b"].await_line("needs every member")
        network.amend(path, "d")
        network.await_sync()
        network.months(1)
        eventually(lambda: not needs_person())

        node = network.node("a")
        assert set(network.synced(node).values()) == {tuple("abcd")}
        assert node.store.contents().events.times.min() >= start_of("2025-04") - 38 * 86400
        assert network.run("log", "a", "--user", user)[: len(spent)] == spent != []
        network.switch_off(*"abcd")
        network.check_spending()


@pytest.mark.slow
@pytest.mark.usefixtures("real_data")
def test_a_year_of_seven_members_on_online_retail(tmp_path):
    data = datasets.load("online-retail").data.without_guests()
    events = data.to_frame().select("user", "item", "time")
    events = events.with_columns(platform=np.array(list("abcdefg"))[data.user % 7])
    with Unattended(tmp_path, events, "2010-12", "60s") as network:
        network.start_relay()
        network.enrol()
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
        network.check_ledgers()
        synced = network.synced(network.node("g"))
        print({month: "".join(members) for month, members in synced.items()})
        assert len(synced) == 12

    months = [f"2011-{month:02}" for month in (8, 9, 10, 11)]
    scores = [
        scores_in(month, network.node(name), network.events) for name in stayed for month in months
    ]
    alone, together = np.mean(scores, axis=0)
    print(f"nDCG@10 of new items: {alone:.4f} alone, {together:.4f} together")
    assert together > alone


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
