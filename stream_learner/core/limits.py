"""The stated limits. docs/guarantees.md says what happens past each."""

RECORD_BYTES = 8 << 20
TOKENS_PER_FIELD = 16_384  # words of a text, or items of a list
TOKENS_PER_CROSS = 4_096
ECHO_BYTES = 1_024  # an id or a label
FIELDS = 20_000
CROSSES = 2_000  # polynomial terms included
CROSS_FIELDS = 8
CLASSES = 1_024
BITS = 24
MODELS = 32
MODEL_BYTES = 24 << 30  # all tables and arrays of one pipeline; every model of format 1 must fit, with its tails
WEIGHT = 1e6
LABELS_AN_ID = 256  # waiting at one time
