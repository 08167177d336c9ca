"""The numbers on which the attacks' strength depends. None affects a model or a round."""

# A regression on sums may use this many features, since its examples are of few users.
FEATURES = 4
# A regression on hashes shrinks as if so many more users had shown no link to their items.
RIDGE = 100
# Expectation propagation takes this share of each step, since whole steps oscillate.
STEP_SHARE = 0.25
