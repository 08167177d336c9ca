"""A shop's server: filters, the live catalogue, returns, refits and kills."""

import asyncio
import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import httpx
import pytest
from node_processes import Process, eventually
from node_rows import events_of, rows_of
from serving.served import ask, connected, metric, shop

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.files import StorageError
from kinhash.federation.ledger import Cap
from kinhash.models.arguments import as_table
from kinhash.node.folder import Node
from kinhash.node.item_map import ItemMap
from kinhash.node.origin import Origin
from kinhash.node.store import Tables
from kinhash.serving import answers, bodies
from kinhash.serving.grouping import Grouped
from kinhash.serving.live import LiveModel

KILLS = int(os.environ.get("KINHASH_KILL_TRIALS", "2"))


@pytest.fixture(scope="module")
def model():
    data, table = shop()
    return kh.Recommender().fit(data, items=table)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.kinhash")
    return tmp_path / "model.kinhash"


def test_a_day_in_a_shop(path, model):
    def listed(user="u3", **query):
        return ask(client, "recommend", user=user, n=100, **query)["ids"]

    def send(*rows):
        return ask(client, "events", rows=rows)["stored"]

    before = path.read_bytes()
    arguments = "serve", path, "--port", 0, "--refit-after", 1
    with Process(*arguments) as server, connected(server) as client:
        filters = {"where": {"department": ["Dairy", "Drinks"], "price": "<=4"}, "n": 5}
        for query in (
            {"user": "u3", "max_per": {"department": 2}} | filters,
            {"user": "u3", "only_seen": True},
            {"basket": ["i1", "i2", "unheard of"]},
        ):
            assert ask(client, "recommend", **query) == model.recommend(**query).as_dict()
        similar = model.similar_items("i1", **filters)
        answer = ask(client, "similar", item="i1", attributes=True, **filters)
        assert answer == similar.as_dict() | {"attributes": similar.attributes}
        assert list(ask(client, "recommend", attributes=["price"])["attributes"]) == ["price"]

        sold_out, dearer = listed()[:2]
        changes = [
            {"item": sold_out, "available": False},
            {"item": dearer, "price": 99},
            {"item": "new", "price": 99, "season": ["spring", "summer"]},
        ]
        assert ask(client, "items", rows=changes) == {"stored": 3}
        faulty = [{"item": dearer, "available": False}, {"item": dearer, "price": "dear"}]
        assert client.post("/v1/items", json={"rows": faulty}).status_code == 422

        bought = [{"user": "ann", "item": item, "value": 2, "order": 1} for item in ("i1", "i2")]
        assert send(*bought, {"item": "i1", "order": 2}) == 3
        assert send({"user": "ann", "item": "i3", "event": "view"}) == 0
        assert send({"user": "ann", "item": "i4", "event": "no"}) == 1
        assert sorted(listed("ann", only_seen=True)) == ["i1", "i2"]
        assert send(*({"user": "ann", "item": f"i{n}", "value": -n} for n in (1, 2))) == 2

        def check():
            assert sold_out not in listed()
            assert set(listed(where={"price": 99})) == {dearer, "new"}
            assert listed(where={"season": "summer"}) == ["new"]
            assert listed("ann", only_seen=True) == ["i1"]
            assert "i4" not in listed("ann", include_seen=True)

        check()
        eventually(lambda: metric(client, "unfitted_events") == 0)
        assert metric(client, "last_refit_failed") == 0
        assert metric(client, "model_age_seconds") < time.time() - path.stat().st_mtime
        check()
        refitted = listed("ann")
        assert path.read_bytes() == before
        assert LiveModel(path).current.model.recommend("ann", 100).ids == refitted

        path.write_bytes(before[:1000])
        send({"user": "bob", "item": "i1"})
        eventually(lambda: metric(client, "last_refit_failed"))
        assert listed("bob", only_seen=True) == ["i1"]
        swaps = metric(client, "model_swaps")
        path.write_bytes(before)
        eventually(lambda: metric(client, "model_swaps") > swaps)
        check()


def test_a_node_keeps_changes_to_items_under_its_own_ids(tmp_path):
    data, table = shop()
    node = Node.create(tmp_path / "node", "north", Cap())
    node.add([data], Tables(ItemMap.of({"i1": "A", "i2": "B"}), items=as_table(table)), anew=False)
    live = LiveModel(node.folder)

    def dear(live):
        query = bodies.Recommend(where={"price": 99}, attributes=["name"])
        answer = answers.ranking(live.current, query)
        return answer["ids"], answer["attributes"]["name"]

    rows = [{"item": "i1", "price": 99}, {"item": "i2", "price": 99, "available": False}]
    asyncio.run(live.change_items([*rows]))
    assert dear(live) == (["i1"], ["Product 1"])
    assert node.refit()
    assert kh.load(node.model_path).recommend(where={"price": 99}).ids == ["A"]
    similar = answers.ranking(live.current, bodies.Similar(item="i1"))["ids"]
    assert similar == live.current.model.similar_items("A").ids != []

    # A restart waits for no refit, unless an import was cut short.
    node.store.record(events_of([("ann", "i1", 1.0, time.time())], "implicit"))
    assert LiveModel(node.folder).current.new_events == 1
    node.add([events_of([("bob", "i1", 1.0, time.time())], "implicit")], Tables(), anew=False)
    assert len(LiveModel(node.folder).current.model.history("bob")) == 1


