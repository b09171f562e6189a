"""A unit that no single named column gives: how its keys are read from any batch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Keys
from ope_lib.log.labels import scramble, to_keys
from ope_lib.log.table import Batch

MINUTE, HOUR, DAY = 60, 3_600, 86_400


@dataclass(frozen=True)
class FoundUnit:
    """Rows belong together if they agree in all that is set here."""

    columns: tuple[str, ...] = ()
    clock: str | None = None  # a column of times, cut into spans
    span: int = 0  # in seconds
    offset: int = 0  # of the spans' starts from midnight
    time_format: str | None = None
    block: int = 0  # consecutive rows
    repeats: bool = False  # `columns` hold outcomes too, and tell a row from all but its copies

    @property
    def name(self) -> str:
        if self.repeats or self.block:
            return "repeated row" if self.repeats else f"run of {self.block} rows"
        return " and ".join([*self.columns, *([self._span_name] if self.clock else [])])

    @property
    def _span_name(self) -> str:
        words = {DAY: "day", HOUR: "hour", MINUTE: "minute"}
        size = next(size for size in words if self.span % size == 0)
        length = words[size] if self.span == size else f"{self.span // size} {words[size]}s"
        return f"{length} of {self.clock}"

    @property
    def reads(self) -> list[str]:
        return [*self.columns, *filter(None, [self.clock])]

    def spans(self, wall: Floats) -> Floats:
        return np.floor((wall - self.offset) / self.span)

    def keys(self, batch: Batch, wall: Floats | None) -> Keys:
        """0 for a row that lacks a part of its key. `wall` is the clock's time."""
        parts = [to_keys(batch.frame[column]) for column in self.columns]
        if wall is not None:
            spans = np.nan_to_num(self.spans(wall)).astype(np.int64)
            parts.append(scramble(spans) * np.isfinite(wall))
        if self.block:
            parts.append(scramble(batch.rows // self.block))
        key = parts[0]
        for part in parts[1:]:
            key = scramble(key) ^ part
        return key if self.repeats else key * np.all(parts, 0)


def wall_time(seconds: Floats, zone: str) -> Floats:
    """Seconds as the zone's clocks show them, so that its days start at multiples of DAY."""
    if zone == "UTC":
        return seconds
    moments = pd.to_datetime(np.floor(seconds), unit="s", utc=True, errors="coerce")
    wall = moments.tz_convert(zone).tz_localize(None).as_unit("s")
    return np.where(wall.isna(), np.nan, wall.asi8)
