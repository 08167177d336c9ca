import sqlite3
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from node_rows import events_of, files_holding, rows_of

from kinhash import KinhashError, read
from kinhash.data import synthetic
from kinhash.data.attributes import Attribute, Attributes
from kinhash.data.ids import Ids
from kinhash.data.interactions import Schema
from kinhash.data.packing import unpack
from kinhash.data.rows import log_of
from kinhash.models.catalogue import Catalogue
from kinhash.models.item_changes import merged
from kinhash.node import retention
from kinhash.node.store import EventStore, Imported, Tables
from kinhash.privacy.keys import Identity


@pytest.fixture
def store(tmp_path):
    return EventStore(tmp_path / "events.sqlite")


def test_events_come_back_as_they_went_in(store, monkeypatch):
    monkeypatch.setattr("kinhash.node.store._BATCH", 2)
    first = [("007", 7, 1.0, 5.0), ("Zoë", 8, 2.0, None), ("NA", 7, 3.0, 6.0)]
    second = [(7, "a/b", 4.0, None)]
    store.add([events_of(first), events_of(second)])
    assert sorted(rows_of(store.contents().events), key=str) == sorted(first + second, key=str)


@pytest.mark.parametrize("odd", [3.0, 0.5, -1.0, 2.0**32, np.nan])
def test_a_long_batch_keeps_every_value_and_type(store, odd):
    events = synthetic.ratings(100, 300, 2000, times=True)
    events.values[7], events.time[9] = odd, odd
    store.add([events])
    for name in ("user", "item", "values", "time"):
        found, given = getattr(store.contents().events, name), getattr(events.trimmed(), name)
        np.testing.assert_array_equal(found, given, strict=True)


def test_a_basket_stays_whole_across_batches(store, monkeypatch):
    monkeypatch.setattr("kinhash.node.store._BATCH", 2)
    store.add([read([["a", "x", "y", "z"], ["b", "x"], ["a", "w"]], layout="baskets", user=0)])
    assert store.contents().events.ordered.steps.tolist() == [1, 0, 0, 0, 0]


@pytest.mark.parametrize("times", [True, False])
def test_the_same_file_twice_changes_nothing(store, times):
    events = synthetic.implicit(50, 40, times=times)
    assert store.add([events]) == Imported(added=len(events))
    before = store.revision()
    shuffled = events.take(np.random.default_rng(0).permutation(len(events)))
    assert store.add([events, shuffled]) == Imported(repeated=2 * len(events))
    assert store.revision() == before


@pytest.mark.parametrize("times", [True, False])
def test_an_export_that_grew_adds_only_its_new_rows(store, times):
    events = synthetic.implicit(50, 40, times=times)
    store.add([events.take(np.arange(300)).trimmed()])
    assert store.add([events]) == Imported(added=len(events) - 300, repeated=300)
    assert rows_of(store.contents().events) == rows_of(events)


def test_a_timed_event_counts_once_whatever_its_ids_types(store):
    store.add([events_of([(7, 1, 0.0, 10.0)])])
    again = [("7", "1", -0.0, 10.0), (1, 7, 0.0, 10.0), (7, 1, 2.0, 10.0), (7, 1, 2.0, 10.0)]
    assert store.add([events_of(again)]) == Imported(added=2, repeated=2)


def test_like_undated_clicks_in_different_files_all_count(store):
    click = ("a", "x", 1.0, None)
    store.add([events_of([click, click, ("b", "x", 1.0, None)]), events_of([click])])
    assert rows_of(store.contents().events).count(click) == 3


def test_an_import_is_all_or_nothing(store):
    with pytest.raises(KinhashError, match="holds ratings"):
        store.add([synthetic.ratings(20, 20), synthetic.implicit(20, 20)])
    assert store.contents().events is None
    assert store.add([synthetic.implicit(20, 20)]).added


def test_a_full_disk_leaves_the_store_whole(store, tmp_path):
    events = synthetic.ratings(50, 40, times=True)
    store.add([events])
    script = """
import pathlib, resource, sys
from kinhash import KinhashError
from kinhash.data import synthetic
from kinhash.node.store import EventStore
more = synthetic.ratings(5000, 400, times=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
try:
    EventStore(pathlib.Path(sys.argv[1])).add([more])
except KinhashError as error:
    print(error)
"""
    command = [sys.executable, "-c", script, tmp_path / "events.sqlite"]
    assert "free space" in subprocess.run(command, capture_output=True, text=True).stdout
    assert rows_of(store.contents().events) == rows_of(events)


