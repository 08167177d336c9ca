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
# An item's weight falls as its count to this power, in eighths, so that the budget does not all go
# to pairs that are clear already.
DAMPING = 3
# A pair within a category weighs this many times one across two. At 10, too few of those show.
ACROSS_CATEGORIES = 3

# At home

# The others' counts are read if they take this share off the variance of a typical own count. With
# less they gained nothing, and moved a platform's accuracy by up to 1% either way.
LEAST_GAIN = 0.15
# A table's eigenvalues are kept from this share of the noise's edge.
EDGE_SHARE = 0.7
# The weight of the news in counts over all time. More did harm to seasonal shops.
TIMELESS_WEIGHT = 0.3
# In validation, shared signals are cut back by this power of an item's growth since the fold's cut.
# With less, a blend for short seasons came to trust pairs that knew the future.
HINDSIGHT_POWER = 3

# Limits

# In ordered data, two items are a pair within this many steps. From 3 to 20 do equally well.
REACH = 5
# An item is paired with at most this many after it, so that work is linear in a history's length.
PARTNERS = 256
# The most items whose pairs have a cell each, cells for other pairs, and items in a table.
HEAD, TAIL_CELLS, MOST_ITEMS = 2048, 1 << 21, 1 << 16
