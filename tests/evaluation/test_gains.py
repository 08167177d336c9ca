from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.data.readers.side_tables import read_attributes
from kinhash.evaluation import verdict
from kinhash.evaluation.gains import Gain, Platform, Simulation, Study
from kinhash.evaluation.platforms import Division, by_attribute, by_column, by_file, by_turn
from kinhash.evaluation.verdict import verdict_of
from kinhash.models import held_out
from kinhash.models.baselines.simple import Popularity
from kinhash.scoring import splits
from kinhash.scoring.intervals import Estimate


def test_a_platforms_figures_are_its_own_users_under_each_of_the_three_models():
    data = synthetic.ratings(150, 60, text_ids=True)
    split, platform, names = splits.by_pair(data), splits.in_turn(data, 3), ["c", "a", "b"]
    study = Simulation(Division(data, platform, names)).study(kh.Agreement(privacy="aggregate"))
    train, test = (part.take(platform[part.user] == 1) for part in split)
    models = kh.Recommender().fit(train), study.run.models["a"], kh.Recommender().fit(split.train)
    alone, together, pooled = (held_out.errors(model, test).rmse.value for model in models)

    gain = study.platforms[1].gains["rmse"]
    assert (gain.alone, gain.together, gain.pooled) == pytest.approx((alone, together, pooled))
    assert gain.change.value == pytest.approx(1 - together / alone)
    assert gain.change.low < gain.change.value < gain.change.high
    assert gain.rule == pytest.approx(held_out.errors(Popularity().fit(train), test).rmse.value)
    lists = study.overall.gains["ndcg"]
    assert lists.change.value == pytest.approx(lists.together / lists.alone - 1)
    assert sum(map(len, study.run.data.values())) == len(split.train)


def test_a_platform_alone_sees_no_other_platforms_attributes(monkeypatch):
    data, seen, fit = synthetic.ratings(30, 60), set(), kh.Model.fit

    def watched(model, events, *, users=None, **rest):
        seen.add((len(events.users), len(users.ids)))
        return fit(model, events, users=users, **rest)

    monkeypatch.setattr(kh.Model, "fit", watched)
    table = read_attributes(pl.DataFrame({"id": range(30), "age": ["young", "old"] * 15}))
    Simulation(by_turn(data, 3), users=table).study(kh.Agreement())
    assert seen == {(10, 10), (30, 30)}


def test_the_verdict_tells_of_a_platform_that_ended_early_and_of_catalogues_that_differ():
    north, south, old = (synthetic.implicit(30, 30, seed=seed, times=True) for seed in range(3))
    parts = {"north": north, "south": south, "old": old.take(old.time < np.median(old.time))}
    same = str(verdict_of(Simulation(by_file(parts)).study(kh.Agreement())))
    for at, (name, part) in enumerate(parts.items()):
        parts[name] = replace(part, items=Ids(part.items.values + 100 * at))
    other = str(verdict_of(Simulation(by_file(parts)).study(kh.Agreement())))
    assert "were not judged: old." in same
    assert "no other platform has" not in same
    assert "100% of the events are of items that no other platform has" in other


def platform_with(*changes, name="p", over_rule=0.1):
    spans = [Estimate(v, v - margin, v + margin) for v, margin in changes]
    rule = Estimate(over_rule, over_rule - 0.01, over_rule + 0.01)
    gains = [Gain(10, 1, 1, 1, 1, {}, span, 0.1, True, rule) for span in spans]
    return Platform(name, 10, dict(zip(["rmse", "ndcg"], gains, strict=True)), 0)


NOTHING, CLEAR, LOSS = (0, 0.01), (0.05, 0.01), (-0.05, 0.01)


