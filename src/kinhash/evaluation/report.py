"""One self-contained page on what a collaboration gains and exposes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.ticker import MaxNLocator

from kinhash.evaluation.audit import Audit, audit
from kinhash.evaluation.gains import Gain, Platform, Scenario, Study
from kinhash.evaluation.grid import Advance, silent
from kinhash.evaluation.splitting import HELD_OUT
from kinhash.evaluation.task import ERRORS, label
from kinhash.evaluation.verdict import (
    SUBJECTS,
    WORTHWHILE,
    advice,
    caveat,
    outcomes,
    percent,
    rules_in_words,
    verdict_of,
)
from kinhash.protocol.agreement import Agreement
from kinhash.rounds.census import LEAST_MEMBERS
from kinhash.version import VERSION

_EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)


@dataclass(frozen=True)
class _Mode:
    method: str
    overall: Platform
    audit: Audit


@dataclass(frozen=True)
class _Axis:
    """Places changes along a chart's side, in percent of its length."""

    ticks: list[float]

    @staticmethod
    def over(gains: Iterable[Gain]) -> _Axis:
        # A platform of two users has an enormous interval, which runs off the chart.
        figures = np.array([[*gain.change, gain.pooled_change] for gain in gains])
        points = np.nan_to_num(np.append(figures[:, [0, 3]], [0, WORTHWHILE]))
        reach = np.ptp(points) / 2
        points = np.append(points, np.nan_to_num(figures)).clip(
            points.min() - reach, points.max() + reach
        )
        return _Axis(
            list(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(min(points), max(points)))
        )

    def at(self, change: float) -> float:
        return round(float(np.interp(change, [self.ticks[0], self.ticks[-1]], [0, 100])), 2)


def report(scenario: Scenario, study: Study, advance: Advance = silent) -> str:
    """The page's HTML. It repeats the study at other epsilons and in the other modes."""
    terms = study.run.terms
    method = terms.method
    plain = Agreement(method=method, refine=terms.refine, seed=terms.seed, delta=terms.delta)
    epsilons = sorted({*_EPSILONS, terms.epsilon})
    wanted = [replace(plain, epsilon=epsilon) for epsilon in epsilons]
    if len(terms.members) >= LEAST_MEMBERS:
        wanted.append(replace(plain, privacy="aggregate"))
    wanted.append(replace(plain, privacy="paper", method="lsh" if method == "factors" else method))

    curve, modes = {}, {}
    advance(0, total=len(wanted), description="Simulating other settings for the report")
    for other in wanted:
        chosen = other.privacy != "dp" or other.epsilon == terms.epsilon
        found = study if chosen and other.privacy == terms.privacy else scenario.study(other)
        if other.privacy == "dp":
            curve[other.epsilon] = found.overall
        if chosen:
            overall = found.overall
            if other.method != method:
                overall = _against(overall, found)
            modes[other.privacy] = _Mode(other.method, overall, audit(found.run, seed=terms.seed))
        advance(1)

    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"percent": percent, "label": label, "tick": _tick, "number": _number}
    pages.tests["measured"] = lambda figure: figure is not None and not math.isnan(figure)
    return pages.get_template("report.html").render(
        study=study,
        terms=terms,
        verdict=verdict_of(study),
        caveat=caveat(study.run),
        outcomes=outcomes(study),
        rules_in_words=partial(rules_in_words, study),
        advice=advice(study),
        curve=curve,
        modes=modes,
        split=HELD_OUT[scenario.how],
        events=len(scenario.split.train) + len(scenario.split.test),
        held_out=len(scenario.split.test),
        axis=lambda rows, metric: _Axis.over(row.gains[metric] for row in rows),
        subjects=SUBJECTS,
        errors=ERRORS,
        worthwhile=WORTHWHILE,
        version=VERSION,
    )


def _against(overall: Platform, study: Study) -> Platform:
    """With changes measured from the default model alone, as the other modes' are."""
    changes = study.against_default.items()
    return replace(overall, gains={m: replace(overall.gains[m], change=c) for m, c in changes})


def _tick(change: float) -> str:
    return f"{100 * change:+.3g}%" if abs(change) > 1e-9 else "0"


def _number(figure: float, digits: int = 3) -> str:
    if math.isnan(figure):
        return "unknown"
    return f"{figure:,.0f}" if abs(figure) >= 10**digits else f"{figure:#.{digits}g}".rstrip(".")
