"""A year at `north`, a small retailer whose federation changes around it.

These tests run with KINHASH_SLOW=1.
"""

import itertools
import shutil
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import httpx
import numpy as np
import polars as pl
import pytest
from node_network import RHO, Network, accept, command
from node_processes import TOKEN, eventually
from node_rows import files_holding

from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.federation.member import Member
from kinhash.federation.simulation import carry
from kinhash.privacy.keys import digest

REGULARS, NORTH = 30, 280  # north's customers before its sale, and in all
START, END = (datetime(*month, 1, tzinfo=UTC).timestamp() for month in ((2025, 1), (2026, 2)))


def purchases():
    """Thirteen months, with each event's platform and month. North's last month brings a sale."""
    data, chance = synthetic.implicit(24_000, 300, 900_000, text_ids=True), np.random.default_rng(0)
    data = data.take(
        (data.user < REGULARS) | (data.user >= NORTH) | (chance.random(len(data)) < 0.4)
    )
    at_the_sale = (data.user >= REGULARS) & (data.user < NORTH)
    times = np.where(at_the_sale, END - 86400, chance.uniform(START, END, len(data)))
    months = times.astype("datetime64[s]").astype("datetime64[M]").astype(int) - 55 * 12 + 1
    peers = np.array(["east", "south", "west"])[data.user % 3]
    platform = np.where(data.user < NORTH, "north", peers)
    frame = replace(data, time=times).to_frame().select("user", "item", "time")
    return frame.with_columns(
        user="customer-" + pl.col("user") + "-x", platform=platform, month=months
    )


