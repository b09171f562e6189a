"""Numbers as people write them."""

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats


def to_numbers(column: pd.Series, decimal: str | None = None) -> Floats:
    """NaN stands for a value that is empty, ambiguous or no number."""
    if not pd.api.types.is_numeric_dtype(column):
        column = pd.to_numeric(column, errors="coerce")
    numbers: Floats = column.to_numpy(dtype=np.float64, na_value=np.nan)
    return numbers
