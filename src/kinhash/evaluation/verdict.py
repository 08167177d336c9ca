"""A study in words and tables, for someone who must decide whether to collaborate."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit

from kinhash.evaluation.exam import ERRORS, label
from kinhash.evaluation.gains import Platform, Study
from kinhash.federation.simulation import Run

# A smaller gain may be real, but will hardly repay running a federation.
WORTHWHILE = 0.01

SUBJECTS = {"rmse": "predictions", "mae": "predictions", "ndcg": "top-10 lists"}


@dataclass(frozen=True)
class Verdict:
    """An answer and its reasons. It prints as plain words."""

    worthwhile: bool
    headline: str
    reasons: list[str]

    def __str__(self) -> str:
        return " ".join([self.headline, *self.reasons])


def verdict_of(study: Study) -> Verdict:
    """Worth it where some metric clearly gains 1% or more, and none clearly loses as much."""
    reasons = [_sentence(study, metric) for metric in study.metrics]
    tests = len(study.platforms) * len(study.metrics)
    signs = [_sign(platform, tests) for platform in study.platforms]
    reasons.append(
        f"A clear gain of {WORTHWHILE:.0%} or more shows on {signs.count(1) or 'none'} of the "
        f"{len(signs)} platforms, and such a loss on {signs.count(-1) or 'none'}, "
        "allowing for how many were tested."
    )
    rival = study.against_default.values()
    if rival and not any(change.low > 0 for change in rival):
        reasons.append("The default model, with nothing shared, does as well or better.")
        return Verdict(False, "Not worth it with this method.", reasons)
    overall = _sign(study.overall, 1)
    if overall < 0 or (overall == 0 and sum(signs) <= 0):
        return Verdict(False, "Not worth it at this size.", reasons)
    whom = "" if overall > 0 and -1 not in signs else " for some platforms"
    condition = "" if study.run.terms.privacy == "dp" else ", if users need no privacy guarantee"
    return Verdict(True, f"Worth it{whom}{condition}.", reasons)


def _sign(platform: Platform, tests: int) -> int:
    """-1 for a clear and sizeable loss on any metric, or else 1 for such a gain, or else 0."""
    # Among many tests some would look clear by chance, so intervals are widened (Bonferroni).
    widening = stdtrit(platform.users - 1, 0.025 / tests) / stdtrit(platform.users - 1, 0.025)
    clear = [
        value
        for value, low, _ in (gain.change for gain in platform.gains.values())
        if abs(value) >= WORTHWHILE and abs(value) > widening * (value - low)
    ]
    return 0 if not clear else 1 if min(clear) > 0 else -1


def gain_tables(study: Study) -> dict[str, list[dict[str, Any]]]:
    """For each metric, a title and a row for each platform."""

    def row(platform: Platform, metric: str) -> dict[str, Any]:
        gain = platform.gains[metric]
        return {
            "platform": platform.name,
            "users": platform.users,
            "alone": gain.alone,
            "together": gain.together,
            "pooled": gain.pooled,
            "gain": percent(gain.change.value),
            "95% interval": " to ".join(filter(None, map(percent, gain.change[1:]))),
        }

    return {
        f"{label(metric)} ({'lower' if metric in ERRORS else 'higher'} is better)": [
            row(platform, metric) for platform in [*study.platforms, study.overall]
        ]
        for metric in study.metrics
    }


def caveat(run: Run) -> str:
    """What a simulation is not."""
    words = (
        "A simulation protects nothing and charges no real ledger; it shows what a run would give."
    )
    names = {"items": "catalogue", "value_range": "range of values"}
    if taken := " and the ".join(names[term] for term in run.taken):
        words += f" It took the {taken} from the data, which real members must agree beforehand."
    return words


def _sentence(study: Study, metric: str) -> str:
    gain, subject = study.overall.gains[metric], SUBJECTS[metric].capitalize()
    value, low, high = gain.change
    if math.isnan(low):
        return f"{subject} could not be compared on so little data."
    found = "show no clear change"
    if low > 0 or high < 0:
        found = f"get {abs(value):.1%} {'better' if value > 0 else 'worse'}"
    return (
        f"{subject} {found} overall ({percent(low)} to {percent(high)}); "
        f"pooling all data would give {percent(gain.pooled_change)}."
    )


def percent(share: float) -> str:
    """A change with its sign, or nothing where it could not be measured."""
    return "" if math.isnan(share) else f"{share:+z.1%}"
