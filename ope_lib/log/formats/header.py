"""Find the header of a CSV file or a sheet, below any title."""

from __future__ import annotations

import re
from collections.abc import Sequence
from statistics import median_high

from ope_lib.errors import DataError
from ope_lib.log.table import fold
from ope_lib.study import Study

TOP_ROWS = 100
SURE = 3  # a first row that names this many of the study's columns is the header
NUMBER = r"-?\d+(?:[.,]\d+)?"
ABOVE_HEADER = "lines above the header"
REPEATED_HEADER = "repeats of the header"


def find_header(rows: Sequence[Sequence[str]], study: Study) -> int:
    """The row that names the study's columns, or else the first that is as wide as most."""
    roles = _roles(study)
    if count_known(rows[0], study) >= SURE:
        return 0
    widths = [
        max((at + 1 for at, cell in enumerate(row) if cell.strip()), default=0) for row in rows
    ]
    usual = median_high([width for width in widths if width] or [0])
    first_wide = next(at for at, width in enumerate(widths) if width >= usual)
    named = [len(roles.intersection(map(fold, row))) for row in rows]
    # Further down, one known name may be a mere value, such as the genre "action".
    likely = [at for at, count in enumerate(named) if count > (at > first_wide)]
    return max(likely, key=lambda at: (named[at], widths[at] >= usual), default=first_wide)


def count_known(row: Sequence[str], study: Study) -> int:
    return len(_roles(study).intersection(map(fold, row)))


def _roles(study: Study) -> set[str]:
    roles = study.action, study.propensity, study.id, study.time, study.position
    return {fold(role) for role in (*roles, *study.reward_columns) if role}


def require_header(columns: Sequence[str], name: str, study: Study) -> None:
    """A log's first line is a row if it names no role and holds a fraction, or mostly numbers."""
    numbers = [cell for cell in columns if re.fullmatch(NUMBER, cell)]
    counting = len(numbers) > 2 and numbers == [str(place) for place in range(len(numbers))]
    is_row = 2 * len(numbers) >= len(columns) or not all(map(str.isdigit, numbers))
    if is_row and not counting and not count_known(columns, study):
        raise no_header(name)


def no_header(name: str) -> DataError:
    return DataError(
        f"{name} seems to have no header: its first line holds values. "
        "Add a line above it that names the columns."
    )
