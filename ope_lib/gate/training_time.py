"""A candidate is not judged on rows that it may have been trained on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ope_lib.errors import DataError
from ope_lib.log.decisions import Schema
from ope_lib.log.labels import holds_lists, scramble, to_keys
from ope_lib.log.table import Table
from ope_lib.policies.source import Opening, Source

OPENING_ROWS = 1_000


def after_training(
    schema: Schema, log: Table, policies: dict[str, Source], notes: list[str]
) -> Schema:
    """With its window starting once the last candidate's training ended, for all candidates."""
    study = schema.study
    if study.trained_until and not study.time:
        raise DataError("trained_until needs each row's time. Name that column with --time.")
    for name, source in policies.items():
        until = study.trained_until.get(name) or (source.trained_until if study.time else None)
        if until and (later := study.but(start=until)).seconds[0] > study.seconds[0]:
            study = later
            notes.append(f"Rows before {until} are left out: {name!r} was trained until then.")
        elif not until and (seen := source.learned_from):
            if opening(log, seen[0], seen[1]) == seen:
                raise DataError(
                    f"Candidate {name!r} was learned from this log, which would flatter it. Its "
                    "own result has its honest value. To judge it again, give only other rows, or "
                    "name --time and --trained-until."
                )
            notes.append(
                f"Candidate {name!r} was learned from a log, and no time tells those rows from "
                "these. Its verdict holds only if none is among them."
            )
    return replace(schema, study=study)


def opening(log: Table, columns: Sequence[str], rows: int = OPENING_ROWS) -> Opening:
    """By which a log is known again, also in another format or once it has grown."""
    columns, frames = [name for name in columns if name in log.columns], []
    for batch in log.batches(columns):
        frames.append(batch.frame[: rows - batch.rows[0]] if len(batch) else batch.frame)
        if sum(map(len, frames)) >= rows:
            break
    frame = pd.concat(frames)
    keys = scramble(np.arange(len(frame)))
    for name in (name for name in columns if not holds_lists(frame[name])):
        numbers = pd.to_numeric(frame[name], errors="coerce").astype("float32")  # text loses digits
        keys = scramble(keys ^ to_keys(numbers if numbers.notna().any() else frame[name]))
    return columns, len(frame), f"{int(keys.sum()):x}"
