"""The scored log in order of time. It is sorted on disk, so memory does not grow with it."""

from __future__ import annotations

import pickle
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.log.kinds import Kinds
from ope_lib.log.labels import Labels, scramble
from ope_lib.log.spill import database
from ope_lib.log.table import Table, batch_rows
from ope_lib.models.encoding import Encoder
from ope_lib.online.learners import Context
from ope_lib.parallel import on_progress
from ope_lib.scoring.batch import ScoredBatch, Scorer
from ope_lib.scoring.export import action_tables

MOST_LEVELS = 20  # of a label, that get an indicator
BLOCK = 256  # rows, between which the acceptance rate may change


class Stream:
    def __init__(self, scorer: Scorer, log: Table, scratch: Path) -> None:
        self.scorer, self.log, self.scratch = scorer, log, scratch
        checked, encoder = scorer.checked, scorer.design.context
        self.columns = encoder.plain_columns
        self.kinds = Kinds.of_table(log, self.columns, checked.schema.clock)
        self.least_propensity = 1.0  # known once the first block is out
        count, terms = len(checked.actions), _vectors(encoder, np.empty((0, len(encoder.names))))
        self.record = np.dtype(
            [(name, np.int64) for name in ("row", "bucket", "logged")]
            + [("reward", float), ("propensity", float), ("scores", float, (count,))]
            + [("vector", float, terms.shape[1:]), ("open", bool, (count,))],
            align=True,
        )

    def blocks(self) -> Generator[tuple[np.ndarray, list[Context]]]:
        """Ties fall at random, since a file may be sorted by action or by reward."""
        frames = (
            frame for b in self.scorer.batches(self.log.placed_parts) for frame in self._of(b)
        )
        done, report = 0, on_progress.get()
        with database(self.scratch, rows=frames) as connection:
            ordered = connection.sql("SELECT record, features FROM rows ORDER BY time, tie")
            for block in ordered.to_arrow_reader(BLOCK):
                records = np.frombuffer(b"".join(block["record"].to_pylist()), self.record)
                contexts = []
                for cells, vector in zip(
                    block["features"].to_pylist(), records["vector"].copy(), strict=True
                ):
                    contexts.append(Context(zip(self.columns, pickle.loads(cells), strict=True)))
                    contexts[-1].vector = vector
                yield records, contexts
                report("Replaying", done := done + len(records), self.scorer.checked.profile.used)

    def _of(self, batch: ScoredBatch) -> Iterator[pd.DataFrame]:
        rows, actions = batch.decisions, batch.checked.actions
        scores, every = action_tables(batch)[1], Labels(np.arange(len(actions))[None], actions)
        offered = True if rows.eligible is None else rows.allows(every)
        fields: tuple[Any, ...] = (
            rows.batch.rows,
            batch.bucket,
            batch.logged,
            *rows.rewards.values(),
        )
        fields += batch.propensity, np.where(offered, scores, 0)
        fields += _vectors(self.scorer.design.context, batch.context), offered
        records = np.zeros(len(batch), self.record)
        for name, values in zip(self.record.names or (), fields, strict=True):
            records[name] = values
        self.least_propensity = min(self.least_propensity, float(batch.propensity.min()))
        # Pickled, since a column of any type, or of several, must come back as it was.
        features = self.kinds.frame(rows.batch, self.columns).itertuples(name=None)
        frame = pd.DataFrame(
            {
                "time": rows.time if batch.study.time else 0.0,
                "tie": scramble(rows.row_keys, batch.study.seed + 11),
                "record": records.view(f"V{self.record.itemsize}").tolist(),
                "features": [pickle.dumps(cells[1:]) for cells in features],
            }
        )
        batch.forget()
        size = batch_rows(self.record.itemsize)
        return (frame.iloc[start : start + size] for start in range(0, len(frame), size))


def _vectors(encoder: Encoder, values: Floats) -> Floats:
    numbers = encoder.indicators(values)[:, [code < 0 for _, code, _ in encoder.terms]]
    marks = [values[:, [n]] == np.arange(min(k, MOST_LEVELS)) for n, k in enumerate(encoder.levels)]
    return np.hstack([np.ones((len(values), 1)), numbers, *marks])
