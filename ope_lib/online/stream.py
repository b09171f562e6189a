"""The scored log in order of time. It is sorted on disk, so memory does not grow with it."""

from __future__ import annotations

import pickle
from collections.abc import Generator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.log.kinds import Kinds
from ope_lib.log.labels import Labels, scramble
from ope_lib.log.spill import database, scratch_file, spilling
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
        # Both are known once the first block is out.
        self.least_propensity = 1.0
        self.preview: list[Floats] = []  # random rows: the action, its uniform weight, the reward
        count, terms = len(checked.actions), _vectors(encoder, np.empty((0, len(encoder.names))))
        self.record = np.dtype(
            [(name, np.int64) for name in ("row", "bucket", "logged")]
            + [("reward", float), ("propensity", float), ("scores", float, (count,))]
            + [("vector", float, terms.shape[1:]), ("open", bool, (count,))],
            align=True,
        )

    def blocks(self) -> Generator[tuple[np.ndarray, list[Context]]]:
        """Only the rows' places in a file are sorted, since the rows may be very wide."""
        path, done, report = scratch_file(self.scratch, ".bin"), 0, on_progress.get()
        scorer, size = self.scorer, self.record.itemsize
        checked, width = scorer.checked, scorer.design.context.width + size // 2
        sources = [*checked.inputs.gated, *checked.inputs.pair_features]
        read = decisions_for(checked.schema, self.log.placed_parts, sources, self.columns, width)
        batches = (scorer.score(scorer, rows) for rows in read)
        with (
            spilling(self.scratch),
            path.open("wb") as file,
            path.open("rb", buffering=0) as written,
            database(self.scratch, rows=(self._write(batch, file) for batch in batches)) as sql,
        ):
            file.flush()
            ordered = sql.sql("SELECT start, length FROM rows ORDER BY time, tie, start")
            for block in ordered.to_arrow_reader(BLOCK):
                lines = []
                for start, length in zip(*block.to_pydict().values(), strict=True):
                    written.seek(start)
                    lines.append(written.read(length))
                records = np.frombuffer(b"".join(line[:size] for line in lines), self.record)
                cells = (pickle.loads(line[size:]) for line in lines)
                contexts = [Context(zip(self.columns, row, strict=True)) for row in cells]
                for context, vector in zip(contexts, records["vector"].copy(), strict=True):
                    context.vector = vector
                yield records, contexts
                report("Replaying", done := done + len(records), checked.profile.used)
        path.unlink()

    def _write(self, batch: ScoredBatch, file: BinaryIO) -> pd.DataFrame:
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
        # At random, since a file may be sorted by action or by reward.
        tie = scramble(rows.row_keys, batch.study.seed + 11)
        some = records[scramble(tie) < PREVIEW_ROWS / batch.checked.profile.used * 2.0**64]
        uniform = 1 / (some["open"].sum(1) * some["propensity"])
        self.preview.append(np.array([some["logged"], uniform, some["reward"]]))
        # Pickled, since a column of any type, or of several, must come back as it was.
        features = self.kinds.frame(rows.batch, self.columns).itertuples(name=None)
        start, packed = file.tell(), records.view(f"V{self.record.itemsize}").tolist()
        lines = zip(packed, features, strict=True)
        lengths = np.array([file.write(line + pickle.dumps(cells[1:])) for line, cells in lines])
        batch.forget()
        return pd.DataFrame(
            {
                "time": rows.time if batch.study.time else 0.0,
                "tie": tie,
                "start": start + lengths.cumsum() - lengths,
                "length": lengths,
            }
        )


def _vectors(encoder: Encoder, values: Floats) -> Floats:
    numbers = encoder.indicators(values)[:, [code < 0 for _, code, _ in encoder.terms]]
    marks = [values[:, [n]] == np.arange(min(k, MOST_LEVELS)) for n, k in enumerate(encoder.levels)]
    return np.hstack([np.ones((len(values), 1)), numbers, *marks])
