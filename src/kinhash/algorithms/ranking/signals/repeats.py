"""How often and how lately a user has taken each of their own items.

Time-decayed personal frequency, as in TIFU-KNN (Hu et al. 2020, "Modeling personalized item
frequency information for next-basket recommendation").
"""

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.histories import Histories
from kinhash.kernels.arrays import Floats

# Each feature's usual weight, in the order of `features`.
USUAL = {
    "seen": 0.0,
    "times taken": settings.USUAL_WEIGHT / 2,
    "amount": 0.0,
    "lately taken 1": settings.USUAL_WEIGHT / 2,
    "lately taken 2": settings.USUAL_WEIGHT / 2,
    "time since": 0.0,
    "due": 0.0,
    "baskets": 0.0,
    "variety": 0.0,
}
# Those that are the same for all of a user's items.
OF_USER = "seen", "baskets", "variety"


def features(histories: Histories) -> Floats:
    """Features x pairs."""
    age, user, moment = histories.age, histories.user, settings.HALF_LIVES[0]
    times = histories.times
    latest, first = histories.of_pairs(np.minimum, age), histories.of_pairs(np.maximum, age)
    lately = [histories.of_pairs(np.add, np.exp2(age / -h)) for h in settings.HALF_LIVES[-2:]]
    # A pair is due when the time since its last event is near its mean gap, if that is well known.
    lateness = (latest + moment) * (times - 1) / (first - latest + moment)
    due = np.minimum(lateness, 1 / np.maximum(lateness, 1)) * (1 - 1 / times)
    logs = np.log([*(count + settings.PSEUDO_COUNT for count in lately), latest + moment, times])
    baskets = np.log(histories.greatest(histories.step + 1.0)[user])
    variety = np.log(np.diff(histories.starts)[user])
    rows = np.ones(len(user)), logs[3], histories.intensity, *logs[:3], due, baskets, variety
    return np.array(rows)
