"""`kinhash`, keeping a tally that owes nothing to the ledger in the file that TALLY names.

Without TALLY, it draws the noise that `simulate` does, so that their totals can be compared.
Its clock stands at the time in the file that CLOCK names, if there is one.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from kinhash.cli.main import main
from kinhash.federation import sending
from kinhash.federation.member import Member
from kinhash.privacy.keys import digest
from kinhash.privacy.noise import Noise
from kinhash.rounds.parts import Round

PROGRAM = [sys.executable, __file__]


def tally_in(path):
    """For each vector that entered a secure sum, each user in it with a month and a rho."""
    # A kill can cut a line short, and the next process begins a new one.
    lines = [json.loads(line) for line in path.read_text().split("\n") if line.endswith("}")]
    made = {line["vector"]: line for line in lines if "users" in line}
    sent = {line["vector"]: line for line in lines if "round" in line}
    return [made[vector] | line for vector, line in sent.items()]


def attempts_in(path):
    """Each time that a vector entered a secure sum."""
    lines = path.read_text().split("\n") if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}") and '"context"' in line]


def watch():
    contribution, draw, secure_total = Round.contribution, Noise.draw, sending.secure_total
    last = {}

    def write(vector, **facts):
        line = json.dumps({"vector": hashlib.sha256(vector.tobytes()).hexdigest()} | facts)
        with Path(os.environ["TALLY"]).open("a") as file:
            file.write(f"\n{line}\n")

    def drawing(self, size, key):
        variance = 2 * self.rate * (self.members - self.colluders)
        variances = {"variance": variance, "own_variance": 2 * self.rate}
        last.update(vector=draw(self, size, key), variance=variance, variances=variances, users=[])
        return last["vector"].copy()

    def contributing(self, events, norm):
        times = np.zeros(len(events)) if events.time is None else events.time
        months = times.astype("datetime64[s]").astype("datetime64[M]").astype(int)
        rho = norm**2 / (2 * last["variance"]) * (1 + 3 / last["variance"])
        users = {*zip(events.users.values[events.user].tolist(), months.tolist(), strict=True)}
        last["users"] += [(*user, rho) for user in users]
        last["vector"] += (sums := contribution(self, events, norm))
        write(last["vector"], users=last["users"], **last["variances"])
        return sums

    def summing(talk, label, vector, collector):
        write(vector, round=label, context=talk.context.hex(), members=talk.present)
        return secure_total(talk, label, vector, collector)

    Round.contribution, Noise.draw, sending.secure_total = contributing, drawing, summing


def simulated_key(member):
    name = member.agreement().name_of(member.identity)
    return digest(f"0 {name}", str(len(member.log())))


if __name__ == "__main__":
    if "TALLY" in os.environ:
        watch()
    else:
        Member._noise_key = simulated_key
    if clock := os.environ.get("CLOCK"):
        time.time = lambda: float(Path(clock).read_text())
    sys.exit(main())
