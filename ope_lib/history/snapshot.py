"""Copy a window's rows out of a log that lives on: it grows, gains columns and is rewritten."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ope_lib.arrays import Bools, Floats
from ope_lib.gate.schema import decision_times
from ope_lib.history.visits import Visit
from ope_lib.history.windows import Window
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.combine import AlignedPart, columns_of
from ope_lib.log.table import Batch, Part, Table, batch_rows
from ope_lib.log.times import time_format
from ope_lib.pipeline import read
from ope_lib.settings import choose_setting
from ope_lib.study import Study

MOST_COPIED = 200_000_000  # values; of a larger window, whole parts stay where they lie


def read_window(visit: Visit, scratch: Path) -> Table:
    return _snapshot(read(visit.study, scratch), visit.study, visit.window, scratch)


def _snapshot(log: Table, study: Study, window: Window | None, scratch: Path) -> Table:
    column = log.find(study.time) if study.time else None
    if window and column:
        spelling = time_format(log, column, study)  # which the window's own dates may not show
        log = replace(log, defaults=log.defaults | {"time_format": spelling})
        study = study.with_defaults(log.defaults)
        seconds_of = decision_times(log, study, choose_setting(study).grouping, scratch)
        kept = list(_inside(log, column, seconds_of, window))
    else:
        kept = [np.ones(part.rows, bool) for part in log.parts]
    rows = int(sum(map(np.count_nonzero, kept)))
    small = rows * len(log.columns) <= MOST_COPIED
    parts: list[Part] = []
    held: set[str] = set()
    for part, keep in zip(log.parts, kept, strict=True):
        if keep.any():
            held.update(columns_of(part, log))
            stays = keep.all() and not (small and log.typed)  # text was copied when it was read
            parts += [part] if stays else _copies(part, list(log.columns), keep, scratch)
    return replace(
        log,
        columns=[name for name in log.columns if name in held or not parts],
        parts=parts,
        skipped=log.skipped | ({"outside the window": log.rows - rows} if rows < log.rows else {}),
    )


def _inside(
    log: Table, column: str, seconds_of: Callable[[Batch], Floats], window: Window
) -> Iterator[Bools]:
    """An unreadable time goes with the row above it, so that it fails one window and not all."""
    above = np.nan
    for placed in log.placed_parts:
        part, times = placed.part, map(seconds_of, filter(len, placed.batches([column])))
        seconds = pd.Series(np.concatenate([np.empty(0), *times])).ffill().bfill().fillna(above)
        above = seconds.iloc[-1] if len(seconds) else above
        outside = (seconds < window.start.timestamp()) | (seconds >= window.end.timestamp())
        # A part with none of the window's rows needs no memory.
        yield np.broadcast_to(False, part.rows) if outside.all() else ~outside.to_numpy()


def _copies(part: Part, columns: list[str], keep: Bools, scratch: Path) -> Iterator[Part]:
    if isinstance(part, AlignedPart):
        for copy in _copies(part.part, list(part.own_names.values()), keep, scratch):
            yield replace(part, part=copy)
        return
    start = 0
    for frame in part.frames(columns, batch_rows(len(columns))):
        if len(places := np.flatnonzero(keep[start : start + len(frame)])):
            table = pa.Table.from_pandas(frame.take(places), preserve_index=False)
            yield Chunk.write(table, start + places, part.locate, scratch, part.decimal)
        start += len(frame)
