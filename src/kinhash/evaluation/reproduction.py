"""Rerunning a paper's experiments."""

import os
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from pathlib import Path

import polars as pl

from kinhash.data import datasets
from kinhash.data.files import write_private
from kinhash.data.interactions import Interactions
from kinhash.data.limits import whole
from kinhash.data.writing import write_table
from kinhash.errors import KinhashError
from kinhash.evaluation.comparison import Advance, run_all, silent
from kinhash.evaluation.papers import figures, lsh, simhash
from kinhash.evaluation.papers.experiment import COLUMNS, Measurements

_PAPERS = {"lsh": lsh.PAPER, "simhash": simhash.PAPER}
_QUICK_REPEATS = 3


@dataclass(frozen=True)
class Claim:
    """One statement of a paper, in our words."""

    figure: str
    text: str
    held: bool
    evidence: str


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
        folder, paper, files = Path(folder), _PAPERS[self.paper], []
        check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            files.append(folder / f"{self.paper}-{name}.csv")
            write_table(table, files[-1])
        for title in paper.figures:
            name = "-".join(title.lower().replace(":", "").split())
            files.append(folder / f"{self.paper}-{name}.png")
            write_private(files[-1], figures.png(paper, title, self.numbers))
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
    usual = _QUICK_REPEATS if quick else design.repeats
    repeats, seed = whole("repeats", usual if repeats is None else repeats, 2), whole("seed", seed)
    if isinstance(data, Interactions):
        notes = [f"The data is not the paper's: {len(data):,} events of {data.schema}."]
    else:
        found = datasets.load(design.dataset, data)
        data = found.data
        notes = [f"Data: {found.credit}; {len(data):,} events of {len(data.users):,} users."]
        if len(data) < design.events:
            notes.append("This copy is a sample: it has fewer events than the published data set.")
    if data.schema.kind != design.kind:
        raise KinhashError(f"this paper needs {design.kind} data, and this is {data.schema.kind}")

    points = design.points(len(data.users), len(data.items), quick)
    sweeps = {one.sweep: [p.x for p in points if p.sweep == one.sweep] for one in points}
    sizes = "; ".join(f"{x[0]:,} to {x[-1]:,} {sweep}" for sweep, x in sweeps.items())
    notes.append(f"{repeats} repeats of: {sizes}." + " A quick run has other sizes." * quick)
    # The first job is run twice, so that compilation stays out of the times.
    jobs = [(0, points[0]), *product(range(repeats), points)]
    rows = run_all(partial(design.measure, data.ordered, seed), jobs, executor, advance)[1:]
    numbers = Measurements(pl.DataFrame(list(chain(*rows)), COLUMNS, orient="row"))
    claims = [
        Claim(figure, text, *finding)
        for figure, findings in design.claims(numbers).items()
        for text, finding in findings.items()
    ]
    return Reproduction(paper, notes, claims, numbers)


def check_folder(folder: Path) -> None:
    """Refuse, before the long work, a folder that could not be made or written to."""
    nearest = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise KinhashError(f"cannot write to {folder}: {nearest} is not a writable folder")
