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
# A correlation over n shared items is multiplied by n / (n + this), since few agree by chance.
SHRINKAGE = 5

# Shares of a sketch's budget for the item biases and for fitting the hyperplanes. Buckets under
# random hyperplanes hardly differ, so the second is large. The buckets' round takes the rest.
BIAS_SHARE, HYPERPLANE_SHARE = 0.12, 0.5
# An item's entries are divided by its count to this power: popular items stand above the noise
# anyway, so the clipping bound is better spent on the others.
POPULARITY_EXPONENT = 0.35

# The most users that a query compares from one bucket, or takes as probable friends. It keeps the
# work linear where very many users share a hash.
MOST_CANDIDATES = 4096
