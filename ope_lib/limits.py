"""Sizes past which input is refused before any long work."""

MAX_ACTIONS = 100_000
MAX_COLUMNS = 25_000
MAX_FEATURES = 2_000
MAX_CANDIDATES = 100
MAX_GROUPS = 100  # loggers, or positions in a slate
MAX_STEPS = 10_000  # of an episode
MAX_LINE_BYTES = 16 * 2**20
LARGEST = 1e60  # beyond any real value; fourth powers of it still fit in a float
