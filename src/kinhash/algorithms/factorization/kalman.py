"""The Kalman filter behind `drift`, for a sum of states that wander and sometimes jump.

A call's residual is the sum of its states, plus noise. Each state is an Ornstein-Uhlenbeck process.
A surprise has rival explanations: noise, a spike in that one call, or a jump of one state. The
filter weighs them, and keeps the mean and variance of their mixture (assumed-density filtering;
Harrison and Stevens 1976, "Bayesian forecasting"). Spikes and jumps have Student's tails with two
degrees of freedom, so that one far greater than any seen before is still followed.
"""

import math
from typing import Any

import numpy as np

from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import kernel

SERVICE, SITE, PAIR, LASTING = range(4)  # a call's states
STATES = 4
SPIKE, NOISE = 4, 5  # the explanations that follow the states' jumps
# A state's row. `JUMPED` is how strongly its last call suggested a jump, signed for a bound.
# `SURPRISE` is that call's forecast error, and `SQUARES` the sum of all its calls' squared ones.
# `TIME` is NaN before its first call.
MEAN, VARIANCE, TIME, JUMPED, SURPRISE, CALLS, SQUARES = range(7)
FIELDS = 7

_REFUTED = 0.05  # the usual level of significance


@kernel
def run(
    calls: Any, slots: Ints, dynamics: Any, rows: Floats, before: Floats, found: Floats
) -> None:
    """Take in calls one by one. It also runs uncompiled, as `run.__wrapped__`.

    Args:
        calls: Arrays of time, residual and side. The side is 0 for an exact residual, 1 where the
            true one is above it, and -1 where it is below.
        slots: (calls, STATES), the rows of each call's states.
        dynamics: `Dynamics.arguments`.
        rows: (rows, FIELDS), changed in place.
        before: Receives (calls, STATES, FIELDS), each call's rows as it found them, unless empty.
        found: Receives (4, calls), as `drift.Findings` names them.
    """
    times, residuals, sides = calls
    variances, rates, jumps, jump_size, noise, spikes, spike_mean, floor, great = dynamics
    mean, variance, relevance = np.empty((3, STATES))
    odds, suspicion, sizes, slope, bend = np.zeros((5, NOISE + 1))
    earlier_means = np.zeros(len(rows))  # before any call of the state's latest time
    for call in range(len(times)):
        forecast, from_earlier, spread, side = 0.0, 0.0, noise, sides[call]
        for k in range(STATES):
            slot = slots[call, k]
            if len(before):
                before[call, k] = rows[slot]
            age = times[call] - rows[slot, TIME]
            kept = math.exp(-rates[k] * abs(age)) if rates[k] * abs(age) > 0 else 1.0
            # A call that arrives late says less of the present, the older it is.
            kept, relevance[k] = (1.0, kept) if age < 0 else (kept, 1.0)
            mean[k] = kept * rows[slot, MEAN]
            variance[k] = variances[k] + kept * kept * (rows[slot, VARIANCE] - variances[k])
            odds[k] = jumps[k] * (1.0 if math.isnan(age) else 1 - kept)
            # The floor is lowest for the service, so that one site alone cannot move it.
            odds[k] += floor * (1 << k) if rates[k] else 0.0
            # A suspected jump stays suspected, so that a few calls can confirm it.
            suspected = kept * rows[slot, JUMPED]
            suspicion[k] = max(side * suspected, 0.0) if side else abs(suspected)
            if age != 0:
                earlier_means[slot] = mean[k]
            forecast, spread = forecast + mean[k], spread + variance[k]
            from_earlier += earlier_means[slot]
        odds[SPIKE], odds[NOISE] = spikes, 1.0
        suspicion[SPIKE] = suspicion[NOISE] = 0.0

        # Each explanation's likelihood, and its first two derivatives in the forecast over it.
        prior = likelihood = surprise = 0.0
        for h in range(NOISE + 1):
            if odds[h] == 0:
                continue
            shift = spike_mean if h == SPIKE else 0.0
            error = residuals[call] - forecast - shift
            size = spread if h == NOISE else spread + jump_size
            if h != NOISE:
                # Student's distribution acts as a normal one that is the wider, the further out.
                root = math.sqrt(2 * size + error * error)
                fit = (1 - side * error / root) / 2 if side else size / root**3
                size = max(size, root * root / 3) if side * error >= 0 else size
            if side or h == NOISE:
                normal = math.exp(-error * error / size / 2) / math.sqrt(2 * math.pi * size)
            if side:
                beyond = math.erfc(side * error / math.sqrt(2 * size)) / 2
                slope[h] = side * normal / (beyond + 1e-300)
                bend[h] = error * slope[h] / size
            else:
                slope[h], bend[h] = error / size, (error * error / size - 1) / size
            if h == NOISE:
                fit = beyond if side else normal
            prior, sizes[h] = prior + odds[h] + suspicion[h], size - spread
            odds[h] *= fit
            if side:  # A jump that bounds suggested went their way, and so explains one more.
                odds[h] += suspicion[h]
            elif h < STATES:  # A great surprise that repeats itself bears out a jump.
                last = rows[slots[call, h], SURPRISE]
                repeats = 2 * spread / math.sqrt(4 * spread + (error - last) ** 2) ** 3
                share = last * last / (last * last + great * great)
                odds[h] += suspicion[h] * (share * repeats + (1 - share) * fit)
            likelihood += odds[h]
            surprise += odds[h] * (shift + size * slope[h])
        surprise /= likelihood
        for h in range(NOISE + 1):
            suspicion[h] = odds[h] = odds[h] / likelihood
        if side:
            # A bound says so little that a mixture would swell the variances until a flaky
            # service's rate swung. So it takes one explanation: noise, until that is refuted.
            taken = NOISE if odds[NOISE] > _REFUTED else int(odds.argmax())
            for h in range(NOISE + 1):
                suspicion[h] = 0.0 if h == taken else side * odds[h] / (1 - odds[h])
                odds[h] = h == taken
        gradient = curvature = 0.0
        for h in range(NOISE + 1):
            gradient, curvature = gradient + odds[h] * slope[h], curvature + odds[h] * bend[h]

        for k in range(STATES):
            # Forecasts are medians, so an unlikely jump counts for less than its probability.
            jump = sizes[k] * odds[k] ** 2 / (odds[k] ** 2 + (1 - odds[k]) ** 2)
            slot, own = slots[call, k], variance[k]
            move = own * gradient + jump * slope[k]
            change = jump + own * own * curvature + jump * (2 * own + sizes[k]) * bend[k]
            rows[slot, MEAN] = mean[k] + relevance[k] * move
            rows[slot, VARIANCE] = own + relevance[k] * max(change - move * move, -own)
            rows[slot, JUMPED] += relevance[k] * (suspicion[k] - rows[slot, JUMPED])
            if not rows[slot, TIME] > times[call]:
                rows[slot, TIME], rows[slot, SURPRISE] = times[call], surprise
            rows[slot, CALLS] += 1
            rows[slot, SQUARES] += surprise * surprise
        spike = odds[SPIKE] * (spike_mean + sizes[SPIKE] * slope[SPIKE])
        found[0, call], found[1, call] = from_earlier, math.log(likelihood / prior)
        found[2, call], found[3, call] = forecast + surprise, mean[SERVICE] + mean[SITE] + spike