class Year(Network):
    def __init__(self, folder):
        super().__init__(folder, watched=True)
        events = purchases()
        self.catalogue = events["item"].unique().sort()
        self.spring = events["item"].mode()[0]
        early = (pl.col("month") < 4) | (pl.col("platform") == "north")
        self.events = events.filter(~((pl.col("item") == self.spring) & early))
        self.agreement = None

    def export(self, name, months):
        """Write the months' files, and give a glob of all so far."""
        (folder := self.folder / "exports" / name).mkdir(parents=True, exist_ok=True)
        for month in months:
            rows = self.events.filter(platform=name, month=month).select("user", "item", "time")
            if name == "north":  # It sells each product under two numbers.
                rows = rows.with_columns(item=pl.format("sku-{}-{}", "item", pl.row_index() % 2))
            rows.write_parquet(folder / f"{month:02}.parquet")
        return folder / "*.parquet"

    def listing(self, name, lines):
        (path := self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        return path

    def map_items(self, name, items):
        rows = [f"sku-{item}-{variant},{item}" for item in items for variant in (0, 1)]
        self.run("import", name, "--item-map", self.listing("map.csv", ["local,catalogue", *rows]))

    def sign(self, names, *arguments):
        """Write an agreement or an amendment where the relay reads it, and have it accepted."""
        folder = self.folder / "relay" / "agreements"
        self.agreement = folder / f"{len(list(folder.iterdir()))}.json"
        command("agreement", *arguments, "-o", self.agreement)
        for name in names:
            accept(self.folder / name, self.agreement)

    def found(self, names, items):
        for name in names:
            self.join(name, None, "--period", "quarter")
        self.sign(
            names,
            *(
                "new",
                "--kind",
                "implicit",
                "--period",
                "quarter",
                "--quorum",
                "all",
                "--relay",
                self.url,
            ),
            *("--items", self.listing("catalogue.txt", items)),
            *("--relay-certificate", self.folder / "relay" / "certificate.pem"),
            *(f"--member={self.folder / name}" for name in names),
        )


@pytest.mark.slow
def test_a_year(tmp_path):
    with Year(tmp_path) as year:
        north, members = tmp_path / "north", ["east", "north", "south"]
        launch = year.catalogue.filter(year.catalogue != year.spring)
        gone = year.events.filter(platform="north", month=1)["user"].mode().min()

        def feed(*months):
            for month in months:
                year.run("import", "north", year.export("north", [month]))
            for name in set(members) - {"north"}:
                year.run("import", name, year.export(name, months))

        def ask(server, **query):
            url = f"{server.url}/v1/recommend"
            return httpx.post(
                url,
                json=query,
                headers={"Authorization": f"Bearer {TOKEN}"},
                trust_env=False,
                timeout=60,
            ).json()

        year.start_relay()
        year.found(members, launch)
        year.map_items("north", launch)
        feed(1, 2, 3)
        assert year.run("status", "north")["agreements"][0]["matched"] == 1
        server = year.start("serve", north, "--port", 0)
        year.sync(members, "--period", "2025-Q1")

        # Spring: a new product, which nobody buys at north.
        year.sign(
            members, "amend", year.agreement, "--items", year.listing("new.txt", [year.spring])
        )
        year.map_items("north", year.catalogue)
        feed(4, 5, 6)
        year.sync(members, "--period", "2025-Q2")
        shutil.copytree(north, tmp_path / "backup")

        # Summer: a joiner, and an erasure.
        year.join("west", None, "--period", "quarter")
        members.append("west")
        year.sign(members, "amend", year.agreement, "--add-member", tmp_path / "west")
        year.export("west", range(1, 7))
        assert not ask(server, user=gone)["fallback"]
        assert year.run("forget", "north", gone)["events"] > 0
        eventually(lambda: ask(server, user=gone)["fallback"])
        feed(7, 8, 9)
        year.sync(members, "--period", "2025-Q3")
        assert year.run("status", "west")["agreements"][0]["syncs"] == 3

        # Autumn: north loses its disk, and its operator would repeat the summer's sync.
        server.kill()
        shutil.rmtree(north)
        shutil.copytree(tmp_path / "backup", north)
        accept(north, year.agreement)
        year.run("import", "north", year.export("north", []))
        sent = len(year.tally("north"))
        stopped = {name: year.start_sync(name, "--period", "2025-Q3") for name in members}
        assert all("behind" in process.finish(2).errors for process in stopped.values())
        assert len(year.tally("north")) == sent
        assert year.run("status", "north")["agreements"][0]["behind"]

        members.remove("east")
        year.sign(members, "amend", year.agreement, "--remove-member", "east")
        feed(10, 11, 12)
        peers = [year.start_sync(name, "--period", "2025-Q4") for name in ("south", "west")]
        year.start(
            "node", "recover", north, "--erasures", year.listing("gone.txt", [gone])
        ).finish()
        assert year.run("sync", "north", "--dry-run", "--period", "2025-Q3")["eligible"] == 0
        for process in [year.start_sync("north", "--period", "2025-Q4"), *peers]:
            process.finish()
        assert {entry["sync"] for entry in year.run("log", "north")} == {1, 2, 3, 4}
        year.run("import", "north", year.export("north", [13]))

        for name, quarters in {"east": 3, "north": 4, "south": 4, "west": 2}.items():
            spent = Counter()
            for vector in year.tally(name):
                spent.update({(user, month // 3): rho for user, month, rho in vector["users"]})
            assert 0.5 * RHO < max(spent.values()) <= RHO
            assert len({quarter for _, quarter in spent}) == quarters
            assert sum(user == gone for user, _ in spent) == (2 if name == "north" else 0)

        assert not files_holding(north, gone)

        server = year.start("serve", north, "--port", 0)
        customers = year.events.filter(platform="north")["user"].unique().sort()[:50]
        offered = {item for user in customers for item in ask(server, user=user)["ids"]}
        assert f"sku-{year.spring}-0" in offered
        assert all(item.startswith("sku-") for item in offered)

        (ranking,) = year.run("evaluate", "north")["gains"]
        assert ranking["verdict"] == "better"


@pytest.mark.slow
def test_the_same_year_loses_its_gain_when_the_peers_item_ids_are_permuted(tmp_path, monkeypatch):
    # One permutation can favour a small member's best sellers by luck, so several are averaged.
    keys = map(digest, map(str, itertools.count()))
    monkeypatch.setattr(Member, "_noise_key", lambda self: next(keys))
    monkeypatch.setenv("KINHASH_THREADS", "1")
    true, *permuted = (gain_of_north(tmp_path / str(seed), seed) for seed in (None, 0, 1, 2, 3))
    assert abs(np.mean(permuted)) < true / 3


def gain_of_north(folder, seed):
    folder.mkdir()
    with Year(folder) as year:
        members = ["east", "north", "south"]
        year.start_relay()
        year.found(members, year.catalogue)
        year.map_items("north", year.catalogue)
        theirs = year.catalogue if seed is None else year.catalogue.shuffle(seed=seed)
        wrong = pl.col("item").replace(year.catalogue, theirs)
        at_home = pl.col("platform") == "north"
        year.events = year.events.with_columns(item=pl.when(at_home).then("item").otherwise(wrong))
        for name in members:
            year.run("import", name, year.export(name, range(1, 14)))
        nodes = {name: year.node(name) for name in members}
        terms = nodes["north"].terms()
        assert terms.catalogue == Ids.of(year.catalogue)
        for quarter in ("2025-Q1", "2025-Q2", "2025-Q3", "2025-Q4"):
            carry(
                {
                    name: node.member().sync(terms, node.holdings(terms).events, quarter)
                    for name, node in nodes.items()
                }
            )
        (ranking,) = year.run("evaluate", "north")["gains"]
        return ranking["gain"]
