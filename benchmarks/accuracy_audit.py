"""What the audit finds in each mode over 10 platforms, on MovieLens-1M and BMS-WebView-2.

python benchmarks/accuracy_audit.py [ratings] [sessions]
"""

import sys

import numpy as np
import protocols

import kinhash as kh
from kinhash.evaluation.attacks.on_index import IndexAttack
from kinhash.evaluation.attacks.on_pairs import PairAttack

MODES = [("factors", "dp"), ("factors", "aggregate"), ("simhash", "paper"), ("lsh", "paper")]
BANDS = [(1, 20), (21, 30), (31, 40)]


def exact_recovery(run):
    attack = IndexAttack(run, next(iter(run.data)), np.random.default_rng(0))
    for least, most in BANDS:
        short = attack.sample(attack.indexed, 1000, most)
        targets = [target for target in short if len(target.items) >= least]
        found = attack.recovers(targets[:: len(targets) // 25][:25])
        print(f"Every rating recovered, of users with {least} to {most}: {sum(found)} of 25")


def ratings():
    platforms = {name: task.train for name, task in protocols.movielens().platforms(10).items()}
    for method, privacy in MODES:
        run = kh.simulate(platforms, kh.Agreement(method=method, privacy=privacy), fit=False)
        print(f"\n{method}", kh.audit(run, users=1000 if privacy == "paper" else 200), flush=True)
    exact_recovery(run)


def sessions():
    platforms = {name: task.train for name, task in protocols.bms_webview().platforms(10).items()}
    for privacy in ("dp", "aggregate"):
        run = kh.simulate(platforms, kh.Agreement(privacy=privacy), fit=False)
        print(f"\n{kh.audit(run)}")
        # The audit affords few trials on rounds this long.
        attack = PairAttack(run, next(iter(run.data)), np.random.default_rng(0))
        print("In 200 trials:", attack.findings(200), flush=True)


if __name__ == "__main__":
    for part in (ratings, sessions):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
