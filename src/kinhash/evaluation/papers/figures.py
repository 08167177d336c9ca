"""Redrawing a paper's figures, with error bars."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kinhash.evaluation.papers.measurements import Measurements
from kinhash.scoring.intervals import Estimate

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#56B4E9", "#009E73", "#E69F00", "#CC79A7", "#D55E00", "#666666")
_MARKERS = "osD^vPX"


class Panel(NamedTuple):
    """One metric along one sweep, with a line for each method."""

    sweep: str
    metric: str
    x_label: str
    y_label: str
    log: bool = False


@dataclass(frozen=True)
class Plot:
    """A figure of the paper."""

    name: str
    title: str
    panels: list[Panel]

    def png(self, numbers: Measurements) -> bytes:
        """The figure as an image."""
        rows, columns = -(-len(self.panels) // 2), min(len(self.panels), 2)
        figure = Figure((2.2 + 3.9 * columns, 0.4 + 3 * rows), dpi=100, layout="constrained")
        figure.suptitle(self.title, x=0.01, ha="left")
        methods = list(dict.fromkeys(m for p in self.panels for m in numbers.methods(*p[:2])))
        lines: dict[str, Artist] = {}
        for at, panel in enumerate(self.panels, start=1):
            axes = figure.add_subplot(rows, columns, at)
            _draw(axes, panel, numbers, methods)
            handles, labels = axes.get_legend_handles_labels()
            lines |= dict(zip(labels, handles, strict=True))
        figure.legend(list(lines.values()), list(lines), loc="outside right center", frameon=False)
        figure.savefig(drawn := io.BytesIO(), format="png")
        return drawn.getvalue()


def _draw(axes: Axes, panel: Panel, numbers: Measurements, methods: list[str]) -> None:
    for method in numbers.methods(panel.sweep, panel.metric):
        points, values = numbers.table(panel.sweep, method, panel.metric)
        mean, _, high = np.transpose([Estimate.of_repeats(repeats) for repeats in values])
        # On a logarithmic axis a bar cannot reach zero.
        bars = np.minimum(high - mean, mean * (0.9 if panel.log else 1)), high - mean
        style = methods.index(method) % len(_COLOURS)
        look = {"color": _COLOURS[style], "marker": _MARKERS[style], "label": method}
        axes.errorbar(points, mean, bars, capsize=2, markersize=4, linewidth=1.3, **look)  # type: ignore[arg-type]
        axes.set_xticks(points)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label, yscale="log" if panel.log else "linear")
    if panel.log:
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.locator_params(axis="y", subs=(1, 2, 5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e4e4e4")
