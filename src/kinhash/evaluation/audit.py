"""What a curious member of a simulated run can infer."""

from dataclasses import dataclass, replace

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.data.limits import whole
from kinhash.errors import KinhashError
from kinhash.evaluation.attacks.adversary import Findings
from kinhash.evaluation.attacks.canary import epsilon_lower_bound
from kinhash.evaluation.attacks.on_index import IndexAttack, rows_sent
from kinhash.evaluation.attacks.on_pairs import PairAttack, PairFindings
from kinhash.evaluation.attacks.on_sums import SumAttack, lone_rows
from kinhash.federation.simulation import Run
from kinhash.kernels.threads import serial_blas

_RECOVERIES = 25
# Each user's contribution is made at full length, so long vectors allow fewer users.
_ENTRIES, _FEWEST = 200_000_000, 30


@dataclass(frozen=True)
class Audit:
    """What some attacks achieved. Better ones may exist. It prints as plain words.

    Attributes:
        privacy: The run's mode.
        attacker: The member who was played.
        users: How many users of other platforms were examined.
        rows_disclosed: The share of all platforms' rows that another member could read outright.
        public: The guess from items' popularity and mean values alone, to compare the others with.
        member: With the member's own data, and all that it received.
        insider: With every other user's data as well, as after subtracting two totals. Not for
            "paper", where nothing is left to subtract.
        hashes: For "paper": from the published index alone, without ids or the rows sent.
        pairs: What the member reads of pairs of items from the totals. Not for "paper".
        histories_recovered: For the LSH paper's index: the share of short histories (up to 30
            items at the published sizes) whose every item and value follow from it.
        epsilon_lower_bound: For "dp": epsilon is at least this, with 95% confidence.
        epsilon: For "dp": what the agreement promises. A bound above it shows a fault.
    """

    privacy: str
    attacker: str
    users: int
    rows_disclosed: float
    public: Findings
    member: Findings
    insider: Findings | None = None
    hashes: Findings | None = None
    pairs: PairFindings | None = None
    histories_recovered: float | None = None
    epsilon_lower_bound: float | None = None
    epsilon: float | None = None

    def __str__(self) -> str:
        attackers = {
            "From popularity alone": self.public,
            "From the hashes alone": self.hashes,
            "From all that it received": self.member,
            "Knowing all other users too": self.insider,
        }
        lines = [
            f'Member "{self.attacker}" against {self.users:,} users of other platforms, '
            f'under "{self.privacy}".',
            f"Rows disclosed outright: {self.rows_disclosed:.1%}.",
            "Each attacker names up to 10 of a user's items, and tells whether the user took "
            "part, at which chance is right 50% of the time.",
            *(f"{who}: {_in_words(found)}." for who, found in attackers.items() if found),
        ]
        if pairs := self.pairs:
            lone = "" if np.isnan(pairs.lone_pair) else f"one user's pair {pairs.lone_pair:.0%}, "
            lines.append(
                f"From the totals' pairs of items, where 50% is chance: {lone}a long basket's last "
                f"item {pairs.basket_item:.0%}, its presence {pairs.basket_presence:.0%}."
            )
        if self.histories_recovered is not None:
            lines.append(f"Short histories recovered exactly: {self.histories_recovered:.0%}.")
        if self.epsilon is not None and self.epsilon_lower_bound is not None:
            verdict = "This finds no fault, and proves nothing."
            if self.epsilon_lower_bound > self.epsilon:
                verdict = "The promise is broken."
            lines.append(
                f"Epsilon is at least {self.epsilon_lower_bound:.2f}, with 95% confidence; the "
                f"agreement promises {self.epsilon:g}. {verdict}"
            )
        return "\n".join(lines)


def audit(
    run: Run, *, member: str | None = None, users: int = 200, trials: int = 1000, seed: int = 0
) -> Audit:
    """Play a curious member against what a simulated run recorded.

    Args:
        run: What `simulate` gave. Its models are not needed.
        member: Who attacks. By default the platform with the most users, which can learn most.
        users: How many of the other platforms' users to examine, at most.
        trials: For the bound on epsilon, how many with the worst-case user and without. 1,000
            can show a bound of up to 5.6.
        seed: Picks the users and the trials.
    """
    if not isinstance(run, Run):
        raise KinhashError("audit takes what simulate returns")
    if not all(isinstance(events, Interactions) for events in run.data.values()):
        raise KinhashError("audit cannot read partitions; simulate with a sample in memory")
    for name, count, least in [("users", users, 1), ("trials", trials, 1), ("seed", seed, 0)]:
        whole(name, count, least)
    if member is None:
        member = max(run.entered, key=lambda name: len(run.entered[name].users))
    if member not in run.entered:
        raise KinhashError(f'there is no platform "{member}"; there are: {", ".join(run.entered)}')
    if not any(len(events) for name, events in run.entered.items() if name != member):
        raise KinhashError("no user of another platform took part; audit an earlier sync")
    view = run, member, np.random.default_rng(seed)
    rows = sum(len(events.pairs) for events in run.data.values())
    with serial_blas():
        if run.terms.privacy == "paper":
            return _of_index(IndexAttack(*view), users, rows_sent(run) / rows)
        attack, size = SumAttack(*view), sum(summed.round.size for summed in run.rounds)
        users = min(users, max(_FEWEST, _ENTRIES // size))
        targets = attack.sample(attack.others, users)
        findings = attack.public_guess(targets), *attack.findings(targets)
        found = Audit(run.terms.privacy, member, len(targets), lone_rows(run) / rows, *findings)
        if run.terms.privacy == "dp":
            bound = epsilon_lower_bound(run, trials, attack.random)
            found = replace(found, epsilon_lower_bound=bound, epsilon=run.guarantee.epsilon)
        return replace(found, pairs=PairAttack(*view).findings(users))


def _of_index(attack: IndexAttack, users: int, disclosed: float) -> Audit:
    if not (targets := attack.sample(attack.indexed, users)):
        raise KinhashError("this sync published no new index entries; audit an earlier one")
    (member, hashes), public = attack.findings(targets), attack.public_guess(targets)
    found = Audit("paper", attack.member, len(targets), disclosed, public, member, hashes=hashes)
    count = min(users, _RECOVERIES)
    if attack.linear and (short := attack.sample(attack.indexed, count, attack.short)):
        return replace(found, histories_recovered=float(np.mean(attack.recovers(short))))
    return found


def _in_words(found: Findings) -> str:
    values = "" if np.isnan(found.value_error) else f"values off by {found.value_error:.3f}, "
    presence = f"taking part told rightly {found.presence:.0%} of the time"
    return f"{found.history:.0%} of the items right, {values}{presence}"
