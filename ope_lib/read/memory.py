"""Tables that are already in memory: pandas, Polars, Arrow, and obp's `bandit_feedback`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ope_lib.data.table import Table
from ope_lib.errors import DataError
from ope_lib.read.arrow import column_names, flatten, to_frame
from ope_lib.read.decimals import with_decimal_mark
from ope_lib.read.faults import check_width, reading
from ope_lib.study import Study

_FEEDBACK = "bandit_feedback"


def read_object(source: Any, name: str, study: Study) -> Table:
    if isinstance(source, Mapping) and ("n_rounds" in source or "pscore" in source):
        return _read_feedback(source)
    is_pandas = isinstance(source, pd.DataFrame | pd.Series)
    frame = _with_index(pd.DataFrame(source)) if is_pandas else _to_pandas(source, name)
    check_width(frame.shape[1], name)
    table = Table.from_frame(frame, name)
    kinds = zip(table.columns, frame.dtypes, strict=True)
    table = with_decimal_mark(table, [column for column, kind in kinds if kind.kind in "OU"], study)
    return table if is_pandas else replace(table, index=None)


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index is a column too, as it is once the frame is saved."""
    names = [name for name in frame.index.names if isinstance(name, str) and name not in frame]
    return frame.assign(**{name: frame.index.get_level_values(name) for name in names})


def _to_pandas(source: Any, name: str) -> pd.DataFrame:
    if not (
        isinstance(source, Mapping)
        or hasattr(source, "__arrow_c_stream__")
        or hasattr(source, "collect_schema")
    ):
        raise DataError(
            f"A value of type {type(source).__name__} is not a table. Give a path or URL, a "
            "pandas, Polars or Arrow table, or obp's bandit_feedback."
        )
    with reading(name):
        is_lazy = type(source).__name__ == "LazyFrame"
        table = flatten(pa.table(source.collect() if is_lazy else source))
        return to_frame(table.rename_columns(column_names(table.column_names, name)))


def _read_feedback(feedback: Mapping[str, Any]) -> Table:
    keys = {"action": "action", "reward": "reward", "propensity": "pscore", "position": "position"}
    columns = {
        column: np.asarray(feedback[key])
        for column, key in keys.items()
        if feedback.get(key) is not None
    }
    if "action" not in columns:
        raise DataError(f"{_FEEDBACK} has no 'action'. Give the dict as obp returns it.")
    rows = columns["action"].size
    for column, values in columns.items():
        if values.shape != (rows,):
            raise DataError(
                f"{_FEEDBACK}[{keys[column]!r}] has the shape {values.shape}, not ({rows},). "
                "Give one value per round."
            )
    context = _matrix(feedback, "context", rows)
    defaults: dict[str, Any] = {"features": list(context)}
    if "position" in columns:
        defaults["position"] = "position"
    if (count := feedback.get("n_actions")) is not None:
        defaults["actions"] = [str(action) for action in range(int(count))]
    if described := _matrix(feedback, "action_context", count):
        matrix = np.column_stack(list(described.values()))
        if not _is_identity(matrix):  # obp's stand-in for actions without features
            defaults["action_features"] = pd.DataFrame({"action": range(len(matrix)), **described})
    frame = pd.DataFrame(columns | context, copy=False)
    return replace(Table.from_frame(frame, _FEEDBACK), defaults=defaults)


def _matrix(feedback: Mapping[str, Any], key: str, rows: int | None) -> dict[str, np.ndarray]:
    if feedback.get(key) is None:
        return {}
    values = np.asarray(feedback[key])
    if values.ndim != 2 or rows not in (None, len(values)):
        raise DataError(
            f"{_FEEDBACK}[{key!r}] has the shape {values.shape}. Give a matrix with {rows} rows."
        )
    check_width(values.shape[1], f"{_FEEDBACK}[{key!r}]")
    return {f"{key}_{place}": column for place, column in enumerate(values.T)}


def _is_identity(matrix: np.ndarray) -> bool:
    rows, columns = matrix.shape
    return bool(rows == columns == np.count_nonzero(matrix) and (matrix.diagonal() == 1).all())
