"""Tables that are already in memory: pandas, Polars, Arrow, and obp's `bandit_feedback`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ope_lib.errors import DataError
from ope_lib.log.formats.arrow import column_names, flatten, to_frame
from ope_lib.log.formats.decimals import with_decimal_mark
from ope_lib.log.formats.faults import check_width, reading
from ope_lib.log.table import Table
from ope_lib.study import Study

_FEEDBACK = "bandit_feedback"


def read_object(source: Any, name: str, study: Study) -> Table:
    if isinstance(source, Mapping) and source.keys() & {"n_rounds", "pscore", "pscore_cascade"}:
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
    if is_slate := feedback.get("slate_id") is not None:
        keys |= {"slate": "slate_id", "propensity": "pscore_cascade"}
        if lacking := [key for key in keys.values() if feedback.get(key) is None]:
            raise DataError(f"{_FEEDBACK} holds slates, and so needs {lacking[0]!r}. Add it.")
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
    count = feedback.get("n_actions", feedback.get("n_unique_action"))
    if is_slate:
        slates, slate_of = np.unique(columns["slate"], return_inverse=True)
        context = _matrix(feedback, "context", len(slates))
        context = {name: values[slate_of] for name, values in context.items()}
        with reading(_FEEDBACK):
            columns |= _given_earlier_slots(columns, feedback.get("pscore_item_position"), count)
    else:
        context = _matrix(feedback, "context", rows)
    defaults: dict[str, Any] = {"features": list(context)}
    defaults |= {role: role for role in ("position", "slate", "eligible") if role in columns}
    if count is not None:
        defaults["actions"] = [str(action) for action in range(int(count))]
    if described := _matrix(feedback, "action_context", count):
        matrix = np.column_stack(list(described.values()))
        if not _is_identity(matrix):  # obp's stand-in for actions without features
            defaults["action_features"] = pd.DataFrame({"action": range(len(matrix)), **described})
    frame = pd.DataFrame(columns | context, copy=False)
    return replace(Table.from_frame(frame, _FEEDBACK), defaults=defaults)


def _given_earlier_slots(
    columns: dict[str, np.ndarray], marginal: Any, count: int | None
) -> dict[str, Any]:
    """Each slot's own propensity and, where an item is shown once only, the items left for it."""
    slots = pd.DataFrame(columns).sort_values("position", kind="stable")
    by_slate = slots.groupby("slate")
    earlier = by_slate["propensity"].shift(fill_value=1.0)
    propensity = (slots["propensity"] / earlier).sort_index().to_numpy()
    propensity = np.where(np.isclose(propensity, 1, rtol=1e-6), 1.0, propensity)
    independent = marginal is not None and np.allclose(propensity, marginal, atol=0)
    if independent or slots.duplicated(["slate", "action"]).any():
        return {"propensity": propensity}
    left = np.ones((len(slots), int(count or slots["action"].max() + 1)), bool)
    for back in range(1, by_slate.size().max()):
        shown = by_slate["action"].shift(back).dropna()
        left[shown.index, shown.to_numpy(int)] = False
    lists = pa.ListArray.from_arrays(np.append(0, left.sum(1).cumsum()), left.nonzero()[1])
    return {"propensity": propensity, "eligible": pd.arrays.ArrowExtensionArray(lists)}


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
