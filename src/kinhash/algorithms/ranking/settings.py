"""The ranking model's tuned numbers. They were chosen on validation windows, never on test events.

Limits that only bound the cost of a fit stand beside the work that they bound.
"""

# Signals

# A basket weighs this much of the next one, in a history's "recent" view and in transitions.
DECAY = 0.65
# Half-lives of trends, in units of the events' median age. Four, each a quarter of the next, span
# days to the whole data, and the blend picks among them. A user's repeats take the last two.
HALF_LIVES = tuple(4.0**-step for step in reversed(range(4)))
# The counts of a user, a basket or an item are divided by its size to this power, so that the
# busiest do not drown the others. The usual half leaves too little of what is popular.
DEGREE_POWER = 1 / 3
# The share of its diagonal that the latent factors' Gram matrix loses. With all of it gone, dense
# data's negative eigenvalues would crowd out useful ones.
DIAGONAL_REMOVED = 2 / 3
# Imagined users of each item who do only what is expected, so that a few real ones count for less.
SHRINKAGE = 10
# Added to a count before its logarithm is taken, so that none is not far below one.
PSEUDO_COUNT = 0.3
# Latent axes come in multiples of this: more for dense data, fewer for a large catalogue.
RANK = 64

# Learning the blend

# The most of the events that one validation window holds. The signals need the others.
HELD_SHARE = 0.1
# Further folds are taken until shortlists have caught this many held-out items.
ENOUGH_CASES = 600
# Items on a user's shortlist. On shorter ones the weights lean toward those that made the list.
SHORTLIST = 128
# Added to an own item's logit. Habits last into the next window better than new items' appeal.
REPEAT_MARGIN = 1.0

# The prior of the weights, near which a platform with few events stays

# Of popularity, of each group of signals and of a user's repeats, about as large data learns them.
USUAL_WEIGHT = 0.7
# Within a group, of each input: a table of neighbours, or a filter of the latent factors.
USUAL_INPUT_WEIGHT = 2.0
# A weight's prior standard deviation is this share of its usual size.
LEEWAY = 0.5

# Bounds on cost that several files share. Larger ones are no less accurate.

# Neighbours that an item keeps in each signal. Twice as many gain 1% for twice the size.
NEIGHBOURS = 64
# A fold's most cases, where a user counts by the root of their held-out events. More change little.
MOST_CASES = 6000
# The inputs of a group: up to four tables of neighbours, or the latent factors' filters. A signal
# that carries its group alone, as a cart's neighbours do, has the usual weight of them all.
GROUP_SIZE = 4
USUAL_LEADING_WEIGHT = GROUP_SIZE * USUAL_INPUT_WEIGHT
