"""The constants of sharing for ranking. They were chosen on validation splits, never on tests."""

# The plan. Members must plan alike, so a change here is a change of protocol.

# The SNR is a number of users over the noise of a sum with the whole budget. Under the first, no
# statistic is worth asking for. At the second, items' counts have enough and pairs begin to show.
LEAST_SNR, AMPLE_SNR = 100, 1500
# Histories are long if the mean root of their lengths passes this. A user's norm is then spread
# over so many pairs that none shows, and only the table's leading eigenvectors do.
LONG_ROOT = 4.0
# Such a table takes the items whose counts are this many times the noise in the sum of a row.
HEAD_SNR = 1.3
# In ordered data, two items are a pair if they are at most this many steps apart.
REACH = 5
# An item's weight falls as its count to this power, in eighths, so that the budget does not all go
# to pairs that are clear already.
DAMPING = 3
# In the second count, a cell's weight rises from 0 to 1 between these totals of the first, in
# standard deviations of its noise.
GATE = (-0.4, 2.5)

# At home

# The prior mean of a shared signal's weight: four times an own one's, as it rests on more users.
USUAL_WEIGHT = 8
# A table's eigenvalues are kept from this share of the noise's edge.
EDGE_SHARE = 0.7
# The weight of the others' news of a trend in an item's logit. It would be 1, but for the damping
# of all but the best sellers' news.
TREND_WEIGHT = 1.5
# Counts over all time get this share of it. More did harm to seasonal shops.
TIMELESS_SHARE = 0.25

# Limits

# An item is paired with at most this many after it, so that work is linear in a history's length.
PARTNERS = 256
# The most items whose pairs have a cell each, cells for other pairs, and items in a table.
HEAD, TAIL_CELLS, MOST_ITEMS = 2048, 1 << 21, 1 << 16
