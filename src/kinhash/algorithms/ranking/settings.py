"""The ranking model's constants. They were chosen on validation windows, never on test events."""

# Users' histories

# In the "recent" view, a basket weighs this much of the next one.
RECENT = 0.7
# Without dates, this many baskets make one unit of age.
STEPS_A_UNIT = 4

# Signals

# A user's row is divided by its size to this power, so that a busy user does not drown the others.
USER_POWER = 0.33
# A pair's count is divided by its source's degree and its target's to these powers.
SOURCE_POWER, TARGET_POWER = 0.5, 0.3
# Imagined users of each item who took nothing else, so that a rare item's pairs count for less.
SHRINKAGE = 10
# A later basket is a transition while fewer events than this lie between, and each one fades.
REACH, TRANSITION_DECAY = 5, 0.6
# The spectral filter divides an item's column by its degree to the first power, and multiplies its
# score by the degree to the second.
COLUMN_POWER, SCORE_POWER = 0.35, 0.2
# Half-lives of trends and of a user's repeats, in units of the events' median age.
TREND_HALF_LIVES = (1 / 64, 1 / 16, 1 / 4, 1)
REPEAT_HALF_LIVES = (1 / 4, 1)
# Added to a count before its logarithm is taken.
PSEUDO_COUNT = 0.3
# Neighbours that an item keeps in each signal, and in their blend.
NEIGHBOURS, BLENDED_NEIGHBOURS = 64, 128

# Learning the blend

# The share of the events that one validation window holds, and the most users tested in a fold.
HELD_SHARE, MOST_CASES = 0.1, 8000
# Past this many events, the window shrinks.
AMPLE = 400_000
# Further folds are taken until this many users have a held-out item on their shortlists.
ENOUGH_CASES = 600
# Items on a user's shortlist, and those of them on which the weights are fitted a second time.
SHORTLIST, HEAD = 128, 32
# Added to an own item's logit. Habits last into the next window better than new items' appeal.
REPEAT_MARGIN = 1.0
# A weight's prior standard deviation is this share of its usual size.
LEEWAY = 0.5
