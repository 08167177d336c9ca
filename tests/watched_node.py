"""`kinhash`, keeping a tally that owes nothing to the ledger in the file that TALLY names."""

import hashlib
import json
import os
import sys
from pathlib import Path

import numpy as np

from kinhash.cli.main import main
from kinhash.federation import sending
from kinhash.privacy.noise import Noise
from kinhash.rounds.parts import Round

PROGRAM = [sys.executable, __file__]


def tally_in(path):
    """For each vector that entered a secure sum, who was in it and under what noise."""
    # A kill can cut a line short, and the next process begins a new one.
    lines = [json.loads(line) for line in path.read_text().split("\n") if line.endswith("}")]
    made = {line["vector"]: line for line in lines if "users" in line}
    sent = {line["vector"]: line for line in lines if "round" in line}
    return [made[vector] | line for vector, line in sent.items()]


def watch():
    contribution, draw, secure_total = Round.contribution, Noise.draw, sending.secure_total
    last = {}

    def write(vector, **facts):
        line = json.dumps({"vector": hashlib.sha256(vector.tobytes()).hexdigest()} | facts)
        with Path(os.environ["TALLY"]).open("a") as file:
            file.write(f"\n{line}\n")

    def contributing(self, events):
        times = np.zeros(len(events)) if events.time is None else events.time
        quarters = times.astype("datetime64[s]").astype("datetime64[M]").astype(int) // 3
        users = sorted({*zip(events.users.values[events.user], quarters.tolist(), strict=True)})
        last.update(users=users, bound=self.bound, sums=contribution(self, events))
        return last["sums"].copy()

    def drawing(self, size, key):
        noise = draw(self, size, key)
        variance = 2 * self.rate * (self.members - self.colluders)
        rho = last["bound"] ** 2 / (2 * variance) * (1 + 3 / variance)
        write(last["sums"] + noise, users=last["users"], rho=rho)
        return noise

    def summing(talk, label, vector, collector):
        write(vector, round=label)
        return secure_total(talk, label, vector, collector)

    Round.contribution, Noise.draw, sending.secure_total = contributing, drawing, summing


if __name__ == "__main__":
    watch()
    sys.exit(main())
