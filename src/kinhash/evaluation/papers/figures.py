"""Redrawing a paper's figures, with error bars."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kinhash.evaluation.papers.experiment import Measurements, Paper
from kinhash.scoring.intervals import Estimate

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#56B4E9", "#009E73", "#E69F00", "#CC79A7", "#D55E00", "#666666")
_MARKERS = "osD^vPX"
_LOGARITHMIC = ("request_ms", "fit_seconds", "friends")


def png(paper: Paper, title: str, numbers: Measurements) -> bytes:
    """One of a paper's figures, with a line for each method in each panel."""
    panels = paper.figures[title]
    rows, columns = -(-len(panels) // 2), min(len(panels), 2)
    figure = Figure((2.2 + 3.9 * columns, 0.4 + 3 * rows), dpi=100, layout="constrained")
    figure.suptitle(title, x=0.01, ha="left")
    for at, (sweep, metric) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, at)
        axes.set(xlabel=paper.labels[sweep], ylabel=paper.labels[metric])
        _draw(axes, numbers, sweep, metric)
    # All panels of a figure show the same methods.
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(drawn := io.BytesIO(), format="png")
    return drawn.getvalue()


def _draw(axes: Axes, numbers: Measurements, sweep: str, metric: str) -> None:
    log = metric in _LOGARITHMIC
    for at, method in enumerate(numbers.methods(sweep, metric)):
        points, values = numbers.table(sweep, method, metric)
        mean, _, high = np.transpose([Estimate.of_repeats(repeats) for repeats in values])
        # On a logarithmic axis a bar cannot reach zero.
        bars = np.minimum(high - mean, mean * (0.9 if log else 1)), high - mean
        look: dict[str, Any] = {"color": _COLOURS[at], "marker": _MARKERS[at], "label": method}
        axes.errorbar(points, mean, bars, capsize=2, markersize=4, linewidth=1.3, **look)
        axes.set_xticks(points)
    if log:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.locator_params(axis="y", subs=(1, 2, 5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e4e4e4")