def test_a_sites_services_come_with_the_librarys_evidence(tmp_path):
    model = kh.Recommender().fit(synthetic.qos(30, 20, text_ids=True))
    model.save(tmp_path / "model")
    serving = LiveModel(tmp_path / "model").current
    answer = answers.ranking(serving, bodies.Recommend(user="u1"))
    assert answer == model.recommend("u1").as_dict()
    assert answer["evidence"]
    probes = answers.ranking(serving, bodies.Probes(user="u1", exclude=["i1"]))
    assert probes == model.suggest_probes("u1", exclude=["i1"]).as_dict()


def test_writes_that_wait_share_a_commit_and_its_failure():
    groups = []

    async def commit(writes):
        groups.append(writes)
        await asyncio.sleep(0.01)
        return [1 / write for write in writes]

    async def writers():
        grouped = Grouped(asyncio.Lock(), commit)
        first = asyncio.create_task(grouped.write(1))
        await asyncio.sleep(0.001)
        assert await asyncio.gather(first, grouped.write(2), grouped.write(4)) == [1, 0.5, 0.25]
        return await asyncio.gather(grouped.write(5), grouped.write(0), return_exceptions=True)

    assert [type(result) for result in asyncio.run(writers())] == [ZeroDivisionError] * 2
    assert groups == [[1], [2, 4], [5, 0]]


@pytest.mark.slow
def test_kills_under_writes_lose_nothing_that_was_acknowledged(path):
    users, prices, numbers, chance = [], {}, itertools.count(), random.Random(0)

    def write(server, item):
        with connected(server) as client, suppress(httpx.TransportError):
            for number in numbers:
                ask(
                    client, "events", rows=[{"user": f"w{number}", "item": f"i{n}"} for n in (1, 2)]
                )
                users.append(f"w{number}")
                ask(client, "items", rows=[{"item": item, "stock": number}])
                prices[item] = number

    for _ in range(KILLS):
        arguments = "serve", path, "--port", 0, "--refit-after", 1
        with ThreadPoolExecutor(3) as pool, Process(*arguments) as server:
            writers = [pool.submit(write, server, f"i{at}") for at in range(3)]
            least = len(users) + 10
            eventually(lambda least=least: len(users) > least)
            time.sleep(chance.uniform(0, min(0.2 * KILLS, 4)))
        assert [writer.result() for writer in writers] == [None] * 3
        served = LiveModel(path).current.model
        assert all(len(served.history(user)) == 2 for user in users)
        for item, price in prices.items():
            assert served.recommend(candidates=[item]).attributes["stock"][0] >= price
    stored = [row[0] for row in rows_of(Origin(path).store.contents().events)]
    assert len(stored) == 2 * len(set(stored))


def test_other_writes_go_on_while_a_new_item_joins(path, monkeypatch):
    live, widening, go_on = LiveModel(path), threading.Event(), threading.Event()
    update = kh.Recommender.update

    def slow(model, rows=None, *, items=None, **options):
        if items:
            widening.set()
            go_on.wait(60)
        return update(model, rows, items=items, **options)

    def bought(user, item):
        return live.record(events_of([(user, item, 1.0, time.time())], "implicit"))

    async def day():
        first = asyncio.create_task(bought("ann", "brand new"))
        await asyncio.to_thread(widening.wait, 60)
        assert await bought("bob", "i1") == 1
        assert not first.done()
        go_on.set()
        assert await first == 1

    monkeypatch.setattr(kh.Recommender, "update", slow)
    asyncio.run(day())
    again = [live.current.model.recommend(user, only_seen=True).ids for user in ("ann", "bob")]
    assert again == [["brand new"], ["i1"]]


def test_a_new_item_that_could_not_be_stored_is_not_kept(path):
    live = LiveModel(path)
    full = mock.patch.object(live.origin, "change_items", side_effect=StorageError("it is full"))
    with full, pytest.raises(StorageError):
        asyncio.run(live.change_items([{"item": "brand new"}]))
    asyncio.run(live.follow())
    assert "brand new" not in live.current.model.catalogue.items
