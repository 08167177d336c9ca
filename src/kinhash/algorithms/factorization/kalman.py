"""The Kalman filter behind `drift`, for a sum of states that wander and sometimes jump.

A call's residual is the sum of its states, plus noise. Each state is an Ornstein-Uhlenbeck process.
A surprise has rival explanations: noise, a spike in that one call, or a jump of one state. The
filter weighs them, and keeps the mean and variance of their mixture (assumed-density filtering;
Harrison and Stevens 1976, "Bayesian forecasting").
"""

import math
from typing import Any

import numpy as np

from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import kernel

# A state's row. `JUMPED` is how strongly its last call suggested a jump, signed for a bound, and
# `SQUARES` the sum of its calls' squared forecast errors. `TIME` is NaN before its first call.
MEAN, VARIANCE, TIME, JUMPED, CALLS, SQUARES = range(6)
FIELDS = 6

# Past this many deviations every explanation is wrong, and the widest must not win by that alone.
_FARTHEST = 6.0
_REFUTED = 0.05  # the usual level of significance


@kernel
def run(
    calls: Any, slots: Ints, dynamics: Any, rows: Floats, before: Floats, found: Floats
) -> None:
    """Take in calls one by one. It also runs uncompiled, as `run.__wrapped__`.

    Args:
        calls: Arrays of time, residual and side. The side is 0 for an exact residual, 1 where the
            true one is above it, and -1 where it is below.
        slots: (calls, states), the rows of each call's states.
        dynamics: `Dynamics.arguments`.
        rows: (rows, FIELDS), changed in place.
        before: Receives (calls, states, FIELDS), each call's rows as it found them, unless empty.
        found: Receives (calls, 4): the forecast, the log-likelihood, the expected true residual,
            and the first two states' part in the forecast.
    """
    times, residuals, sides = calls
    variances, rates, jumps, jump_size, noise, spikes, spike_mean, spike_size, floor = dynamics
    states = slots.shape[1]
    spike, plain = states, states + 1  # the explanations that follow the states' jumps
    mean, variance, relevance = np.empty(states), np.empty(states), np.empty(states)
    odds, suspicion = np.empty(states + 2), np.empty(states + 2)
    slope, bend = np.empty(states + 2), np.empty(states + 2)
    for call in range(len(times)):
        forecast, spread, side = 0.0, noise, sides[call]
        for k in range(states):
            slot = slots[call, k]
            if len(before):
                before[call, k] = rows[slot]
            age = times[call] - rows[slot, TIME]
            kept = math.exp(-rates[k] * abs(age)) if age != 0 and not math.isnan(age) else 1.0
            # A call that arrives late says less of the present, the older it is.
            kept, relevance[k] = (1.0, kept) if age < 0 else (kept, 1.0)
            mean[k] = kept * rows[slot, MEAN]
            variance[k] = variances[k] + kept * kept * (rows[slot, VARIANCE] - variances[k])
            odds[k] = jumps[k] * (1.0 if math.isnan(age) else 1 - kept)
            # The floor is lowest for the service, so that one site alone cannot move it.
            odds[k] += floor * 2**k if rates[k] else 0.0
            # A suspected jump stays suspected, so that a few calls can confirm it.
            suspected = kept * rows[slot, JUMPED] if rates[k] else 0.0
            suspicion[k] = max(side * suspected, 0.0) if side else abs(suspected)
            forecast, spread = forecast + mean[k], spread + variance[k]
        odds[spike], odds[plain], suspicion[spike:] = spikes, 1.0, 0.0

        # Each explanation's likelihood, and its first two derivatives in the forecast over it.
        error = residuals[call] - forecast
        prior = likelihood = expected = 0.0
        for h in range(states + 2):
            size = spread + (0.0 if h == plain else spike_size if h == spike else jump_size)
            shift, deviation = spike_mean if h == spike else 0.0, math.sqrt(size)
            z = (error - shift) / deviation
            near = z if h == plain else min(max(z, -_FARTHEST), _FARTHEST)
            fit = math.exp(-0.5 * near * near) / math.sqrt(2 * math.pi)
            if side:
                beyond = 0.5 * math.erfc(side * near / math.sqrt(2))
                slope[h] = side * fit / (beyond + 1e-300) / deviation
                fit, bend[h] = beyond, near * slope[h] / deviation
            else:
                fit, slope[h], bend[h] = fit / deviation, z / deviation, (z * z - 1) / size
            prior += odds[h] + suspicion[h]
            # A jump that bounds suggested went their way, and so explains one more for certain.
            odds[h] = odds[h] * fit + suspicion[h] * (1.0 if side else fit)
            likelihood += odds[h]
            expected += odds[h] * (shift + size * slope[h])
        for h in range(states + 2):
            suspicion[h] = odds[h] = odds[h] / likelihood
        if side:
            # A bound says so little that a mixture would swell the variances until a flaky
            # service's rate swung. So it takes one explanation: noise, until that is refuted.
            taken = plain if odds[plain] > _REFUTED else int(odds.argmax())
            for h in range(states + 2):
                suspicion[h] = 0.0 if h == taken else side * odds[h] / (1 - odds[h])
                odds[h] = h == taken
        gradient = curvature = 0.0
        for h in range(states + 2):
            gradient, curvature = gradient + odds[h] * slope[h], curvature + odds[h] * bend[h]

        for k in range(states):
            slot, own, jump = slots[call, k], variance[k], odds[k] * jump_size
            move = own * gradient + jump * slope[k]
            change = jump + own * own * curvature + jump * (2 * own + jump_size) * bend[k]
            # Forecasts are medians, so an unlikely jump moves the state by less than its mean.
            decided = odds[k] ** 2 / (odds[k] ** 2 + (1 - odds[k]) ** 2)
            step = own * gradient + decided * jump_size * slope[k]
            rows[slot, MEAN] = mean[k] + relevance[k] * step
            rows[slot, VARIANCE] = own + relevance[k] * max(change - move * move, -own)
            rows[slot, JUMPED] += relevance[k] * (suspicion[k] - rows[slot, JUMPED])
            if not rows[slot, TIME] > times[call]:
                rows[slot, TIME] = times[call]
            rows[slot, CALLS] += 1
            rows[slot, SQUARES] += (expected / likelihood) ** 2
        found[call, 0], found[call, 1] = forecast, math.log(likelihood / prior)
        found[call, 2] = forecast + expected / likelihood
        found[call, 3] = mean[0] + mean[1]
