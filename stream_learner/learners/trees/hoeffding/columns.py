"""The columns of the tables of a `Forest`, by name."""

from stream_learner.core.simd import WIDE

BINS = 16  # in a histogram; one more, at this index, counts missing numbers
MOST_TOKENS = 10  # in one split

# `nodes`. FIRST_SPLIT links to the leaf's first split, and NEXT_SPLIT to the one for events that this one passes on.
FIRST_SPLIT, NEXT_SPLIT, FIELD, THRESHOLD, TAKES_MISSING, SAW_MISSING, TOKENS = range(7)
SLOTS = THRESHOLD  # of a split on tokens: how many slots there were when it was made, or 0 for as many as now
NODE_WIDTH = TOKENS + MOST_TOKENS  # a column without a token holds -1

# `models`: the mean target, AdaGrad's sum of squared errors, and a linear model of the shared margin and the numbers.
MEAN, SQUARED_ERRORS, BIAS, GAIN = range(4)
SLOPES = WIDE  # they start with the second SIMD vector

# `leaves`: the depth, the events since the leaf was made, and the weight behind its mean.
DEPTH, AGE, MEAN_WEIGHT, LEAF_WIDTH = range(4)

# `stats`: counters, and then a histogram for each candidate field. PATIENCE and NEXT_ATTEMPT are counts of events.
PATIENCE, EVENTS, WEIGHT, WEIGHT_SQUARES, NEXT_ATTEMPT, HISTOGRAMS = range(6)

# One histogram: its field, how many keys it has, whether an event had several tokens, the keys, and their weights.
CANDIDATE, USED, IS_SET, KEYS = range(4)
BIN_WEIGHTS = KEYS + BINS
HISTOGRAM_WIDTH = BIN_WEIGHTS + BINS + 1

# `sums`: the weighted sums of the targets and of their squares, and then of the targets in each bin of each histogram.
TOTAL, SQUARES, BY_BIN = range(3)

# `shapes`.
LEAVES, OUTPUTS = range(2)