def test_erasure_leaves_the_id_in_no_file(store, tmp_path):
    gone = "someone-to-erase"
    store.add([events_of([(gone, "x", 1.0, None), ("b", "x", 2.0, None)])])
    for second in range(230):  # enough to split pages and to merge batches
        store.record(events_of([(gone if second % 3 == 0 else "b", "y", 1.0, float(second))]))
    store.compact(store.revision().batch)
    country = Attribute("country", np.int32([0, 1]), np.int32([0, 1]), ("fi", "only-theirs"))
    store.add([], Tables(users=Attributes(Ids.of(["b", gone]), (country,))))
    assert files_holding(tmp_path, gone)

    assert store.erase(Ids.of([gone])) == 78
    assert not files_holding(tmp_path, gone)
    assert not files_holding(tmp_path, "only-theirs")
    assert Ids.of([gone]).hashes.tobytes() not in (tmp_path / "events.sqlite").read_bytes()
    assert [row[0] for row in rows_of(store.contents().events)] == ["b"] * 154


def test_an_old_export_does_not_bring_a_user_back_but_new_activity_does(store):
    now = time.time()
    store.erase(Ids.of([7]))
    old = [("7", "x", 1.0, None), (7, "y", 1.0, now - 60), (7, "z", 1.0, now + 9 * 3600)]
    table = Attributes(Ids.of([7, 8]), ())
    assert store.add([events_of(old)], Tables(users=table)) == Imported(erased=3)
    assert list(store.contents().tables.users.ids) == [8]
    assert store.add([events_of([(7, "x", 1.0, now + 3 * 86400)])]) == Imported(added=1)
    assert store.record(events_of([(7, "x", 1.0, time.time())]))[0].all()


def test_a_misdated_event_stays_erased_and_does_not_bar_its_users_return(store):
    export = events_of([("a", "x", 1.0, time.time() + 1e8), ("b", "x", 1.0, 0.0)])
    store.add([export])
    store.erase(Ids.of(["a"]))
    assert store.add([export]) == Imported(repeated=1, erased=1)
    assert list(store.erased_in(export)) == ["a"]
    assert store.record(events_of([("a", "x", 1.0, time.time())]))[0].all()


