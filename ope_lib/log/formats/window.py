"""What a study's window lets us leave unread. Only the rows' own times decide that."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from ope_lib.errors import DataError
from ope_lib.log.table import Table
from ope_lib.log.times import time_format, to_times
from ope_lib.study import Study


@dataclass(frozen=True)
class Window:
    """In seconds since the epoch."""

    start: float
    end: float

    @classmethod
    def of(cls, study: Study) -> Window:
        def seconds(time: datetime) -> float:
            return time.replace(tzinfo=time.tzinfo or ZoneInfo(study.timezone)).timestamp()

        return cls(
            seconds(study.start) if study.start else -np.inf,
            seconds(study.end) if study.end else np.inf,
        )


def has_rows_in_window(table: Table, study: Study) -> bool:
    column = table.find(study.time or table.defaults.get("time", ""))
    if column is None:
        return False
    try:
        spelling = time_format(table, column, study)
    except DataError:  # the other files may settle it
        return True
    window = Window.of(study)
    times = (to_times(b.frame[column], spelling, study.timezone) for b in table.batches([column]))
    return any(((window.start <= time) & (time < window.end)).any() for time in times)
