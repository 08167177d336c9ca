"""The value model's tuned numbers. They were chosen on validation rows and on earlier time slices.

`benchmarks/ablate.py` shows what each part of the model is worth.
"""

from dataclasses import dataclass

from kinhash.schema import stored


@stored("sweeps", tails="inverse_dof", user_doubt="user_noise_prior", item_doubt="item_noise_prior")
@dataclass(frozen=True)
class Likelihood:
    """The noise model of one kind of value, and the number of sweeps that it takes to fit."""

    inverse_dof: float  # 1 / Student's degrees of freedom; 0 is Gaussian
    user_noise_prior: float  # pseudo-pairs that hold a user's noise precision at the common one
    item_noise_prior: float
    sweeps: int

    @property
    def gaussian_sweeps(self) -> int:
        """The first sweeps, in which all pairs count alike. Discounting outliers sooner would hide
        the patterns that explain them."""
        return self.sweeps // 2 if self.inverse_dof else 2


# People differ a little in how noisily they rate.
RATINGS = Likelihood(inverse_dof=0.0, user_noise_prior=30, item_noise_prior=100, sweeps=10)
# Calls stall, so the tails are heavy.
MEASUREMENTS = Likelihood(inverse_dof=0.15, user_noise_prior=30, item_noise_prior=30, sweeps=36)
# A failure is no outlier, and a service that never failed is not free of noise.
SUCCESSES = Likelihood(inverse_dof=0.0, user_noise_prior=1e4, item_noise_prior=1e4, sweeps=16)

# QoS values are fitted as log(value + shift), with a shift of this many geometric means. Plain
# logarithms would spend the fit on the gaps between values that are all small.
LOG_SHIFT = 1.5
# Without times, a call that was cut off counts as this many time-outs.
TIMEOUT_MULTIPLE = 2
# Below this many pairs, QoS ends with a step of median polish, whose weight fades out by here.
POLISHED_PAIRS = 3_000

# The start of a fit.
SUBSPACE_STEPS = 3  # for the embedding; more change nothing
SPECTRAL_FACTORS = 8  # start from the values' eigenvectors; the later ones are mostly noise
EMBEDDING_START = 0.55  # the norm of the other factors, which start from the embedding
FEW_PAIRS = 30_000  # below this, QoS needs the values' eigenvectors to find any factor
FIRST_PRECISION = 12.0  # of the noise; a lower one would shrink all factors away in one sweep
BIAS_PRECISION, FACTOR_PRECISION = 3.0, 10.0  # of the priors, until the evidence sets them
RIDGE = 100.0  # of the priors' weights, until the evidence sets it

# The sweeps.
WARM_UP = 3  # before the priors' precisions are learned, which would else prune every factor
FACTOR_INERTIA = 3  # a factor's precision keeps this many parts of its old value to 1 of the new
MOMENTUM = 0.3  # of the items' steps
OVER_RELAXATION = 1.5  # the most by which a step may pass its estimated best length
MANY_PAIRS, SWEEPS_OF_MANY = 2_000_000, 16  # so many pairs teach more in each sweep
EXACT_SWEEPS = 20  # the most under "aggregate", where each costs two secure sums

# Validation pairs choose between the fits with and without a federation, and calibrate quantiles.
VALIDATION_SHARE, MOST_VALIDATION, LEAST_VALIDATION = 0.1, 20_000, 4

# Against a user's own calls to a service, the model's prediction counts as this many.
MODEL_CALLS = 0.1
# Against one pair's jitter, that of its service counts as this many calls.
JITTER_CALLS = 3
# The most calls that the model's success rate is worth.
SUCCESS_CALLS = 20.0

# Where the search for a column's drift starts. The rows of four are for a service, a site, a pair
# and what lasts of a pair. Measurements are in logarithms, and `success` is in probits.
MEASUREMENT_DYNAMICS = (
    (0.005, 0.005, 0.005, 0.005),  # the stationary variance
    (1.5, 1.5, 2, 0),  # how many times a state is renewed in the data's span
    (0.14, 0.05, 0.14, 0),  # the odds that a renewal is a jump
    (1.5, 0.01),  # the variance of a jump, and of a call's noise
    (0.15, 0.4, 0.5),  # the odds, the mean and the variance of a spike
)
SUCCESS_DYNAMICS = (
    (0.02, 0.02, 0.02, 0.05),
    (1.5, 1.5, 2, 0),
    (0.1, 0.05, 0.05, 0),
    (25, 1),
    (0, 0, 1),
)
DYNAMICS_RANGE = 3.0  # how far the search may move a number's logarithm
RISK_AVERSION = 0.4  # deviations added to a list's scores, since stalls cost more than medians show
FASTEST_RATE = 0.15  # of renewal, between a service's calls; what fades faster is mere noise
LEAST_JUMP_ODDS = 0.002  # at any call, so that an outage is followed where none was ever seen
RAREST_FAILURE = 0.002  # no success rate is taken to be nearer than this to 0 or 1
ABSOLUTE_WEIGHT = 3  # of the log absolute error in the search, against the log-likelihood
LATE_SHARE = 0.25  # of the calls: the latest, on which dynamics and intervals are learned
MOST_CALLS, SEARCH_CALLS = 1_000_000, 30_000  # bound the filter's memory, and the search's time
PERIOD_HALVINGS = 4  # of a call's weight over a shared period, so that its end counts most
MEDIAN_STEPS = 6  # of reweighting toward a period's median; each is one more secure sum
MEDIAN_WIDTH = 0.1  # in logarithms; calls nearer than this to the level weigh about alike
MOST_REMOTE_CALLS = 8  # that one period's level is worth, since it is partly out of date
MOST_LEVELS, CALLS_A_LEVEL = 5, 500  # for the errors' shapes; fewer calls give noisy tails

# The "dp" sketch. Its first rounds search for the factors' directions, and models use the rest.
SEARCH_SHARES, KEPT_SHARES = (0.03, 0.03, 0.04, 0.05, 0.06, 0.07), (0.18,) * 4
MOST_RANK = 20
BIAS_WEIGHT = 1.5  # the biases' claim on a round's budget, against 1 for each factor
SUCCESS_CLAIM = 0.15  # of a value's budget, since few calls fail
POPULARITY_EXPONENT = -0.3  # weighs popular items down, whose totals stand far above the noise
# No factor's prior variance falls below this share of the residuals', or noise would end it.
LEAST_VARIANCE = 0.016