@pytest.mark.parametrize(
    ("overall", "first", "privacy", "headline"),
    [
        ([CLEAR, NOTHING], [CLEAR, NOTHING], "dp", "Worth it."),
        ([CLEAR, CLEAR], [CLEAR, CLEAR], "aggregate", "Worth it, if users need no privacy"),
        ([NOTHING, NOTHING], [CLEAR, NOTHING], "dp", "Worth it for some platforms."),
        ([CLEAR, CLEAR], [LOSS, NOTHING], "dp", "Worth it for some platforms."),
        ([NOTHING, NOTHING], [(0.05, 0.045), NOTHING], "dp", "Not worth it at this size."),
        ([(0.005, 0.001), (0.05, 0.06)], [NOTHING, NOTHING], "dp", "Not worth it at this size."),
        ([CLEAR, LOSS], [CLEAR, CLEAR], "dp", "Not worth it at this size."),
        ([(0.5, np.nan), (np.nan, np.nan)], [NOTHING, NOTHING], "dp", "Not worth it at this size."),
    ],
)
def test_the_verdict_follows_the_numbers(overall, first, privacy, headline):
    run = SimpleNamespace(terms=SimpleNamespace(privacy=privacy))
    platforms = [
        platform_with(*first),
        *(platform_with(NOTHING, NOTHING, name=n) for n in range(9)),
    ]
    rules = {"rmse": {"item-mean": 1}, "ndcg": {"popularity": 1}}
    study = Study(run, list(rules), platforms, platform_with(*overall), rules, {}, [])
    assert verdict_of(study).headline.startswith(headline)
    outdone = replace(study, against_default={"rmse": Estimate(-0.1, -0.2, 0)})
    assert verdict_of(outdone).headline == "Not worth it with this method."
    beaten = replace(study, overall=platform_with(*overall, over_rule=-0.1))
    assert verdict_of(beaten).headline == "Not worth it: a simple rule does better."


def test_a_wide_gap_to_the_simple_rule_is_told_even_where_it_may_be_chance():
    run, overall = SimpleNamespace(terms=kh.Agreement()), platform_with(NOTHING, NOTHING)
    overall.gains["ndcg"] = replace(overall.gains["ndcg"], over_rule=Estimate(-0.63, -1.4, 0.1))
    study = Study(run, ["ndcg"], [], overall, {"ndcg": {"popularity": 1}}, {}, [])
    words = "63.0% worse than the best simple rule, popularity, but that may be chance."
    assert words in str(verdict_of(study))


@pytest.mark.parametrize(
    ("members", "history", "epsilon", "privacy", "words"),
    [
        (0.5, 0.3, 0.4, "dp", "Twice as many members would help most."),
        (0.3, 0.5, 0.6, "dp", "Twice the epsilon would help most."),
        (0.3, 0.5, 0.6, "aggregate", "A history twice as long would help most."),
        (0.2, 0.2, 0.2, "dp", "No single change"),
    ],
)
def test_the_advice_follows_the_forecast(monkeypatch, members, history, epsilon, privacy, words):
    shares = {"now": 0.2, "members": members, "history": history, "epsilon": epsilon}
    monkeypatch.setattr(verdict, "levers", lambda run: dict(shares))
    run = SimpleNamespace(terms=SimpleNamespace(privacy=privacy))
    study = Study(run, [], [], platform_with(CLEAR, CLEAR), {}, {}, [])
    assert verdict.advice(study).startswith(words)


def test_users_without_the_attribute_share_a_platform():
    table = read_attributes(pl.DataFrame({"id": [1, 2, 3, 9], "Country": ["SE", None, "DE", "FI"]}))
    users = kh.read([(user, "x") for user in (1, 2, 3, 4)]).users
    platform, names = by_attribute(users, table, "country")
    assert [names[at] for at in platform] == ["SE", "(not stated)", "DE", "(not stated)"]
    with pytest.raises(kh.KinhashError, match="they have: Country"):
        by_attribute(users, table, "city")


def test_a_user_on_two_platforms_is_two_users():
    data = kh.read([("bo", "x"), ("al", "x"), ("bo", "y"), ("bo", "z")])
    events, platform, names = by_column(data, pl.Series(["web", "shop", "shop ", "web"]))
    assert [names[at] for at in platform[events.user]] == ["web", "shop", "shop", "web"]
    assert len(events.users) == 3
    assert events.item.tolist() == data.item.tolist()
