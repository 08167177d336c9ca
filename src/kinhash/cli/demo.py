"""`kinhash demo`."""

import textwrap
from typing import Any

from kinhash.cli.options import Epsilon, Json, Method, Privacy, Refine, Seed
from kinhash.cli.output import progress, say, show_json, show_table
from kinhash.cli.source import Source, reads_data

_WIDTH = 88


@reads_data
def demo(
    source: Source | None = None,
    method: Method = "factors",
    privacy: Privacy = "dp",
    epsilon: Epsilon = 4.0,
    refine: Refine = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Walk three platforms through a collaboration, on generated data or on DATA."""
    from kinhash.evaluation.demo import demo_steps
    from kinhash.protocol.agreement import Agreement

    choices: dict[str, Any] = {"method": method, "privacy": privacy}
    terms = Agreement(epsilon=epsilon, refine=refine, seed=seed, **choices)
    data = source.read() if source else None
    with progress("Simulating (a first run also compiles)"):
        steps = demo_steps(terms, data)
    if as_json:
        show_json({"generated": data is None, "steps": steps})
        return
    for number, step in enumerate(steps, start=1):
        text = "\n".join(textwrap.fill(line, _WIDTH) for line in step.text.splitlines())
        say(f"{number}. {step.title}\n\n{text}\n")
        for title, rows in step.tables.items():
            show_table(rows, title)
            say()
    say("For your own data: kinhash simulate DATA --platforms 10 -o report.html")
