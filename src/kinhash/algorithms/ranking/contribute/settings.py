"""The constants of sharing for ranking. They were chosen on validation splits, never on tests.

Members plan from them, so a change here is a change of protocol.
"""

# Histories are long if the mean root of their lengths passes this. A user's norm is then spread
# over so many pairs that none shows, and only the sketch's few directions do.
LONG_ROOT = 4.0
# The SNR is a number of users over the noise of a sum with the whole budget. With less than the
# first, no statistic is worth asking for. Counts have enough at the second, and pairs begin to show
# at the third.
LEAST_SNR, AMPLE_SNR, PAIR_SNR = 100, 800, 3000

# The weight of the others' news of a trend in an item's logit. It would be 1, but for the damping
# of all but the best sellers' news.
TREND_WEIGHT = 1.5
# Counts over all time get this share of it. More did harm to seasonal shops.
TIMELESS_SHARE = 0.25

# Pairs

# In ordered data, two items are a pair if they are at most this many steps apart.
REACH = 5
# An item's weight falls as its count to this power, in sixteenths, so that the budget does not all
# go to pairs that are clear already. In the sketch it is one sixteenth less.
DAMPING = 6
# In the second count, a cell's weight rises from 0 to 1 between these totals of the first, in
# standard deviations of its noise.
GATE = (-0.4, 2.5)

# The sketch

# A count is clear at this many standard deviations of the noise.
CLEAR = 3.0
# The share of the sketch's budget that goes into choosing its hyperplanes.
HEAD_SHARE = 0.3

# Limits

# An item is paired with at most this many after it, so that work is linear in a history's length.
PARTNERS = 256
# The most items whose pairs have a cell each, for short and for long histories.
HEAD, LONG_HEAD = 2048, 2896
# The most cells for other pairs, and the most items in a table.
TAIL_CELLS, MOST_ITEMS = 1 << 21, 1 << 16
MOST_SKETCH_CELLS = 1 << 20
