"""The tuned numbers of `refine=True` and of the private bucket sketch."""

# Neighbours' rows are sparse, so an average needs far more of them than the papers keep. These are
# LSH's picks in each table, and SimHash's probable friends.
REFINED_PICKS, REFINED_FRIENDS = 30, 400
# The directions in which users differ most. Refined hyperplanes lie within them.
RANK = 32
# A bias starts from this many pseudo-values at the mean. A measurement says more than a rating.
DAMPING = {"ratings": 3.0, "qos": 0.5}
# The neighbours' average starts from this share of that. SimHash's weights are the smaller.
AVERAGE_DAMPING = {"lsh": 0.5, "simhash": 0.25}
# A correlation over n shared items is multiplied by n / (n + this), since few agree by chance.
SHRINKAGE = 5
# An item's entries are divided by its count to this power, or popular items would take up the
# hyperplanes and the clipping bound.
POPULARITY_EXPONENT = 0.25

# Of a sketch's budget, for each round that fits the item biases or the hyperplanes. Buckets under
# random hyperplanes hardly differ, so these rounds take most of it, and the buckets' the rest.
ROUND_SHARE = 1 / 6
# A sketch has r hyperplanes where a typical item's count is this times r^2 deviations of the noise.
# Who takes an item shows far more clearly than how they rate it.
SIGNAL_A_HYPERPLANE = {"implicit": 0.3, "values": 3.5}
# LSH counts a user on a hyperplane's side by (1 + tanh(this x distance)) / 2, since noise has moved
# the hyperplanes.
SIDE_SHARPNESS = 0.6
# SimHash divides its buckets' correlations by the first times their sum, plus the second, so that
# a user who is like no bucket takes little of any.
BUCKET_SCALE, BUCKET_DAMPING = 0.7, 0.1
