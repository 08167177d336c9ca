"""The forms in which callers have their ids and histories."""

import io
import uuid
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest

import kinhash as kh
from kinhash.data import synthetic

ROWS = pd.DataFrame({"user": [1, 1], "item": [7, 12], "rating": [5, 1]}, index=[30, 31])


@pytest.fixture(scope="module")
def model():
    return kh.Recommender().fit(synthetic.ratings(200, 50, times=True))


@pytest.mark.parametrize(
    ("history", "meaning"),
    [
        (ROWS["item"], [7, 12]),
        (ROWS[["item"]], [7, 12]),
        (pd.Series([7, 12]), [7, 12]),
        (pl.Series([7, 12]), [7, 12]),
        (ROWS.set_index("item")["rating"], {7: 5, 12: 1}),
        (pd.Series({7: 5, 12: 1, 20: 3}), {7: 5, 12: 1, 20: 3}),
        (ROWS[["item", "rating"]], {7: 5, 12: 1}),
        ([(7, 5), (12, Decimal(1))], {7: 5, 12: 1}),
    ],
)
def test_a_history_means_the_same_in_each_form(model, history, meaning):
    assert list(model.recommend(history=history)) == list(model.recommend(history=meaning))


def test_a_frame_of_one_column_is_a_list_of_ids(model):
    assert set(model.recommend(history=[3], candidates=ROWS[["item"]]).ids) == {7, 12}
    assert (model.predict(ROWS[["user"]], ROWS[["item"]]) == model.predict(1, [7, 12])).all()
    for wrong in ({"exclude": ROWS}, {"history": ROWS}):
        with pytest.raises(kh.KinhashError, match="frame"):
            model.recommend(1, **wrong)


def test_one_number_given_as_text_leaves_a_frames_ids_numbers():
    model = kh.Recommender().fit([(1, 10, 5), (2, 11, 3), (2, 10, 4)]).update([("3", "10", 4)])
    assert model.recommend_all()["user"].to_list() == [1, 3]


def test_timed_events_that_the_model_has_change_nothing(model):
    before = model.recommend_all()
    assert model.update(model.data.to_frame()[:1000]).recommend_all().equals(before)


def test_uuids_in_a_frame_are_ids():
    user = uuid.UUID(int=5)
    assert list(kh.read(pd.DataFrame({"user": [user], "item": ["a"]})).users) == [str(user)]


def test_a_model_file_needs_a_path(model):
    with pytest.raises(kh.KinhashError, match="its path"):
        model.save(io.BytesIO())


def test_several_users_are_pointed_to_the_call_that_takes_them(model):
    with pytest.raises(kh.KinhashError, match="recommend_all"):
        model.recommend([1, 2])
