"""Fit a study to one log, doing the work that needs all of it: joins, groups and repeated ids."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError
from ope_lib.gate.keys import key_frames
from ope_lib.gate.reward_file import join_rewards, metrics_in
from ope_lib.gate.roles import stated_propensity
from ope_lib.log.decisions import Schema, Stated
from ope_lib.log.groups import group_rows
from ope_lib.log.join import MEMORY_CELLS
from ope_lib.log.kinds import Clock
from ope_lib.log.spill import database
from ope_lib.log.table import Batch, Table
from ope_lib.log.times import time_format
from ope_lib.study import Study


def make_schema(
    study: Study,
    log: Table,
    rewards: Table | None,
    scratch: Path,
    amounts: bool,
    grouping: tuple[str, str] | None,
) -> Schema:
    """`grouping` is the options that name a row's group, and its place in that."""
    stated = stated_propensity(study, log)
    _check_options(study, stated, most=math.inf if amounts else 1)
    clock = clock_of(log, study)
    return Schema(
        study.but(log=[]),  # workers get their parts, not the whole log
        stated,
        clock,
        log.rows,
        amounts,
        join_rewards(log, rewards, study, scratch) if rewards and not study.horizon else None,
        metrics_in(rewards, study),
        grouping
        and group_rows(log, [*map(study.columns.get, grouping), study.unit], clock, scratch),
    )


def clock_of(log: Table, study: Study) -> Clock:
    column = log.find(study.time) if study.time else None
    return Clock(column, time_format(log, column, study) if column else None, study.timezone)


def decision_times(
    log: Table, study: Study, grouping: tuple[str, str] | None, scratch: Path
) -> Callable[[Batch], Floats]:
    """As the gate reads them: the rows of a group all have its first one's."""
    clock = clock_of(log, study)
    if not ((group := grouping and log.find(study.columns.get(grouping[0], ""))) and log.rows):
        return lambda batch: clock.seconds(batch.frame[clock.column])
    groups = group_rows(log, [group, None, group], clock, scratch)
    return lambda batch: np.asarray(groups.matches(batch)[1]["time"])


def repeated_ids(schema: Schema, log: Table, scratch: Path) -> Ints:
    """The rows whose id an earlier row has."""
    if not schema.study.id:
        return np.empty(0, np.int64)
    none = pd.DataFrame({"row": np.empty(0, np.int64), "key": np.empty(0, np.uint64)})
    found = key_frames(
        "Checking ids",
        schema,
        log.placed_parts,
        lambda rows: pd.DataFrame({"row": rows.batch.rows, "key": rows.row_keys}),
    )
    if 4 * log.rows <= MEMORY_CELLS:
        ids = pd.concat([none, *found])
        return np.asarray(ids["row"][ids["key"].duplicated() & (ids["key"] != 0)])
    sql = """
        SELECT row FROM ids JOIN (
            SELECT key, min(row) AS first FROM ids WHERE key <> 0 GROUP BY key HAVING count(*) > 1
        ) USING (key) WHERE row > first ORDER BY row
    """
    with database(scratch, ids=chain([none], found)) as connection:
        return np.asarray(connection.sql(sql).fetchnumpy()["row"], np.int64)


def _check_options(study: Study, stated: Stated, most: float) -> None:
    """Those that depend on the log, since its format may supply an option."""
    if isinstance(stated, float) and not (0 < stated <= most and math.isfinite(stated)):
        raise DataError(
            f"The propensity {study.propensity} must lie in (0, 1]. For 25%, give 0.25."
        )
    of_amounts = any(e.kind != "column" for e in study.row_expressions.values()) or study.tails
    if study.trials and of_amounts:
        raise DataError("With --trials, a metric is a count of events, or a ratio of their sums.")
    if study.propensity_of and stated is not None:
        raise DataError("--propensity-of is for a column. State fixed shares as mail=0.9,none=0.1.")
    if stated == "estimate" and not study.features:
        raise DataError(
            "Propensities cannot be estimated without features: whatever made the logger choose "
            "would pass for lift. Name all that it looked at with --features."
        )
    if stated == "estimate" and (
        study.interval == "bound" or study.loggers or study.split == "time"
    ):
        raise DataError(
            "Finite-sample bounds, known loggers and a split by time need logged propensities."
        )
    if (study.start or study.end or study.split == "time") and study.time is None:
        raise DataError(
            "A window, or a split by time, needs each row's time. Name that column with --time."
        )
    if study.fitting != "plain" and study.predictions is not None:
        raise DataError(f"--fitting {study.fitting} needs a model to fit, and not predictions.")
