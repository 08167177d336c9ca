"""The value model's tuned numbers. They were chosen on validation rows and on earlier time slices.

`benchmarks/ablate.py` shows what each part of the model is worth.
"""

# The factorisation. Precisions are in standard units.
RATING_SWEEPS = 10  # More gain about 0.1% on large data, and nothing on small.
MEASUREMENT_SWEEPS = 36  # Heavy tails take longer to settle.
FIRST_PRECISION = 15.0  # of the noise and the priors; less would shrink all factors away at once
PATIENCE = 3  # sweeps before priors are learned, and over which they move, lest they prune factors
PRIOR_COUNT = 30.0  # observations that a common noise level, rate or distribution is worth

# Measurements.
# They are fitted as log(value + shift), with a shift of this many geometric means. Plain logarithms
# would spend the fit on the gaps between values that are all small.
LOG_SHIFT = 1.5
INVERSE_DOF = 0.15  # 1 / the degrees of freedom of Student's noise, since calls stall
POLISHED_PAIRS = 3_000  # A fit ends with a step of median polish, whose weight fades out by here.
MODEL_CALLS = 0.1  # what a prediction is worth against a user's own calls, since pairs differ

# Drift. A search starts from the first three, and data without times keeps them.
JITTER = 0.1  # in logarithms: how far steady calls lie from their level, and states wander
JUMP_ODDS = 0.1  # that a state's renewal is a jump, and that a call is a spike
JUMP = 0.5  # in logarithms: the scale of a jump, and the mean of a spike
ABSOLUTE_WEIGHT = 5  # of the absolute error in the search, against the likelihood
RAREST = 0.002  # odds of a jump or a failure where none was seen, so that a first one is followed
FASTEST_RATE = 0.15  # of renewal, between a service's calls; what fades faster is mere noise

# Sharing.
SKETCH_ROUNDS = 10  # More split the budget further, and fewer do not find the factors.
SNR_A_FACTOR = 20  # A factor repays its share of the budget only this far above the noise.
SUCCESS_CLAIM = 0.15  # of a value's budget, since few calls fail
SHARED_EMBEDDING = 1 / 3  # the part of the embedding that comes from other members' noisy totals
