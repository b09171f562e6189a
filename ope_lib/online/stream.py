"""The scored log in order of time. It is sorted on disk, so memory does not grow with it."""

from __future__ import annotations

import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.errors import DataError
from ope_lib.log.kinds import Kinds
from ope_lib.log.labels import Labels, scramble
from ope_lib.log.spill import database, new_file, scratch_file, spilling
from ope_lib.log.table import Table
from ope_lib.models.encoding import Encoder
from ope_lib.online.learners import Context
from ope_lib.parallel import on_progress
from ope_lib.policies.source import decisions_for
from ope_lib.scoring.batch import ScoredBatch, Scorer
from ope_lib.scoring.export import action_tables

MOST_LEVELS = 20  # of a label, that get an indicator
PREVIEW_ROWS = 4_096
BLOCK = 256  # rows, between which the acceptance rate may change


class Stream:
    def __init__(self, scorer: Scorer, log: Table, scratch: Path) -> None:
        self.scorer, self.log, self.scratch = scorer, log, scratch
        checked, encoder = scorer.checked, scorer.design.context
        self.columns = encoder.plain_columns
        self.kinds = Kinds.of_table(log, self.columns, checked.schema.clock)
        self.least_propensity = 1.0
        self.preview: list[Floats] = []  # random rows: the action, its uniform weight, the reward
        count, terms = len(checked.actions), _vectors(encoder, np.empty((0, len(encoder.names))))
        # By the reward model, the values of each action where it is open, then of each row's
        # worst and best.
        self.values = np.zeros(count + 2)
        self.record = np.dtype(
            [(name, np.int64) for name in ("row", "bucket", "logged")]
            + [("reward", float), ("propensity", float), ("scores", float, (count,))]
            + [("vector", float, terms.shape[1:]), ("open", bool, (count,))],
            align=True,
        )
        need = checked.profile.used * (self.record.itemsize + 8 * count)
        if need > shutil.disk_usage(scratch).free:
            raise DataError(
                f"The replay needs {need / 1e9:,.1f} GB. Set --scratch to a larger disk."
            )
        self.path, self.order = scratch_file(scratch, ".bin"), new_file(scratch)
        sources = [*checked.inputs.gated, *checked.inputs.pair_features]
        width = encoder.width + self.record.itemsize // 2
        read = decisions_for(checked.schema, log.placed_parts, sources, self.columns, width)
        # Only the rows' places in the file are sorted, since the rows may be very wide.
        with spilling(scratch), self.path.open("wb") as file:
            places = (self._write(scorer.score(scorer, rows), file) for rows in read)
            with database(scratch, rows=places) as sql:
                sql.sql("SELECT * FROM rows ORDER BY time, tie, start").to_parquet(self.order)

    def blocks(self) -> Iterator[tuple[np.ndarray, list[Context]]]:
        from pyarrow.parquet import ParquetFile

        done, size, report = 0, self.record.itemsize, on_progress.get()
        with self.path.open("rb", buffering=0) as file, ParquetFile(self.order) as order:
            for block in order.iter_batches(BLOCK, columns=["start", "length"]):
                lines = []
                for start, length in zip(*block.to_pydict().values(), strict=True):
                    file.seek(start)
                    lines.append(file.read(length))
                records = np.frombuffer(b"".join(line[:size] for line in lines), self.record)
                cells = (pickle.loads(line[size:]) for line in lines)
                contexts = [Context(zip(self.columns, row, strict=True)) for row in cells]
                for context, vector in zip(contexts, records["vector"].copy(), strict=True):
                    context.vector = vector
                yield records, contexts
                report("Replaying", done := done + len(records), self.scorer.checked.profile.used)

    def _write(self, batch: ScoredBatch, file: BinaryIO) -> pd.DataFrame:
        rows, actions, used = batch.decisions, batch.checked.actions, batch.checked.profile.used
        (q, scores), every = action_tables(batch), Labels(np.arange(len(actions))[None], actions)
        offered = True if rows.eligible is None else rows.allows(every)
        q = np.where(offered, q, q.mean(1, keepdims=True, where=offered))
        self.values += np.column_stack([q, q.min(1), q.max(1)]).sum(0) / used
        records = np.zeros(len(batch), self.record)
        records["row"], records["bucket"] = rows.batch.rows, batch.bucket
        records["logged"], records["propensity"] = batch.logged, batch.propensity
        records["scores"], records["open"] = np.where(offered, scores, 0), offered
        records["vector"] = _vectors(self.scorer.design.context, batch.context)
        (records["reward"],) = rows.rewards.values()
        self.least_propensity = min(self.least_propensity, float(batch.propensity.min()))
        # At random, since a file may be sorted by action or by reward.
        tie = scramble(rows.row_keys, batch.study.seed + 11)
        some = records[scramble(tie) < PREVIEW_ROWS / used * 2.0**64]
        uniform = 1 / (some["open"].sum(1) * some["propensity"])
        self.preview.append(np.array([some["logged"], uniform, some["reward"]]))
        # Pickled, since a column of any type, or of several, must come back as it was.
        features = self.kinds.frame(rows.batch, self.columns).itertuples(name=None)
        start, packed = file.tell(), records.view(f"V{self.record.itemsize}").tolist()
        lines = zip(packed, features, strict=True)
        lengths = np.array([file.write(line + pickle.dumps(cells[1:])) for line, cells in lines])
        batch.forget()
        starts, time = start + lengths.cumsum() - lengths, rows.time if batch.study.time else 0.0
        return pd.DataFrame({"time": time, "tie": tie, "start": starts, "length": lengths})


def _vectors(encoder: Encoder, values: Floats) -> Floats:
    numbers = encoder.indicators(values)[:, [code < 0 for _, code, _ in encoder.terms]]
    marks = [values[:, [n]] == np.arange(min(k, MOST_LEVELS)) for n, k in enumerate(encoder.levels)]
    return np.hstack([np.ones((len(values), 1)), numbers, *marks])
