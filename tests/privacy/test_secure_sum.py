from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from kinhash.privacy.keys import digest
from kinhash.privacy.secure_sum import masked, padded, unpadded


def mask_all(vectors):
    names = [f"member {at}" for at in range(len(vectors))]
    return [
        masked(vector, name, {p: digest(*sorted([name, p])) for p in names if p != name})
        for name, vector in zip(names, vectors, strict=True)
    ]


@pytest.mark.parametrize("members", [3, 4, 17])
def test_the_sum_is_exact_at_the_extremes(members):
    largest = (2**63 - 1) // members
    vector = np.resize(np.array([largest, -largest, 0, 1, -1]), 40_003)
    secret = digest("pad")
    total = unpadded(padded(sum(mask_all([vector] * members)), secret), secret)
    assert total[:5].tolist() == [members * largest, -members * largest, 0, members, -members]
    assert np.array_equal(total, members * vector)


def test_no_smaller_sum_and_no_padded_total_can_be_told_from_random():
    words = mask_all([np.zeros(70_000, dtype=np.int64)] * 4)
    seen = [sum(some) for count in (1, 2, 3) for some in combinations(words, count)]
    for vector in [*seen, padded(sum(words), digest("pad"))]:
        assert len(np.unique(vector)) == len(vector)
        assert stats.chisquare(np.bincount(vector.view(np.uint8))).pvalue > 1e-4
