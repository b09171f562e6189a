"""The lift within each segment and period."""

from __future__ import annotations

import numpy as np

from ope_lib.arrays import Bools, Floats
from ope_lib.audit.events import FEWEST_EVENTS
from ope_lib.audit.sample_size import FEWEST_EFFECTIVE_ROWS
from ope_lib.inference.intervals import bounds, simultaneous
from ope_lib.inference.score import Score
from ope_lib.result_fields import Interval, Slice
from ope_lib.scoring.batch import PERIODS
from ope_lib.scoring.contrasts import Arm
from ope_lib.scoring.statistics import Counts, Overlap, Production, effective


def slices(arm: Arm) -> dict[str, list[Slice]]:
    """By cut. Their intervals hold over all the slices of a run at once."""
    case, study, periods = arm.case, arm.case.study, arm.case.scorer.periods
    cuts = {column: segments.labels for column, segments in case.scorer.design.segments.items()}
    cuts |= {PERIODS: periods.labels} if periods else {}
    count = int(sum(map(np.count_nonzero, case[Counts].slice_rows.values())))
    level = simultaneous(study.level, count * len(study.contenders) * len(study.metric_names))
    return {cut: _slices(arm, cut, labels, level) for cut, labels in cuts.items()}


def _slices(arm: Arm, cut: str, labels: list[str], level: float) -> list[Slice]:
    case, rows = arm.case, arm.case[Counts].slice_rows[cut]
    lift = arm.score(cut) - arm.baseline.score(cut)
    point, low, high = bounds(lift, level)
    ess = np.minimum(
        *(effective(*each.case[Overlap].by_slice[cut]) for each in (arm, arm.baseline))
    )
    solid = (ess >= FEWEST_EFFECTIVE_ROWS) & (case[Production].events[cut].min(0) >= FEWEST_EVENTS)
    # The test of a difference leans on the rest of the log, which must be there too.
    tested = solid & (solid.sum() > 1)
    gap, below, above = _gaps(lift, tested, level, from_usual=cut == PERIODS)
    below, above = np.where(tested, [below, above], np.nan)
    low, high = np.where(solid, [low, high], np.nan)
    return [
        Slice(
            label=label,
            rows=int(rows[i]),
            ess=ess[i],
            lift=Interval(point=point[i], low=low[i], high=high[i]),
            differs=bool(below[i] > 0 or above[i] < 0),
            gap=Interval(point=gap[i], low=below[i], high=above[i]),
        )
        for i, label in enumerate(labels)
        if rows[i]
    ]


def _gaps(lift: Score, tested: Bools, level: float, from_usual: bool) -> tuple[Floats, ...]:
    """Each slice's lift less that of them all, with its bounds.

    A spike moves the overall lift, and would make every ordinary period seem to differ. So
    `from_usual` sets the farthest aside, one by one, for as long as most slices remain.
    """
    usual = np.ones(len(tested), bool)
    while True:
        gap, low, high = bounds(lift - lift.map(lambda column: column[usual].sum(0)), level)
        apart = usual & tested & ((low > 0) | (high < 0))
        if not (from_usual and apart.any() and 2 * ((usual & tested).sum() - 1) > tested.sum()):
            return gap, low, high
        usual[np.argmax(np.where(apart, np.abs(gap), -1))] = False