def test_writers_at_once_lose_nothing(store):
    def write(thread):
        for second in range(10):
            store.record(events_of([(thread, "x", 1.0, float(second))]))
            store.add([events_of([(thread, "y", 1.0, float(second))])])
        store.erase(Ids.of([f"nobody {thread}"]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert len(store.contents().events) == 80


def test_merging_requests_keeps_each_for_a_reader_that_lags(store, monkeypatch):
    monkeypatch.setattr("kinhash.node.store._MERGE", 5)
    rows = [("a", "x", 1.0, float(second)) for second in range(12)]
    numbers = [store.record(events_of([row]))[1] for row in rows]
    store.compact(numbers[-1])
    assert len(store.contents().batches) == 3
    assert rows_of(store.contents().events) == rows
    for at, number in enumerate(numbers[:-1]):
        assert set(rows[at + 1 :]) <= set(rows_of(store.recorded_after(number)[0]))


def test_a_lone_value_may_change_its_name(store):
    events = synthetic.ratings(20, 20, times=True)
    renamed = replace(events, schema=replace(events.schema, names=("stars",)))
    assert store.add([events, renamed]) == Imported(len(events), len(events))


def test_a_newer_store_is_refused(store, tmp_path):
    database = sqlite3.connect(tmp_path / "events.sqlite")
    database.execute("PRAGMA user_version = 3")
    database.close()
    with pytest.raises(KinhashError, match=r"version 3.*upgrade"):
        store.contents()


def test_a_return_cancels_a_purchase_of_an_earlier_import_once(store):
    schema, once = Schema("implicit"), np.ones((1, 1))
    bought = log_of(schema, ["a", "a"], ["mug", "jar"], np.array([[6.0], [1]]), np.ones(2))
    returned = log_of(schema, ["a"], ["mug"], -4 * once, np.array([2.0])).settled()
    assert not len(returned)
    store.add([bought])
    assert store.add([returned, returned]) == Imported(added=1, repeated=1)
    store.record(log_of(schema, ["a"], ["jar"], -once, np.array([3.0])))
    assert rows_of(store.contents().events.ordered) == [("a", "mug", 2.0, 1.0)]
    assert store.erase(Ids.of(["a"])) == 4


def test_old_events_are_dropped_from_every_page_and_undated_ones_stay(store, tmp_path):
    rows = [("long-ago", "x", 1.0, 5.0), ("b", "x", 1.0, None), ("c", "x", 1.0, 10.0)]
    store.add([events_of(rows), events_of([("long-ago", "y", 1.0, 6.0)])])
    before = store.revision()
    assert (store.drop_before(5.0), store.revision(), store.whole_since()) == (0, before, -np.inf)
    assert store.drop_before(10.0) == 2
    assert rows_of(store.contents().events) == rows[1:]
    assert store.revision() != before
    assert store.whole_since() > 0
    assert not files_holding(tmp_path, "long-ago")


def version_1(folder):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / "0.1.0-nodes.zip") as archive:
        return Path(archive.extract("served/model.kinhash.events", folder))


def test_an_erasure_that_a_misdated_event_stretched_in_version_1_is_cut_back(tmp_path):
    store = EventStore(version_1(tmp_path))
    misdated = datetime(2062, 5, 1, 12, tzinfo=UTC).timestamp()
    assert not store.record(events_of([("u1", "i2", 4.0, misdated)]))[0].any()
    assert store.record(events_of([("u1", "i2", 4.0, time.time())]))[0].all()


def test_a_change_to_an_item_lasts_until_a_new_table_changes_that_cell(store):
    def table(*rows):
        return Tables(items=merged(None, rows))

    def cells():
        items = store.tables().items
        columns = Catalogue.of(items.ids, items).attributes(np.arange(len(items.ids)))
        return list(zip(items.ids, columns["price"], items.available.tolist(), strict=True))

    a, b, c = ({"item": item, "price": 3} for item in "abc")
    store.add([], table(a, b, c))
    store.change_items([{"item": item, "price": 4} for item in "abc"])
    store.change_items([{"item": "b", "available": False}, {"item": 7}])
    assert store.items_after(1) == [{"item": "b", "available": False}, {"item": 7}]
    store.add([], table(a | {"price": 5}, b))
    assert cells() == [(7, None, True), ("a", 5, True), ("b", 4, False)]


def test_a_user_whom_version_1_erased_as_a_decimal_stays_erased(tmp_path):
    path = version_1(tmp_path)
    with closing(sqlite3.connect(path)) as db, db:
        key = unpack(bytes, db.execute("SELECT value FROM notes WHERE name = 'key'").fetchone()[0])
        (tag,) = Identity(key)._hashed(["7.0000000000"]).view(np.int64).tolist()
        db.execute("INSERT INTO erased VALUES (?, 100)", (tag,))
    rows = [(7, "x", 1.0, 50.0), (70, "x", 1.0, 50.0)]
    assert EventStore(path).record(events_of(rows))[0].tolist() == [False, True]


def test_a_process_that_runs_for_long_notices_damage(store, tmp_path, monkeypatch):
    store.add([events_of([("someone", "x", 1.0, None)])])
    with (tmp_path / "events.sqlite").open("r+b") as file:
        file.seek(file.read().index(b"someone"))
        file.write(b"S")
    monkeypatch.setattr("kinhash.data.sqlite._CHECKED_FOR", 0)
    with pytest.raises(KinhashError, match=r"events\.sqlite is damaged"):
        store.contents()


def test_which_undated_rows_are_new_depends_on_their_own_user_alone(store):
    export = [(user, item, 1.0, None) for item in "xyx" for user in "abc"]
    store.add([events_of(export)])
    later = [*(row for row in export if row[0] != "a"), ("b", "x", 1.0, None)]
    assert store.add([events_of(later)]) == Imported(added=1, repeated=6)
    assert store.add([events_of(later), events_of(export)]) == Imported(repeated=16)


def test_undated_files_that_version_1_imported_are_known_again(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / "0.1.0.zip") as archive:
        store = EventStore(Path(archive.extract("node/events.sqlite", tmp_path)))
    events = store.contents().events
    assert events.time is None
    assert store.add([events]) == Imported(repeated=len(events))


def test_a_clock_that_leaps_ahead_drops_no_more_than_the_time_that_passed(store, monkeypatch):
    def drop_on(day, days_running):
        monkeypatch.setattr("time.time", lambda: day * 86400.0)
        monkeypatch.setattr("time.monotonic", lambda: days_running * 86400.0)
        return retention.drop_older_than(store, 100 * 86400.0)

    store.add([events_of([("a", "x", 1.0, day * 86400.0) for day in range(100)])])
    assert drop_on(100, days_running=50) == 0
    assert drop_on(130, days_running=1) == 30  # It was switched off.
    for day, days_running, dropped in ((3000, 3, 2), (3001, 4, 1), (3002, 1, 1)):
        with pytest.warns(UserWarning, match="the clock has leapt"):
            assert drop_on(day, days_running) == dropped
    assert drop_on(136, days_running=3) == 2  # It was put right.
    with pytest.warns(UserWarning, match="node configure"):
        assert drop_on(3000, days_running=3) == 0
    retention.trust_clock(store)
    assert drop_on(3000, days_running=3) == 64


def test_a_short_leap_does_not_empty_a_store_that_keeps_little(store, monkeypatch):
    now = time.time()
    store.add([events_of([("a", "x", 1.0, now)])])
    retention.trust_clock(store)
    monkeypatch.setattr("time.time", lambda: now + 40 * 86400)
    with pytest.warns(UserWarning, match="leapt 40 days"):
        assert retention.drop_older_than(store, 30 * 86400) == 0
