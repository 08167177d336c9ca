"""A study in words and tables, for someone who must decide whether to collaborate."""

import math
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit

from kinhash.evaluation.gains import Platform, Simulation, Study
from kinhash.federation.forecast import levers
from kinhash.federation.simulation import Run
from kinhash.models.held_out import ERRORS, label
from kinhash.scoring.intervals import Estimate

# A smaller gain may be real, but will hardly repay running a federation.
WORTHWHILE = 0.01

SUBJECTS = {
    "rmse": "predictions",
    "mae": "predictions",
    "ndcg": "lists of new items",
    "ndcg_repeats": "lists of items to take again",
}
_LEVERS = {
    "members": "twice as many members",
    "history": "a history twice as long",
    "epsilon": "twice the epsilon",
}
_TERMS = {
    "items": "the catalogue",
    "value_range": "the range of values",
    "ordered": "that the order of events counts (--ordered)",
    "date": "the date on which the recent window ends",
}


@dataclass(frozen=True)
class Verdict:
    """An answer and its reasons. It prints as plain words."""

    worthwhile: bool
    headline: str
    reasons: list[str]

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.reasons])


def verdict_of(study: Study) -> Verdict:
    """Worth it where some metric clearly gains 1% or more, and none clearly loses as much."""
    reasons, signs = [_sentence(study, metric) for metric in study.metrics], outcomes(study)
    gain, lose = ([name for name in signs if signs[name] == sign] for sign in (1, -1))
    reasons.append(
        f"Platforms that clearly gain {WORTHWHILE:.0%} or more: {_listed(gain) or 'none'}. "
        f"Platforms that clearly lose as much: {_listed(lose) or 'none'}."
    )
    reasons += study.warnings
    if all(one.over_rule.high < 0 for one in study.overall.gains.values()):
        return Verdict(False, "Not worth it: a simple rule does better.", reasons)
    rival = study.against_default.values()
    if rival and not any(change.low > 0 for change in rival):
        reasons.append("The default model, with nothing shared, does as well or better.")
        return Verdict(False, "Not worth it with this method.", reasons)
    overall = _sign(study.overall, 1)
    if overall < 0 or (overall == 0 and len(gain) <= len(lose)):
        return Verdict(False, "Not worth it at this size.", reasons)
    whom = "" if overall > 0 and not lose else " for some platforms"
    condition = "" if study.run.terms.privacy == "dp" else ", if users need no privacy guarantee"
    return Verdict(True, f"Worth it{whom}{condition}.", reasons)


def advice(study: Study) -> str:
    """Which of more members, a longer history and a larger epsilon is forecast to help most."""
    if study.run.terms.privacy == "paper":
        return ""
    shares = levers(study.run)
    now = shares.pop("now")
    if study.run.terms.privacy != "dp":
        del shares["epsilon"]
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    figures = _listed([f"{shares[name]:.0%} with {_LEVERS[name]}" for name in ranked])
    forecast = (
        f"By a rough forecast, {now:.0%} of what the shared counts could tell survives the noise. "
        f"That would be {figures}."
    )
    pooling_helps = any(gain.pooling_helps for gain in study.overall.gains.values())
    if not pooling_helps and not verdict_of(study).worthwhile:
        return f"Even pooling shows no clear gain, so less noise may not help. {forecast}"
    if shares[ranked[0]] - now < WORTHWHILE:
        return f"No single change of this size would help much. {forecast}"
    return f"{_LEVERS[ranked[0]].capitalize()} would help most. {forecast}"


def outcomes(study: Study) -> dict[str, int]:
    """For each platform by name, 1 for a clear gain, -1 for a clear loss, and otherwise 0."""
    tests = len(study.platforms) * len(study.metrics)
    return {platform.name: _sign(platform, tests) for platform in study.platforms}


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


def legend(simulation: Simulation) -> str:
    """How to read the `gain_tables`."""
    return (
        f"Each platform is tested on {simulation.tested}. It makes its lists or predictions by a "
        "simple rule, alone, together with the others, and as if all data were pooled. The gain is "
        "from alone to together, and one whose interval holds 0 may be chance."
    )


def gain_tables(study: Study) -> dict[str, list[dict[str, Any]]]:
    """For each metric, a title and a row for each platform."""

    def row(platform: Platform, metric: str) -> dict[str, Any]:
        gain = platform.gains[metric]
        return {
            "platform": platform.name,
            "users": platform.users,
            "tested": gain.tested,
            "simple rule": gain.rule,
            "alone": gain.alone,
            "together": gain.together,
            "pooled": gain.pooled,
            "gain": percent(gain.change.value),
            "95% interval": " to ".join(filter(None, map(percent, gain.change[1:]))),
        }

    return {
        _title(metric): [row(platform, metric) for platform in [*study.platforms, study.overall]]
        for metric in study.metrics
    }


def _title(metric: str) -> str:
    better = "lower" if metric in ERRORS else "higher"
    return f"{label(metric)} of {SUBJECTS[metric]} ({better} is better)"


def caveat(run: Run) -> str:
    """What a simulation is not."""
    words = (
        "A simulation protects nothing and charges no real ledger. It shows what one sync over the "
        "whole history would give, just after that sync."
    )
    if taken := _listed([_TERMS.get(term, term) for term in run.taken]):
        words += f" Real members must agree beforehand on what it took from the data: {taken}."
    return words


def _sentence(study: Study, metric: str) -> str:
    gain, subject = study.overall.gains[metric], SUBJECTS[metric].capitalize()
    value, low, high = gain.change
    if math.isnan(low):
        return f"{subject} could not be compared on so little data."
    found = (
        f"makes them {_size(gain.change)}" if _is_clear(gain.change) else "makes no clear change"
    )
    found += f" overall ({percent(low)} to {percent(high)})"
    if low == high == 0:
        found = "changes nothing, since the models find no use for the totals"
    against = f"With sharing, the recommender is {_size(gain.over_rule)} than the best simple rule"
    against += f", {_rule(next(iter(study.rules[metric])), metric)}"
    against += "" if _is_clear(gain.over_rule) else ", but that may be chance"
    pooling = f"Pooling all data would give {percent(gain.pooled_change)}"
    if gain.pooling_helps and low > 0 and value < gain.pooled_change:
        pooling += f", so sharing recovers {value / gain.pooled_change:.0%} of that"
    elif gain.pooled_change < -WORTHWHILE:
        pooling += ", which may mean that the platforms' users differ"
    return f"{subject}: sharing {found}. {pooling}. {against}."


def _is_clear(change: Estimate) -> bool:
    return change.low > 0 or change.high < 0


def _size(change: Estimate) -> str:
    if math.isnan(change.value):  # The figure that it is a share of is 0.
        return "no worse"
    return f"{abs(change.value):.1%} {'worse' if change.value < 0 else 'better'}"


def _rule(name: str, metric: str) -> str:
    """Popularity makes only lists, and predicts each item's damped mean."""
    return "damped item-mean" if name == "popularity" and metric in ERRORS else name


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def rules_in_words(study: Study, metric: str) -> str:
    """The simple rules' figures over all platforms."""
    figures = (f"{_rule(rule, metric)} {x:#.3g}" for rule, x in study.rules[metric].items())
    return f"The simple rule is the best of these over all platforms: {', '.join(figures)}."


def percent(share: float) -> str:
    """A change with its sign, or nothing where it could not be measured."""
    return "" if math.isnan(share) else f"{share:+z.1%}"
