"""What the commands that measure have in common."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from kinhash.scoring.intervals import Estimate

Method = Annotated[str, Option(metavar="NAME", help="factors, lsh or simhash.")]
Privacy = Annotated[str, Option(metavar="MODE", help="dp, aggregate or paper.")]
Epsilon = Annotated[float, Option(help="Each user's budget under dp. Lower is more private.")]
Refine = Annotated[bool, Option("--refine", help="Improve on a paper's method.")]
SplitBy = Annotated[
    str, Option(metavar="random|time", help="Hold out random pairs, or the latest events.")
]


def with_intervals(column: list[Estimate]) -> list[str]:
    """Values and their margins, with as many decimals as the largest needs. NaN is left blank."""
    largest = max((figure.value for figure in column if figure.value > 0), default=1)
    digits = max(3, 1 - math.floor(math.log10(largest)))

    def shown(value: float, low: float, high: float) -> str:
        margin = f" ± {high - value:.{digits}f}" if high > value else ""
        return "" if math.isnan(value) else f"{value:.{digits}f}{margin}"

    return [shown(*figure) for figure in column]
