"""Checksums of what each window holds, to see when rows or rewards arrive late or are mended."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Keys
from ope_lib.errors import DataError
from ope_lib.gate.schema import clock_of
from ope_lib.history.records import Digest, Inputs
from ope_lib.history.requests import column_of
from ope_lib.history.windows import Window
from ope_lib.log.formats import read_table
from ope_lib.log.groups import group_rows
from ope_lib.log.join import join
from ope_lib.log.labels import Labels, scramble, to_keys
from ope_lib.log.table import Batch, Table, fold
from ope_lib.settings import choose_setting
from ope_lib.study import Study
from ope_lib.study.specs import Spec


def inputs_of(study: Study, log: Table, windows: Sequence[Window], scratch: Path) -> list[Inputs]:
    """In one pass, for windows in order of time. The order of rows and files plays no part."""
    study, found = study.with_defaults(log.defaults), [Inputs() for _ in windows]
    if not log.rows:
        return found
    time, action = log.require(str(study.time)), log.require(study.action)
    seconds_of, columns = decision_times(log, study, scratch), _named_columns(study, log)
    joined = None
    if study.reward_file is not None:
        rewards = read_table([study.reward_file], study, scratch, is_log=False)
        metrics = list(filter(None, map(rewards.find, study.reward_columns)))
        on = [log.require(str(study.id))]
        joined = join(log, rewards, on, lambda batch: _hashed(batch, metrics), scratch)
    for batch in log.batches([time, action, *columns]):
        seconds = seconds_of(batch)
        keys = decision_keys(seconds, batch.frame[action])
        _add([each.log for each in found], windows, seconds, keys, _hashed(batch, columns))
        if joined:
            rows, cells = joined.matches(batch)
            _add([each.rewards for each in found], windows, seconds[rows], keys[rows], cells)
    return found


def decision_times(log: Table, study: Study, scratch: Path) -> Callable[[Batch], Floats]:
    """As the gate reads them: the rows of a slate all have its first one's."""
    clock, grouping = clock_of(log, study), choose_setting(study).grouping or ()
    columns = [log.find(study.columns.get(option, "")) for option in grouping]
    if not (columns and all(columns) and log.rows):
        return lambda batch: clock.seconds(batch.frame[clock.column])
    groups = group_rows(log, [*columns, columns[0]], clock, scratch)
    return lambda batch: np.asarray(groups.matches(batch)[1]["time"])


def decision_keys(seconds: Floats, actions: pd.Series) -> Keys:
    return scramble(np.ascontiguousarray(seconds).view(np.uint64)) ^ to_keys(actions)


def _named_columns(study: Study, log: Table) -> list[str]:
    """Others, such as the time of the export, may change freely."""
    roles = (name for option, name in study.columns.items() if option not in ("action", "time"))
    names: list[str | None] = [study.propensity, *roles, *study.reward_columns, *study.features]
    for spec in map(Spec.parse, study.policies.values()):
        whole = spec.innermost.kind in ("column", "logged")
        names.append((name := column_of(spec)) and (name if whole else f"{name}*"))
    globs = [fold(name) for name in names if name]
    return [
        column
        for column in log.columns
        if any(fold(column) == glob or fnmatchcase(fold(column), glob) for glob in globs)
    ]


def _hashed(batch: Batch, columns: Iterable[str]) -> pd.DataFrame:
    return pd.DataFrame({name: _keys(batch.frame[name]) for name in columns}, range(len(batch)))


def _keys(column: pd.Series) -> Keys:
    if column.dtype.kind in "fiub":
        numbers = column.to_numpy(float, na_value=np.nan)  # one blank makes floats of integers
        return np.where(np.isnan(numbers), np.uint64(0), scramble(numbers.view(np.uint64)))
    with suppress(DataError):
        return to_keys(column)
    listed = Labels.of_lists(column)
    keys: Keys = np.append(to_keys(pd.Series(listed.names)), np.uint64(0))[listed.codes].sum(1)
    return keys


def _add(
    digests: list[Digest], windows: Sequence[Window], at: Floats, keys: Keys, cells: pd.DataFrame
) -> None:
    for digest, window in zip(digests, windows, strict=True):
        if len(rows := np.flatnonzero(window.holds(at))):
            digest.rows += len(rows)
            digest.first = min(float(at[rows].min()), digest.first or np.inf)
            for name in cells:
                more = int(scramble(keys[rows] ^ cells[name].to_numpy()[rows]).sum())
                digest.sums[name] = (digest.sums.get(name, 0) + more) % 2**64
