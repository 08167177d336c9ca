"""An id in Unicode's NFC and in its NFD form is one id, wherever the two meet."""

import hmac
import sqlite3
import time
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest
from node_rows import events_of, rows_of

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.data.packing import pack, unpack
from kinhash.node.item_map import ItemMap
from kinhash.node.store import EventStore, Imported
from kinhash.privacy.keys import Identity

# NFD is longer, so in that form each of these sorts after the other id of its kind.
ZOE, CAFE = "Zo\u00eb", "caf\u00e9"
OTHER_USER, OTHER_ITEM = "Anna", "bread"


def version_1(folder):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / "0.1.0-nodes.zip") as archive:
        return Path(archive.extract("served/model.kinhash.events", folder))


def nfd(text):
    return normalize("NFD", text)


@pytest.fixture(params=[(str, nfd), (nfd, str)], ids=["NFC first", "NFD first"])
def forms(request):
    return request.param


@pytest.mark.parametrize("method", [kh.Recommender, kh.SparsityLSH])
def test_a_model_finds_the_other_form_and_answers_in_its_own(forms, method):
    own, other = forms
    rows = [(own(ZOE), "tea"), (OTHER_USER, own(CAFE)), (OTHER_USER, "tea"), ("Bo", OTHER_ITEM)]
    table = {"item": [other(CAFE), OTHER_ITEM, "tea"], "shelf": ["hot", "cold", "hot"]}
    model = method().fit(rows * 30, items=table)
    assert len(model.data.items) == 3
    top = model.recommend(other(ZOE), where={"shelf": "hot"})
    assert (top.ids, top.attributes) == ([own(CAFE)], {"shelf": ["hot"]})
    assert model.recommend(other(ZOE), exclude=[other(CAFE)]).ids == [OTHER_ITEM]

    model.update([(other(ZOE), other(CAFE))], refit=False)
    model.update(items=[{"item": other(CAFE), "shelf": "new"}])
    assert model.recommend("Bo", where={"shelf": "new"}).ids == [own(CAFE)]
    for _ in range(2):
        assert model.recommend(own(ZOE)).ids == model.recommend(other(ZOE)).ids == [OTHER_ITEM]
        lists = model.recommend_all(users=[other(ZOE), OTHER_USER])
        assert set(lists["user"]) == {own(ZOE), OTHER_USER}
        assert set(lists["item"]) == {OTHER_ITEM}
        assert (len(model.data.users), len(model.data.items)) == (3, 3)
        model.refit()
    assert set(model.forget(other(ZOE)).data.users) == {OTHER_USER, "Bo"}


def test_events_stay_ordered_under_another_spelling(forms):
    own, other = forms
    events = kh.read([(1, own(CAFE), 2), (1, OTHER_ITEM, 3)]).ordered
    assert len(events.pairs) == 2
    moved = events.over(items=Ids.of([other(CAFE), OTHER_ITEM]))
    assert moved.pairs.item.tolist() == [0, 1]
    assert moved.pairs.values[moved.items.position(CAFE)] == 2


@pytest.mark.parametrize("when", [5.0, None])
def test_a_store_knows_an_import_and_an_erasure_in_the_other_form(tmp_path, forms, when):
    first, again = (events_of([(form(ZOE), form(CAFE), 1.0, when)]) for form in forms)
    store = EventStore(tmp_path / "events.sqlite")
    assert store.add([first, again]) == Imported(added=1, repeated=1)
    store.record(replace(again, time=np.array([9.0])))
    assert [row[:2] for row in rows_of(store.contents().events)] == [rows_of(first)[0][:2]] * 2
    assert store.erase(again.users) == 2
    assert store.add([first, again]) == Imported(erased=2)


def test_a_user_whom_version_1_erased_in_nfd_stays_erased(tmp_path):
    path = version_1(tmp_path)
    misdated = time.time() + 1e8
    with closing(sqlite3.connect(path)) as db, db:
        key = unpack(bytes, db.execute("SELECT value FROM notes WHERE name = 'key'").fetchone()[0])
        tag = hmac.digest(Identity(key).tagging, nfd(ZOE).encode(), "sha256")[:8]
        row = int.from_bytes(tag, "little", signed=True), misdated
        db.execute("INSERT INTO erased VALUES (?, ?)", row)
    rows = [(user, "x", 1.0, when) for user in (ZOE, nfd(ZOE), "Zoe") for when in (50.0, misdated)]
    kept = [EventStore(path).record(events_of([row]))[0].item() for row in rows]
    assert kept == [False] * 4 + [True] * 2


def test_a_file_with_both_forms_that_version_1_imported_is_known_again(tmp_path):
    rows = [(ZOE, "x", 1.0, None), (nfd(ZOE), "y", 1.0, None)]
    with closing(sqlite3.connect(path := version_1(tmp_path))) as db, db:
        db.execute("UPDATE batches SET source = 'import', events = ?", (pack(events_of(rows)),))
    again = kh.read([row[:3] for row in rows])
    assert EventStore(path).add([again]) == Imported(repeated=2)


def test_two_forms_that_were_stored_apart_keep_their_own_events():
    events = kh.read([(1, "x"), (2, "y")])
    events = replace(events, users=Ids(np.array([ZOE, nfd(ZOE)], dtype=object)))
    model = kh.SparsityLSH().fit(events)
    assert [model.recommend(user).ids for user in (ZOE, nfd(ZOE))] == [["y"], ["x"]]
    assert len(events.without(Ids.of([nfd(ZOE)]))) == 1


def test_an_item_map_takes_either_form(forms):
    own, other = forms
    names = ItemMap.of({own(CAFE): 7, "tea": own(ZOE)})
    assert (names.inward(other(CAFE)), names.outward([other(ZOE)])) == (7, ["tea"])


@pytest.mark.parametrize("terms", [{}, {"method": "lsh", "privacy": "paper"}], ids=["dp", "paper"])
def test_platforms_that_write_accents_differently_share_one_catalogue(terms):
    def spelled(events, form):
        names = [form(f"{item}{'éx'[item % 2]}") for item in events.items]
        items, at = Ids.encode(names)
        return replace(events, items=items, item=at[events.item])

    parts = {name: synthetic.implicit(60, 30, seed=seed) for seed, name in enumerate("ab")}
    lists = []
    for form in (str, nfd):
        platforms = {"a": spelled(parts["a"], str), "b": spelled(parts["b"], form)}
        run = kh.simulate(platforms, kh.Agreement(**terms), seed=0)
        assert len(run.models["b"].data.items) == 30
        lists.append(run.models["a"].recommend_all())
    assert lists[0].equals(lists[1])
