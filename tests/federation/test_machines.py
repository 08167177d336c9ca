"""Members with different processors must plan the same rounds, and accept each other's releases.

Run as a script, this is the other machine: it plans each saved sync again from its totals.
"""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.packing import pack, unpack
from kinhash.federation.sync_plan import SyncPlan
from kinhash.federation.totals import SignedTotal
from kinhash.privacy.keys import digest
from kinhash.rounds.releases import Prior
from kinhash.scoring.splits import in_turn, to_platforms

OLD_PROCESSOR = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4"}
CASES = [
    ("factors", "ratings", {"epsilon": 4}),
    ("factors", "ratings", {"epsilon": 200}),
    ("factors", "implicit", {"epsilon": 60}),
    ("factors", "qos", {"privacy": "aggregate"}),
    ("lsh", "ratings", {"epsilon": 60}),
    ("simhash", "qos", {"privacy": "aggregate"}),
]


def planned(path):
    """For each round of a saved sync, a hash of its plan and its packed releases."""
    terms = kh.Agreement.load(path)
    plan, rounds = SyncPlan(terms, Prior(terms.catalogue, terms.scales), 1), []
    for total in np.load(path.with_suffix(".npz")).values():
        facts = digest(*plan.round.facts())
        noise = plan.round.price(terms.sync_budget, len(terms.members), terms.tolerated)[1]
        rounds.append((facts, pack(plan.advance(total, noise.variance, 0 * total, 0)[0])))
    return rounds


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it switches off x86 instructions")
def test_an_older_processor_plans_the_same_rounds_and_nearly_the_same_hyperplanes(tmp_path):
    for number, (method, kind, terms) in enumerate(CASES):
        data = getattr(synthetic, kind)(users=2000, items=1100, events=60_000)
        platforms = to_platforms(data, in_turn(data, 3), list("abc"))
        run = kh.simulate(platforms, kh.Agreement(method=method, recent=None, **terms), fit=False)
        run.terms.save(tmp_path / f"{number}.json")
        np.savez(tmp_path / f"{number}.npz", *run.released)
    subprocess.run([sys.executable, __file__, tmp_path], env=os.environ | OLD_PROCESSOR, check=True)
    for number, case in enumerate(CASES):
        theirs = unpack(list[tuple[bytes, bytes]], (tmp_path / f"{number}.other").read_bytes())
        for own, other in zip(planned(tmp_path / f"{number}.json"), theirs, strict=True):
            assert own[0] == other[0], case
            assert SignedTotal(b"", own[1]).can_become(other[1]), case


if __name__ == "__main__":
    for path in Path(sys.argv[1]).glob("*.json"):
        path.with_suffix(".other").write_bytes(pack(planned(path)))
