"""Per-row scores as tables, for users' own analyses."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ope_lib.arrays import Floats
from ope_lib.errors import DataError, listing
from ope_lib.files import drafted, local
from ope_lib.log.labels import Labels
from ope_lib.outputs import OutputFolder
from ope_lib.scoring.batch import ScoredBatch

_COLUMNS = "metric", "policy", "fold", "weight", "q_logged", "q_target", "score"


def score_table(batch: ScoredBatch, index: pd.Index | None) -> pd.DataFrame:
    """A line for each row, metric and candidate. `index` is the log's, if it has one."""
    study, tables = batch.study, []
    known = {"row": _labels(batch, index).to_flat_index()}
    for option, column in study.columns.items():  # what it takes to join and to average them
        if option in ("id", "slate", "episode"):
            known[option] = batch.decisions.column(column).astype("str").array
    if batch.row_weight is not None:
        known["discount" if study.episode else "row_weight"] = batch.row_weight
    for metric in study.row_metrics:
        for policy, source in batch.checked.inputs.policies.items():
            rows = batch.rows(policy, metric)
            # With only the logged action's probability, there is no expectation to take.
            q_logged, q_target = (
                q * (not source.logged_only) for q in (rows.q_logged, rows.q_target)
            )
            score = q_target + rows.weight * (rows.reward - q_logged)
            score *= known.get("discount", 1)
            values = metric, policy, batch.nuisances.fold, rows.weight, q_logged, q_target, score
            tables.append(pd.DataFrame(known | dict(zip(_COLUMNS, values, strict=True))))
    batch.forget()
    return pd.concat(tables).dropna(subset="score").sort_index(kind="stable")


def action_score_table(batch: ScoredBatch, index: pd.Index | None) -> pd.DataFrame:
    """Γ(b) = q(x,b) + 1[b = a] (r − q(x,a)) / p. It is NaN where b was not eligible."""
    if batch.opens is not None or batch.checked.schema.amounts:
        raise DataError("Action scores are for single, discrete actions. Use ope_lib.scores.")
    actions, table = batch.checked.actions, action_tables(batch)[1]
    if batch.decisions.eligible is not None:
        table[~batch.decisions.allows(Labels(np.arange(len(actions))[None], actions))] = np.nan
    return pd.DataFrame(table, _labels(batch, index), actions)


def action_tables(batch: ScoredBatch) -> tuple[Floats, Floats]:
    """q and Γ of the first reward, rows × actions."""
    metric = batch.study.row_metrics[0]
    actions, taken = batch.checked.actions, (np.arange(len(batch)), batch.logged)
    every, table = np.arange(len(actions))[None], np.empty((len(batch), len(actions)))
    for served, predict in batch.predictors("reward", metric):
        rows = slice(None) if served is None else served
        table[rows] = predict(rows, every)
    if (lacking := np.isnan(table).all(0)).any():
        raise DataError(
            f"The predictions lack {listing(actions[lacking], 5)}. Give every action's."
        )
    scores = table.copy()
    scores[taken] += (batch.decisions.rewards[metric] - table[taken]) / batch.propensity
    return table, scores


def claim_table(file: str | Path, inputs: object) -> Path:
    """Before a run: refuse a file that could not be written, or that is the user's own."""
    from pyarrow import parquet

    if (path := local(file)).suffix.lower() not in (".parquet", ".csv"):
        raise DataError(f"Name the file for the scores *.parquet or *.csv, not {path.name!r}.")

    def is_ours(path: Path) -> bool:
        with suppress(ValueError, OSError):
            names = pd.read_csv(path, nrows=0) if _is_csv(path) else parquet.read_schema(path).names
            return list(names)[:1] + list(names)[-len(_COLUMNS) :] == ["row", *_COLUMNS]
        return False

    OutputFolder.claim(path.parent, [path.name], inputs, is_ours)
    return path


def write_tables(tables: Iterable[pd.DataFrame], path: Path) -> None:
    """One at a time, so that memory does not grow with the log."""
    from pyarrow import csv, parquet

    converted = (pa.Table.from_pandas(table, preserve_index=False) for table in tables)
    first, kind = next(converted), csv.CSVWriter if _is_csv(path) else parquet.ParquetWriter
    with drafted(path, b"") as draft, kind(draft, first.schema) as writer:
        for table in chain([first], converted):
            writer.write_table(table.cast(first.schema))


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def _labels(batch: ScoredBatch, index: pd.Index | None) -> pd.Index:
    rows = batch.decisions.batch.rows
    return pd.Index(rows) if index is None else index[rows]
