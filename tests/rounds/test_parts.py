"""Blurred parts and sparse parts."""

import numpy as np
import pytest

import kinhash as kh
from kinhash.privacy.accounting import variance_for
from kinhash.privacy.clipping import BOUND
from kinhash.rounds.parts import Part, Round, side_by_side

EVENTS = kh.read([(0, 0), (1, 0), (1, 1)] + [(2, item) for item in range(400)], kind="implicit")


def ones(events):
    return np.ones(len(events.pairs)), np.ones(len(events.users))


def user_by_user(events):
    for user in range(len(events.users)):
        items = events.pairs.items_of(user)
        yield np.array([0, len(items)]), items, np.ones(len(items))


def totals(round_):
    return round_.releases(round_.contribution(EVENTS), 0, EVENTS.items, 0)


@pytest.mark.parametrize(("exact", "long", "short"), [(True, 0.8, 1), (False, 0.05, 0.5**0.5)])
def test_sparse_and_dense_parts_are_clipped_alike(exact, long, short):
    dense = Part("dense", np.arange(400), 1, ones, blurred=True)
    sparse = Part("sparse", None, 400, None, entries=user_by_user, blurred=True)
    round_ = Round("both", (sparse, dense), 1.0, exact)
    assert round_.bound == BOUND
    for release in totals(round_):
        expected = [1 + short + long, short + long, long]
        assert release.total.ravel()[:3] == pytest.approx(expected, abs=0.01)


def test_blurred_parts_travel_apart_with_the_noise_of_epsilon_4_for_a_norm_of_1():
    answers = []

    def task():
        blurred = Part("blurred", np.arange(400), 1, ones, blurred=True)
        answers.extend((yield [blurred, Part("exact", np.arange(400), 1, ones)], 1.0))

    rounds = side_by_side({task(): 1.0}, 1.0, exact=True)
    exact = next(rounds)
    blurred = rounds.send(totals(exact))
    with pytest.raises(StopIteration):
        rounds.send(totals(blurred))
    assert exact.blur is None
    variance = variance_for(*blurred.blur) / blurred.unit(blurred.parts[0]) ** 2
    assert variance == pytest.approx(1 / (2 * 0.3108), rel=1e-3)
    assert [answer.total[5, 0] for answer in answers] == pytest.approx([0.8, 1], abs=0.01)
