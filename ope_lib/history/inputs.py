"""Checksums of what each window holds, to see when rows or rewards arrive late or are mended."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Keys
from ope_lib.gate.reward_events import event_clock
from ope_lib.gate.reward_file import read_rewards
from ope_lib.gate.schema import decision_times
from ope_lib.gate.side_tables import cell_keys
from ope_lib.history.records import Digest, Inputs
from ope_lib.history.requests import column_of
from ope_lib.history.windows import Window
from ope_lib.log.join import join
from ope_lib.log.labels import scramble, to_keys
from ope_lib.log.table import Batch, Table, fold
from ope_lib.settings import choose_setting
from ope_lib.study import Study
from ope_lib.study.specs import Spec

_WHEN = " time"  # of an event, by which it expires; no column's name starts with a space


def inputs_of(study: Study, log: Table, windows: Sequence[Window], scratch: Path) -> list[Inputs]:
    """In one pass, for windows in order of time. The order of rows and files plays no part."""
    study, found = study.with_defaults(log.defaults), [Inputs() for _ in windows]
    if not log.rows:
        return found
    time, action = log.require(str(study.time)), log.require(study.action)
    seconds_of = decision_times(log, study, choose_setting(study).grouping, scratch)
    columns = _named_columns(study, log)
    joined = None
    if rewards := read_rewards(study, log, scratch):
        metrics = list(filter(None, map(rewards.find, study.reward_columns)))
        clock = event_clock(rewards, study) if study.horizon else None

        def payload(batch: Batch) -> pd.DataFrame:
            when = {_WHEN: clock.seconds(batch.frame[clock.column])} if clock else {}
            return _hashed(batch, metrics).assign(**when)

        joined = join(log, rewards, [log.require(str(study.id))], payload, scratch)
    for batch in log.batches([time, action, *columns]):
        seconds = seconds_of(batch)
        keys = decision_keys(seconds, batch.frame[action])
        _add([each.log for each in found], windows, seconds, keys, _hashed(batch, columns))
        if joined:
            rows, cells = joined.matches(batch)
            if study.horizon:  # later events change nothing
                within = ~(cells[_WHEN].to_numpy() > seconds[rows] + study.horizon_seconds)
                rows, cells = rows[within], cells[within]
            _add([each.rewards for each in found], windows, seconds[rows], keys[rows], cells)
    return found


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
    return pd.DataFrame({name: cell_keys(batch.frame[name]) for name in columns}, range(len(batch)))


def _add(
    digests: list[Digest], windows: Sequence[Window], at: Floats, keys: Keys, cells: pd.DataFrame
) -> None:
    dated = np.fmax(at, cells.pop(_WHEN).to_numpy()) if _WHEN in cells else at
    for digest, window in zip(digests, windows, strict=True):
        if len(rows := np.flatnonzero(window.holds(at))):
            digest.rows += len(rows)
            digest.first = min(float(dated[rows].min()), digest.first or np.inf)
            for name in cells:
                more = int(scramble(keys[rows] ^ cells[name].to_numpy()[rows]).sum())
                digest.sums[name] = (digest.sums.get(name, 0) + more) % 2**64
