"""What the value model sends and learns under "aggregate"."""

import numpy as np
import pytest

import kinhash as kh
from kinhash.algorithms.factorization import passes
from kinhash.algorithms.factorization.contribute import exact
from kinhash.algorithms.factorization.contribute.pooled import PooledFit
from kinhash.data import synthetic
from kinhash.kernels.arrays import WIDTH
from kinhash.rounds.parts import Round
from kinhash.scoring import splits

START, HOUR = 1_700_006_400, 3600


def test_the_embedding_travels_blurred_and_never_exactly(monkeypatch):
    data, blurs, contribution = (
        synthetic.qos(users=30, items=20, events=400),
        [],
        Round.contribution,
    )

    def watched(self, *arguments, **options):
        blurs.extend(self.blur for part in self.parts if part.name == "item embedding")
        return contribution(self, *arguments, **options)

    monkeypatch.setattr(Round, "contribution", watched)
    monkeypatch.setattr(passes, "walk", lambda *_: pytest.fail("an exact sum over pairs of items"))
    parts = splits.to_platforms(data, splits.in_turn(data, 3), list("abc"))
    kh.simulate(parts, kh.Agreement(privacy="aggregate"), fit=False)
    assert blurs
    assert all(blurs)


def test_exact_sums_do_not_depend_on_which_items_short_histories_pair(monkeypatch):
    def sums(step):
        """Each user rates two items, `step` apart. An item's ratings are the same for any step."""
        rows = [(u, i % 8, 1.0 + i % 4) for u in range(72) for i in (u, u + step)]
        parts = {str(n): [row for row in rows if row[0] // 24 == n] for n in range(3)}
        agreed = kh.Agreement(
            items=range(8), kind="ratings", value_range=(1, 5), privacy="aggregate"
        )
        (fit,) = kh.simulate(parts, agreed, fit=False).prior.of(PooledFit)
        return fit.total

    # The blurred embedding may depend on the pairs, so it is held still.
    monkeypatch.setattr(
        exact, "_walk", lambda _, e: (np.zeros(len(e.pairs)), np.zeros((len(e.users), WIDTH)))
    )
    np.testing.assert_allclose(sums(1), sums(3), rtol=1e-3, atol=1e-3)
    monkeypatch.setattr(exact, "_SHORTEST", 0)
    assert not np.allclose(sums(1), sums(3), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("outage", [4.0, -1.0], ids=["slow", "failing"])
def test_other_members_latest_totals_move_a_forecast(outage):
    rng, speeds = np.random.default_rng(0), {f"m{n}": 0.1 * 1.3**n for n in range(6)}

    def period(number, down=False):
        """Platform "d" never calls m0."""
        return {
            name: kh.read(
                [
                    {
                        "user": f"{name}{site}",
                        "item": mirror,
                        "rt": outage if down and mirror == "m0" else rt * rng.lognormal(0, 0.1),
                        "time": START + 2 * HOUR * number + 1800 * step,
                    }
                    for site in range(3)
                    for mirror, rt in speeds.items()
                    for step in range(4)
                    if (name, mirror) != ("d", "m0")
                ],
                kind="qos",
                better="lower",
            )
            for name in "abcd"
        }

    def belief(run):
        model = kh.Recommender().fit(own, prior=run.priors["d"])
        evidence = model.recommend("d0", candidates=["m0"]).evidence
        assert evidence["source"] == ["federation"]
        return evidence["rt"][0], evidence["success"][0]

    terms = kh.Agreement(
        items=list(speeds),
        kind="qos",
        better="lower",
        value_range=(0, 20),
        privacy="aggregate",
        period="2h",
    )
    run, beliefs = kh.simulate(first := period(0), terms, fit=False), []
    own = first["d"]
    for number, down in enumerate([False, True, False], 1):
        run = run.sync(rows := period(number, down))
        own = own.extended(rows["d"])
        beliefs.append(belief(run))
    before, (rt, success), after = beliefs
    assert rt > 1.5 or success < 0.3
    for rt, success in (before, after):
        assert rt < 0.2
        assert success > 0.8
