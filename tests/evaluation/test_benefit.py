from dataclasses import replace

import numpy as np
import pytest

from kinhash import KinhashError
from kinhash.data import synthetic
from kinhash.data.fingerprints import fingerprints
from kinhash.node.benefit import _change, hold_out_unused
from kinhash.scoring.metrics import mean_of

EVENTS = synthetic.implicit(80, 60, times=True)
# A sync used the earlier events, but for those of a few users.
USED = (EVENTS.time < np.median(EVENTS.time)) & (EVENTS.user >= 10)


@pytest.mark.parametrize("split", [None, "last", "random"])
def test_a_node_is_tested_on_no_event_that_a_sync_used(split):
    how, (train, test) = hold_out_unused(EVENTS, ~USED, split, None, 0)
    assert how == (split or "time")
    assert len(train) + len(test) == len(EVENTS)
    assert not np.isin(fingerprints(test), fingerprints(EVENTS)[USED]).any()
    assert (test.time.min() > EVENTS.time[USED].max()) == (split != "random")
    assert (test.time.min() > train.time.max()) == (split is None)


def test_without_times_the_split_is_random_and_too_few_users_are_refused():
    assert hold_out_unused(replace(EVENTS, time=None), ~USED, None, None, 0)[0] == "random"
    with pytest.raises(KinhashError, match="under 20 users"):
        hold_out_unused(EVENTS, EVENTS.user < 10, None, None, 0)
    with pytest.raises(KinhashError, match="between 0 and 1"):
        hold_out_unused(EVENTS, ~USED, None, 3, 0)


def test_a_lower_error_and_a_higher_score_are_both_better():
    low, high = (mean_of(np.linspace(1, top, 30), np.arange(30), 30) for top in (2, 3))
    assert [_change(name, high, low).verdict for name in ("MAE", "nDCG@10")] == ["better", "worse"]
