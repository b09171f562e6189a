"""What the learner would have done in each row, as a candidate that the shared audit can test."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.log.decisions import Decisions
from ope_lib.log.spill import scratch_file, spilling
from ope_lib.policies.source import ActionValues, Source


class Recorded(Source):
    """A file with a line of probabilities at each row's own place."""

    columns = ()
    explores = True

    def __init__(self, actions: pd.Index, rows: int, scratch: Path) -> None:
        self.actions, self.width = actions, len(actions)
        self.path, self.line = scratch_file(scratch, ".bin"), 8 * len(actions)
        with spilling(scratch), self.path.open("wb") as file:
            file.truncate(rows * self.line)

    def add(self, rows: Ints, dist: Floats) -> None:
        with spilling(self.path.parent), self.path.open("r+b", buffering=0) as file:
            for row, line in zip(rows.tolist(), dist, strict=True):
                file.seek(row * self.line)
                file.write(line.data)

    def choose(self, decisions: Decisions) -> ActionValues:
        values = np.memmap(self.path, float, "r").reshape(-1, self.width)[decisions.batch.rows]
        values = np.array(values)
        values[~values.any(1)] = 1 / self.width  # a dropped row, which it never saw
        return ActionValues.dense(self.actions, values)
