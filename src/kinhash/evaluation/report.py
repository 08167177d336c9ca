"""One self-contained page on what a collaboration gains and exposes."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.ticker import MaxNLocator

from kinhash.evaluation import verdict
from kinhash.evaluation.audit import Audit, audit
from kinhash.evaluation.comparison import Advance
from kinhash.evaluation.gains import Platform, Simulation, Study
from kinhash.models.held_out import ERRORS, label
from kinhash.protocol.agreement import Agreement
from kinhash.rounds.census import LEAST_MEMBERS
from kinhash.version import VERSION

_EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)


class _Axis:
    """Places some platforms' changes along a chart's side, in percent of its length."""

    def __init__(self, platforms: Iterable[Platform], metric: str) -> None:
        gains = [platform.gains[metric] for platform in platforms]
        figures = np.nan_to_num([[*gain.change, gain.pooled_change] for gain in gains])
        points = np.append(figures[:, [0, 3]], [0, verdict.WORTHWHILE])
        # A platform of two users has an enormous interval, which runs off the chart.
        reach = np.ptp(points) / 2
        shown = np.append(points, figures).clip(points.min() - reach, points.max() + reach)
        self.ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(shown.min(), shown.max())

    def at(self, change: float) -> float:
        return round(float(np.interp(change, [self.ticks[0], self.ticks[-1]], [0, 100])), 2)


def report(simulation: Simulation, study: Study, exposure: Audit | None, advance: Advance) -> str:
    """The page's HTML, from a study and any audit of it. It adds other epsilons and modes."""
    terms, method = study.run.terms, study.run.terms.method
    plain = Agreement(method=method, refine=terms.refine, seed=terms.seed, delta=terms.delta)
    wanted = [replace(plain, epsilon=epsilon) for epsilon in sorted({*_EPSILONS, terms.epsilon})]
    if len(terms.members) >= LEAST_MEMBERS:
        wanted.append(replace(plain, privacy="aggregate"))
    wanted.append(replace(plain, privacy="paper", method="lsh" if method == "factors" else method))

    curve, modes = {}, {}
    advance(0, total=len(wanted), description="Simulating other settings for the report")
    for other in wanted:
        chosen = other.privacy != "dp" or other.epsilon == terms.epsilon
        found = study if chosen and other.privacy == terms.privacy else simulation.study(other)
        if other.privacy == "dp":
            curve[other.epsilon] = found.overall
        if chosen:
            own = {metric: gain.change for metric, gain in found.overall.gains.items()}
            # Every mode's changes are measured from the same model alone.
            changes = own if other.method == method else found.against_default
            audited = exposure if exposure and found is study else audit(found.run, seed=terms.seed)
            modes[other.privacy] = other.method, changes, found.overall.bytes_sent, audited
        advance(1)

    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"percent": verdict.percent, "label": label, "tick": _tick, "number": _number}
    pages.tests["measured"] = lambda figure: figure is not None and not math.isnan(figure)
    pages.globals |= {"words": verdict, "axis": _Axis, "errors": ERRORS, "version": VERSION}
    page = pages.get_template("report.html")
    return page.render(simulation=simulation, study=study, curve=curve, modes=modes)


def _tick(change: float) -> str:
    return f"{100 * change:+.3g}%" if abs(change) > 1e-9 else "0"


def _number(figure: float, digits: int = 3) -> str:
    if math.isnan(figure):
        return "unknown"
    return f"{figure:,.0f}" if abs(figure) >= 10**digits else f"{figure:#.{digits}g}".rstrip(".")
