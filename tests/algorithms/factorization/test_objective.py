"""The sweeps against the evidence lower bound, written out in NumPy."""

import numpy as np
import pytest

from kinhash.algorithms.factorization import inference, passes, settings
from kinhash.algorithms.factorization.inference import Inference
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data import synthetic
from kinhash.kernels.arrays import WIDTH


def lower_bound(data, model, users):
    """The expected log-likelihood, less each side's divergence from its prior."""
    x, v = users.take(data.user), model.items.take(data.item)
    errors = model.transform.standard(data.values[:, 0]) - (x.mean * v.mean).sum(1, dtype=float)
    squares = errors**2 + ((x.mean**2 + x.variance) * v.variance + x.variance * v.mean**2).sum(1)
    precision = model.precision * x.noise_precision * v.noise_precision
    bound = np.sum(np.log(precision) - precision * squares) / 2

    summed = np.zeros((len(data.users), WIDTH))
    np.add.at(summed, data.user, model.feedback.embedding[data.item])
    for rows, prior, groups in [
        (users, model.user_prior, model.feedback.of_users(data.pairs.lengths, summed)),
        (model.items, model.item_prior, model.feedback.of_items()),
    ]:
        free, features, tau = prior.free[0] > 0, np.hstack(groups), rows.noise_precision
        ratio, gaps = (
            (rows.variance * prior.precision)[:, free],
            rows.mean - features @ prior.weights,
        )
        bound -= np.sum(ratio - 1 - np.log(ratio) + (prior.precision * gaps**2)[:, free]) / 2
        # The weights are integrated out of their Gaussian prior, which leaves an Occam factor.
        fit = (features**2).sum(0)[:, None] * prior.precision * prior.free
        bound -= np.sum(prior.ridge * prior.weights**2 + np.log1p(fit / prior.ridge)) / 2
        # The rows' noise precisions have a Gamma prior.
        bound += settings.PRIOR_COUNT * np.sum(np.log(tau) - tau + 1) / 2
    return bound


def bounds_by_sweep(seed):
    data = synthetic.ratings(users=300, items=120, events=9000, seed=seed).trimmed().ordered
    source, transform = passes.ValueSource(seed), Transform(0, None, 3.5, 1.0)
    first = inference.start(data, source, transform, 0.0, seed)
    run, bounds = Inference(first, passes.Population(source), [], gaussian_sweeps=2), []
    for _ in range(15):
        run.sweep(data, 1)
        bounds.append(lower_bound(data, run.model, passes.user_rows(data, run.orders())[1]))
    return bounds


@pytest.mark.parametrize("seed", range(3))
def test_no_sweep_lowers_the_bound(seed, monkeypatch):
    learned = bounds_by_sweep(seed)
    # MacKay's rule for the priors' precisions is a fixed-point step, and need not always climb.
    monkeypatch.setattr(settings, "PATIENCE", 99)
    fixed = bounds_by_sweep(seed)
    assert (np.diff(fixed) > 0).all()
    assert learned[-1] > fixed[-1]
