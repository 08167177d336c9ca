import numpy as np
from node_rows import events_of, rows_of

from kinhash.data.attributes import Attribute, Attributes
from kinhash.data.ids import Ids
from kinhash.node.item_map import ItemMap

CATALOGUE = Ids.of(["dune", "heat", "new"])
NAMES = {"dune-paper": "dune", "dune-hard": "dune", 41: "heat"}


def test_many_local_ids_become_one_and_others_pass():
    names = ItemMap.of(NAMES).against(CATALOGUE, None, Ids.of(NAMES))
    local = ["dune-hard", "dune-paper", "41", "new", "own"]
    mapped = names.events(events_of([("a", item, 1.0, None) for item in local]))
    assert [row[1] for row in rows_of(mapped)] == ["dune", "dune", "heat", "new", "own"]
    assert names.outward(["dune", "heat", "new", "own"]) == ["dune-paper", 41, "new", "own"]


def test_an_answer_names_the_variant_that_was_asked_about():
    assert ItemMap.of(NAMES).outward(["dune", "heat"], asked=["dune-hard"]) == ["dune-hard", 41]


def test_clashing_numberings_match_listed_ids_only():
    catalogue = Ids.of([1, 2, 3])
    names = ItemMap.of({"1": 2, "9": 1}).against(catalogue, None, Ids.of([1, 3, 9]))
    assert names.inward(3) not in catalogue
    assert names.outward([names.inward(item) for item in (1, 9, 3)]) == [1, 9, 3]
    table = names.table(None, catalogue)
    assert list(table.ids.take(~table.available)) == [3]


def test_an_item_takes_the_row_and_name_of_an_available_variant():
    ids = Ids.of(["own", "dune-hard", "dune-paper"])
    cover = Attribute("cover", np.int32([0, 1, 2]), np.int32([1, 0, 2]), ("hard", "none", "soft"))
    table = Attributes(ids, (cover,), np.array([True, True, False]))
    names = ItemMap.of(NAMES).against(CATALOGUE, table, ids)
    assert names.outward(["dune"]) == ["dune-hard"]
    mapped = names.table(table, CATALOGUE)
    (column,) = mapped.columns
    labels = {
        mapped.ids.values[row]: column.labels[label]
        for row, label in zip(column.row, column.label, strict=True)
    }
    assert labels == {"own": "none", "dune": "hard"}
    assert mapped.available.all()


def test_a_whole_number_with_decimals_is_that_local_id():
    names = ItemMap.of(NAMES)
    assert names.changes([{"item": "41.0"}, {"item": "dune-hard"}]) == [{"item": "heat"}]
