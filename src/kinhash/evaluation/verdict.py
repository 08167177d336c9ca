"""Whether a collaboration is worth it, in words for someone who must decide."""

from __future__ import annotations

import math
from dataclasses import dataclass

from kinhash.collaboration.simulation import Run
from kinhash.evaluation.gains import Study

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
    changes = {metric: gain.change for metric, gain in study.overall.gains.items()}
    helps = any(c.low > 0 and c.value >= WORTHWHILE for c in changes.values())
    harms = any(c.high < 0 and c.value <= -WORTHWHILE for c in changes.values())
    reasons = [_sentence(study, metric) for metric in study.metrics]
    ahead = [p for p in study.platforms if any(g.change.low > 0 for g in p.gains.values())]
    behind = [p for p in study.platforms if any(g.change.high < 0 for g in p.gains.values())]
    reasons.append(
        f"Of {len(study.platforms)} platforms, {len(ahead) or 'none'} can see a clear gain in "
        f"their own figures, and {len(behind) or 'none'} a clear loss."
    )
    rival = study.against_default.values()
    if rival and not any(change.low > 0 for change in rival):
        reasons.append("The default model, with nothing shared, does as well or better.")
        return Verdict(False, "Not worth it with this method.", reasons)
    if not helps or harms:
        return Verdict(False, "Not worth it at this size.", reasons)
    if study.run.terms.privacy == "dp":
        return Verdict(True, "Worth it.", reasons)
    return Verdict(True, "Worth it only if users need no privacy guarantee.", reasons)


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
        f"{subject} {found} ({percent(low)} to {percent(high)}); "
        f"pooling all data would give {percent(gain.pooled_change)}."
    )


def percent(share: float) -> str:
    """A change with its sign, or nothing where it could not be measured."""
    return "" if math.isnan(share) else f"{share:+z.1%}"
