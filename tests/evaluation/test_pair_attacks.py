"""The attacks on pairs, against rounds whose leak is known."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.evaluation.attacks.on_pairs import PairAttack
from kinhash.rounds.parts import Part, Round
from kinhash.scoring import splits

ITEMS = 150


def signed_items(signatures, events):
    """Each user adds the sum of their items' signatures to each of their items' rows."""
    keys = np.zeros((len(events.users), signatures.shape[1]))
    np.add.at(keys, events.pairs.user, signatures[events.pairs.item])
    return np.ones(len(events.pairs)), keys


def findings(signatures, noise=0):
    random = np.random.default_rng(0)
    data = synthetic.implicit(150, ITEMS, 450)
    data = replace(data, items=Ids(np.arange(ITEMS)))
    entered = {
        name: part.over(part.trimmed().users).ordered
        for name, part in splits.to_platforms(data, splits.in_turn(data, 3)).items()
    }
    part = Part("toy", np.arange(ITEMS), signatures.shape[1], partial(signed_items, signatures))
    toy = Round("toy", (part,), 1, exact=True)
    vectors = {name: toy.contribution(events) for name, events in entered.items()}
    spread = noise * toy.unit(part)
    total = sum(vectors.values()) + random.normal(0, spread, toy.size).astype(int)
    added = SimpleNamespace(variance=spread**2, own_variance=0, rate=spread)
    summed = SimpleNamespace(round=toy, noise=added, total=total, vectors=vectors)
    run = SimpleNamespace(entered=entered, rounds=[summed])
    return PairAttack(run, "p1", random).findings(80)


def test_an_exact_sketch_gives_lone_pairs_away_with_far_fewer_sums_than_items():
    assert findings(np.random.default_rng(1).normal(size=(ITEMS, 40))).lone_pair > 0.8


def test_light_noise_on_counts_of_pairs_blurs_one_pair_and_hides_no_long_basket():
    assert findings(np.eye(ITEMS)).lone_pair == 1
    light = findings(np.eye(ITEMS), noise=2)
    assert 0.55 < light.lone_pair < 0.8
    assert min(light.basket_item, light.basket_presence) > 0.95


def test_heavy_noise_leaves_chance():
    found = vars(findings(np.eye(ITEMS), noise=300))
    assert list(found.values()) == pytest.approx([0.5] * 3, abs=0.12)


def test_in_ordered_data_the_planted_items_are_one_basket():
    data = synthetic.implicit(600, 100, 2400, times=True)
    platforms = splits.to_platforms(data, splits.in_turn(data, 3))
    run = kh.simulate(platforms, kh.Agreement(privacy="aggregate", min_users=3), fit=False)
    attack = PairAttack(run, "p1", np.random.default_rng(0))
    assert run.terms.ordered
    assert len(attack._pair_cells(attack.watched[:24].tolist())[0]) == 24 * 23 // 2
