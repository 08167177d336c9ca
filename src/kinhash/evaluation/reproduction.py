"""Rerunning a paper's experiments."""

from __future__ import annotations

import os
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from kinhash.data import datasets
from kinhash.data.files import write_private
from kinhash.data.interactions import Interactions
from kinhash.data.limits import whole
from kinhash.data.writing import write_table
from kinhash.errors import KinhashError
from kinhash.evaluation.grid import Advance, run_grid, silent
from kinhash.evaluation.papers import lsh, simhash
from kinhash.evaluation.papers.claims import Claim
from kinhash.evaluation.papers.figures import Plot
from kinhash.evaluation.papers.measurements import Cell, Measurements

_PAPERS: dict[str, Any] = {"lsh": lsh, "simhash": simhash}
_QUICK_REPEATS = 3


@dataclass(frozen=True, eq=False)
class Reproduction:
    """What a paper's experiments gave. It prints as the claims, each marked as held or not.

    Attributes:
        paper: "lsh" or "simhash".
        notes: The data, the repeats, and where the run departs from the paper's.
        claims: Each with its `figure`, its `text`, whether it `held`, and the `evidence`.
        numbers: Every measurement. `numbers.summary()` gives means and intervals.
    """

    paper: str
    notes: list[str]
    claims: list[Claim]
    numbers: Measurements

    def __str__(self) -> str:
        lines = [
            f"{'held' if claim.held else 'NOT HELD':8}  Figure {claim.figure}. {claim.text}.\n"
            f"{'':10}{claim.evidence}"
            for claim in self.claims
        ]
        held = sum(claim.held for claim in self.claims)
        return "\n".join([*self.notes, "", *lines, "", f"{held} of {len(lines)} claims held."])

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the figures as PNG and the numbers and claims as CSV, and give the files."""
        tables = {
            "repeats": self.numbers.frame.fill_nan(None),
            "numbers": self.numbers.summary(),
            "claims": pl.DataFrame(self.claims),
        }
        plots: list[Plot] = _PAPERS[self.paper].PLOTS
        folder, files = Path(folder), []
        check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            files.append(folder / f"{self.paper}-{name}.csv")
            write_table(table, files[-1])
        for plot in plots:
            files.append(folder / f"{self.paper}-{plot.name}.png")
            write_private(files[-1], plot.png(self.numbers))
        files.append(folder / f"{self.paper}-summary.txt")
        write_private(files[-1], f"{self}\n".encode())
        return files


def reproduce(
    paper: str,
    data: Interactions | str | os.PathLike[str] | None = None,
    *,
    quick: bool = False,
    repeats: int | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    advance: Advance = silent,
) -> Reproduction:
    """Run a paper's four experiments, and judge its claims from the numbers.

    Args:
        paper: "lsh" or "simhash".
        data: The file or folder of the paper's data set, by default sought under `KINHASH_DATA`
            and among the downloads. Or other events of the same kind, as `read` gives them.
        quick: Use fewer and smaller sizes, and 3 repeats.
        repeats: By default 5 for "lsh" and 10 for "simhash".
        seed: Of the first repeat.
        executor: Runs the repeats. By default they take turns, which the timings need.
        advance: Told of progress, as `advance(steps, total=)`.
    """
    if paper not in _PAPERS:
        raise KinhashError(f'there is no paper "{paper}"; choose from: {", ".join(_PAPERS)}')
    design = _PAPERS[paper]
    repeats = (_QUICK_REPEATS if quick else design.REPEATS) if repeats is None else repeats
    whole("repeats", repeats, least=2)
    whole("seed", seed)
    events, notes = _events(design, data)
    if events.schema.kind != design.KIND:
        raise KinhashError(f"this paper needs {design.KIND} data, and this is {events.schema.kind}")
    events = design.prepared(events).ordered
    sweeps = design.points(events, quick)
    notes.append(
        f"{repeats} repeats of: "
        + "; ".join(f"{x[0]:,} to {x[-1]:,} {sweep}" for sweep, x in sweeps.items())
        + (". A quick run has other sizes than the paper." if quick else ".")
    )
    cells = [Cell(s, x, repeat) for repeat in range(repeats) for s in sweeps for x in sweeps[s]]
    # The first cell is run twice, so that compilation stays out of the times.
    work = partial(design.measure, events, quick, seed)
    numbers = Measurements.of(cells, run_grid(work, [cells[0], *cells], executor, advance)[1:])
    return Reproduction(paper, notes, design.claims(numbers), numbers)


def check_folder(folder: Path) -> None:
    """Refuse, before the long work, a folder that could not be made or written to."""
    nearest = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise KinhashError(f"cannot write to {folder}: {nearest} is not a writable folder")


def _events(design: Any, data: Any) -> tuple[Interactions, list[str]]:
    if isinstance(data, Interactions):
        return data, [f"The data is not the paper's: {len(data):,} events of {data.schema}."]
    found = datasets.load(design.DATASET, data)
    sizes = f"{len(found.data):,} events of {len(found.data.users):,} users"
    notes = [f"Data: {found.credit}; {sizes}."]
    if len(found.data) < design.EVENTS:
        notes.append("This copy is a sample: it has fewer events than the published data set.")
    return found.data, notes
