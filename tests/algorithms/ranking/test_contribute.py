"""What is planned for ranking, and what a user adds to it."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from ranking_worlds import events

import kinhash as kh
from kinhash.algorithms.ranking.contribute import settings
from kinhash.algorithms.ranking.contribute.pairs import cells_of, count_pairs, pairs_among
from kinhash.algorithms.ranking.contribute.sketch import _Items
from kinhash.algorithms.ranking.contribute.tasks import ranking_task
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.federation.sync_plan import SyncPlan
from kinhash.rounds.census import Census, Counts
from kinhash.rounds.parts import Round, side_by_side
from kinhash.rounds.releases import Prior
from kinhash.rounds.terms import Dates

DAY = 86_400


def census_of(counts, users, exact=False, allowed=True, end=np.inf, **terms):
    items = Ids(np.arange(len(counts)))
    release = Counts(items, counts[:, None], 0.0 if exact else 30.0, users, 0)
    allowed = np.broadcast_to(allowed, len(counts))[:, None]
    terms = kh.Agreement(privacy="aggregate" if exact else "dp", **terms)
    return Census(terms, Dates(end=end), Prior(items, ()), release, allowed)


def planned(census, recent=0):
    """The rounds, when every total is noise but that of the `recent` users."""
    rounds = side_by_side({ranking_task(census): 1.0}, 1.0, census.exact)
    totals, random = None, np.random.default_rng(0)
    while True:
        try:
            yield (round_ := rounds.send(totals))
        except StopIteration:
            return
        unit = round_.unit(round_.parts[0])
        total = unit * (random.standard_normal(round_.size) + recent * (round_.size == 1))
        if round_.parts[0].members:
            totals = round_.releases(np.full(round_.size, 3 * unit), 0, census.earlier.items, 0)
            continue
        totals = round_.releases(total, 2.5 * unit**2 / round_.share, census.earlier.items, 0)


def shares(census, recent=0):
    return {round_.parts[0].name: round_.share for round_ in planned(census, recent)}


def added(part, census, *rows, exact=False):
    """What the users of these rows of user, item and perhaps time add to a part."""
    user, item, *time = zip(*rows, strict=True)
    data = events(user, item, time=np.array(time[0], dtype=float) if time else None)
    round_ = Round("", (part,), 1.0, exact)
    return round_.contribution(data.over(items=census.earlier.items)) / round_.unit(part)


@pytest.mark.parametrize(("exact", "users"), [(False, 1e9), (False, 1e7), (True, 1e7)])
def test_rounds_stay_small_for_a_huge_catalogue(exact, users):
    rounds = list(planned(census_of(1e8 / np.arange(1, 200_001), users, exact)))
    assert max(round_.size for round_ in rounds) <= 10**7
    assert 0.999 < sum(round_.share for round_ in rounds) <= 1


def test_the_budget_goes_where_the_counts_say_that_it_can_show():
    def plan(users, root_length, recent=0):
        counts = np.full(100, users * root_length / 100)
        return shares(census_of(counts, users, end=100 * DAY if recent else np.inf), recent)

    assert list(plan(100_000, 2)) == ["pairs", "probable pairs"]
    assert list(plan(5000, 8)) == ["pairs"]
    assert list(plan(500, 2)) == ["counts again"]
    assert not any(plan(users, 2) for users in (-40, 0, 50))
    assert plan(100_000, 2, recent=50_000)["recent counts"] < 0.1
    assert plan(5000, 8, recent=1000)["recent counts"] > 0.9
    assert "recent counts" not in plan(5000, 8, recent=20)


def test_long_histories_count_the_pairs_of_more_items_where_there_are_more_users():
    def head(users):
        popularity = 1 / np.arange(10, 5010)
        (round_,) = planned(census_of(8 * users * popularity / popularity.sum(), users))
        assert round_.size == pairs_among(round_.parts[0].items.max() + 1)
        return len(round_.parts[0].items)

    assert 10 < head(3000) < head(9000) < 1000 < head(10**7) == settings.HEAD


def test_a_plan_does_not_depend_on_who_is_present():
    data = synthetic.implicit(3000, 200)
    platforms = {str(at): data.of_users(np.arange(at, 3000, 5)) for at in range(5)}
    run = kh.simulate(platforms, kh.Agreement(recent=None), absent=["4"], fit=False)
    census = run.rounds[0]
    plans = []
    for variance in (census.noise.variance, 50 * census.noise.variance):
        plan = SyncPlan(run.terms, replace(run.prior, releases=()), 0)
        plan.advance(census.total, variance, 0 * census.total, 0)
        plans.append(plan.round.facts())
    assert plans[0] == plans[1] == run.rounds[1].round.facts()


def test_hyperplanes_are_orthogonal_and_do_not_depend_on_the_order_of_sums():
    random = np.random.default_rng(0)
    items = _Items.of(census_of(random.uniform(50, 5000, 500), 1e4), np.arange(500))
    directions, order = random.normal(size=(500, 20)), random.permutation(500)
    axes = items.axes(directions)
    shuffled = replace(items, popular=items.popular[order]).axes(directions[order])
    np.testing.assert_array_equal(shuffled, axes[order])
    np.testing.assert_allclose(axes.T @ axes / 2**40, np.eye(20), atol=1e-4)


def test_each_pair_has_one_cell_and_the_head_has_its_own():
    one, other = np.tril_indices(60, -1)
    cells = cells_of(20, 50, 3, one, other)
    np.testing.assert_array_equal(cells, cells_of(20, 50, 3, other, one))
    np.testing.assert_array_equal(cells[one < 20], np.arange(190))
    assert set(cells[one >= 20]) == set(range(190, 240))
    assert (cells != cells_of(20, 50, 4, one, other)).any()


def test_in_ordered_data_only_near_items_are_pairs_and_each_counts_once():
    census = census_of(np.arange(120.0, 100, -1), 1e3, exact=True, ordered=True)
    (part,), _ = next(count_pairs(census, 1.0))
    history = [(item, item) for item in range(9)] + [(9, 8), (0, 1)]
    near = {
        (min(a, b), max(a, b))
        for (a, early), (b, late) in combinations(history, 2)
        if a != b and abs(late - early) <= settings.REACH
    }
    expected = np.zeros(pairs_among(20))
    expected[cells_of(20, 0, 0, *np.array(list(near)).T)] = 1
    found = added(part, census, *((7, *event) for event in history), (8, 3, 0), exact=True)
    np.testing.assert_array_equal(found, expected)


def test_pairs_that_share_a_cell_are_merged_before_clipping(monkeypatch):
    monkeypatch.setattr(settings, "HEAD", 2)
    monkeypatch.setattr(settings, "TAIL_CELLS", 3)
    census = census_of(np.full(30, 50.0), 1e3)
    (part,), _ = next(count_pairs(census, 1.0))
    found = added(part, census, *((0, item) for item in range(30)))
    assert found == pytest.approx([0.5] * 4, abs=1e-3)


@pytest.mark.parametrize("edges", [(1, 5), (0.6, 0.9), (0.9, 1)])
def test_a_pair_of_top_ratings_adds_1_to_its_own_cell_however_the_range_rounds(edges):
    census = census_of(np.full(3, 50.0), 1e3, exact=True, kind="ratings", value_range=edges)
    (part,), _ = next(count_pairs(census, 1.0))
    rated = kh.read([(0, 0, edges[1]), (0, 1, edges[1])], kind="ratings")
    round_ = Round("", (part,), 1.0, exact=True)
    found = round_.contribution(rated.over(items=census.earlier.items)) / round_.unit(part)
    assert found.tolist() == [1, 0, 0]


def test_a_pair_within_a_category_gets_more_of_its_users_norm():
    census = census_of(np.full(4, 50.0), 1e3, categories={"tea": [0, 1, 99], "pots": ["2"]})
    (part,), _ = next(count_pairs(census, 1.0))
    expected = np.zeros(6)
    expected[cells_of(4, 0, 0, np.array([0, 0, 1]), np.array([1, 2, 2]))] = 3, 1, 1
    found = added(part, census, (0, 0), (0, 1), (0, 2))
    assert found == pytest.approx(expected / 11**0.5, abs=2e-3)


def test_the_second_count_spends_a_user_on_the_probable_pairs():
    census = census_of(np.full(4, 50.0), 1e3)
    task = count_pairs(census, 1.0)
    (part,), _ = next(task)
    first = part.release(census.earlier.items, np.array([[9.0, -2, -2, -2, -2, 9]]), 1.0, 1e3, 0)
    (part,), _ = task.send([first])
    assert added(part, census, (0, 0), (0, 1), (0, 2)) == pytest.approx([1, 0], abs=1e-3)


def test_a_window_holds_neither_earlier_nor_later_nor_undated_events():
    census = census_of(np.full(6, 500.0), 1e4, end=100 * DAY)
    users, counts = (round_.parts[0] for round_ in list(planned(census, 5000))[:2])
    days = [69.9, 70, 99.9, 100, np.nan]
    rows = [(0, item, day * DAY) for item, day in enumerate(days)] + [(0, 1, 80 * DAY), (1, 5, 0)]
    assert added(users, census, *rows) == pytest.approx([1], abs=1e-3)
    assert added(counts, census, *rows) == pytest.approx([0, 0.707, 0.707, 0, 0, 0], abs=1e-3)


def test_aggregate_blurs_every_sum_and_covers_only_items_that_enough_stand_behind():
    allowed = np.arange(500) % 3 > 0
    rounds = list(planned(census_of(np.full(500, 9.0), 100, True, allowed, end=DAY), 5000))
    assert [bool(round_.blur) for round_ in rounds] == [False, True, True, True]
    for round_ in (rounds[0], *rounds[2:]):
        np.testing.assert_array_equal(round_.parts[0].items, np.flatnonzero(allowed))


def test_under_aggregate_no_recent_count_rests_on_few_users_or_members():
    """Items 1 to 4 have many old users. In the window, each has these users at each member."""
    lately = {0: (200, 200, 200), 1: (2, 2, 2), 2: (40, 40, 0), 3: (1, 1, 1), 4: (0, 0, 0)}

    def synced(lone_day):
        platforms = {}
        for at in range(3):
            rows = [(user, item, 0) for user in range(9) for item in lately]
            for item, users in lately.items():
                rows += [(10 + user, item, 99 * DAY) for user in range(users[at])]
            rows += [(10, 4, lone_day * DAY)] * (at == 0)
            user, item, time = zip(*rows, strict=True)
            platforms[at] = events(user, item, time=np.array(time, dtype=float))
        return kh.simulate(platforms, kh.Agreement(privacy="aggregate"), fit=False)

    inside, outside = synced(99), synced(0)
    (counts,) = (one.round for one in inside.rounds if one.round.parts[0].name == "recent counts")
    sent = sum(map(counts.contribution, inside.entered.values()))
    assert np.flatnonzero(sent).tolist() == [0, 1]
    assert all(map(np.array_equal, inside.released, outside.released))
