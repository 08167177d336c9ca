import numpy as np
import pytest
from ranking_worlds import clubs, events

import kinhash as kh
from kinhash.hashing import nearest as similar
from kinhash.hashing.nearest import Directions


@pytest.fixture(scope="module")
def hashed():
    random = np.random.default_rng(0)
    vectors = random.standard_normal((60_000, 64), np.float32) / np.arange(1, 65) ** 0.5
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(similar, "_HASHED_FROM", 0)
        return Directions.of(vectors, random.geometric(0.1, len(vectors)), seed=0)


def test_the_scan_ranks_by_shrunk_cosine():
    random = np.random.default_rng(0)
    vectors, support = random.normal(size=(200, 8)), random.integers(1, 30, 200)
    units = vectors * (np.sqrt(support / (support + 3)) / np.linalg.norm(vectors, axis=1))[:, None]
    likeness, excluded = units @ units[5], np.arange(200) % 2 == 0
    likeness[5] = likeness[excluded] = -1
    found, scores = Directions.of(vectors, support, seed=0).nearest(5, 10, excluded)
    assert found.tolist() == np.argsort(-likeness)[:10].tolist()
    np.testing.assert_allclose(scores, likeness[found], rtol=1e-5)


def test_the_hashed_shortlist_finds_what_the_scan_does(hashed, monkeypatch):
    exact = [Directions(hashed.vectors).nearest(own, 10)[0] for own in range(100)]
    monkeypatch.delattr(Directions, "_scanned")
    found = [hashed.nearest(own, 10)[0] for own in range(100)]
    assert np.mean([np.isin(*both) for both in zip(exact, found, strict=True)]) >= 0.95


def test_a_list_stays_full_when_most_are_barred(hashed):
    found, _ = hashed.nearest(1, 10, np.arange(60_000) % 500 != 0)
    assert len(found) == 10
    assert not (found % 500).any()


def test_sharing_one_item_ranks_below_agreeing_on_many():
    data = clubs()
    rows = {200: range(0, 30, 3), 201: range(3, 33, 3), 202: [0], 203: [0]}
    user, item = zip(*((u, i) for u, items in rows.items() for i in items), strict=True)
    model = kh.Recommender().fit(events([*data.user, *user], [*data.item, *item]))
    likeness = dict(model.similar_users(200, 200))
    assert likeness[201] > 0.95 * max(likeness.values())  # The whole club has the same taste.
    assert likeness[201] > 2 * max(dict(model.similar_users(202, 200))[203], likeness[202])
