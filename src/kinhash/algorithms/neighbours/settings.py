"""The tuned numbers of `refine=True` and of the private bucket sketch."""

# Neighbours' rows are sparse, so an average needs far more of them than the papers keep. These are
# LSH's picks in each table, and SimHash's probable friends.
REFINED_PICKS, REFINED_FRIENDS = 30, 400
# The directions in which users differ most. Refined hyperplanes lie within them.
RANK = 32
# A SimHash code this long estimates the angle between two users to about five degrees.
REFINED_BITS = 256
# A bias starts from this many pseudo-values at the mean. A measurement says more than a rating.
DAMPING = {"ratings": 3.0, "qos": 0.5, "implicit": 0.0}
# The neighbours' average starts from this share of that. SimHash's weights are the smaller.
AVERAGE_DAMPING = {"lsh": 0.5, "simhash": 0.25}
# A correlation over n shared items is multiplied by n / (n + this), since few agree by chance.
SHRINKAGE = 5
# An item's entries are divided by its count to this power, or popular items would take up the
# hyperplanes and the clipping bound. Refined hyperplanes add `RARE` to the count first, so that
# the rarest items do not take them up in turn.
POPULARITY_EXPONENT, RARE = 0.25, 20

# Shares of a sketch's budget for the item biases and for fitting the hyperplanes. Buckets under
# random hyperplanes hardly differ, so the second is large. The buckets' round takes the rest.
BIAS_SHARE, HYPERPLANE_SHARE = 0.12, 0.5
# The claim on a round's budget of a few sums over all users, against 1 for the sums by item.
TOTALS_WEIGHT = 0.025
# A sketch has r hyperplanes where a typical item's count is this times r^2 deviations of the noise.
# Who takes an item shows far more clearly than how they rate it.
SIGNAL_A_HYPERPLANE = {"implicit": 0.3, "values": 3.5}
# An item of n users has this many times the items' mean squared covariance, over n, by chance.
CHANCE_COVARIANCE = 3
# LSH counts a user on a hyperplane's side by (1 + tanh(this x distance)) / 2, since noise has moved
# the hyperplanes.
SIDE_SHARPNESS = 0.6
# SimHash divides its buckets' correlations by the first times their sum, plus the second, so that
# a user who is like no bucket takes little of any.
BUCKET_SCALE, BUCKET_DAMPING = 0.7, 0.1
