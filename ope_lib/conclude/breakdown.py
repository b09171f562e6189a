"""Where a lift comes from, and how well the model and the log support it."""

from __future__ import annotations

import numpy as np

from ope_lib.audit.audit import FEWEST_EVENTS
from ope_lib.audit.overlap import FEWEST_EFFECTIVE_ROWS, effective
from ope_lib.conclude.contrast import Contrasts
from ope_lib.inference.buckets import folded
from ope_lib.inference.intervals import bounds
from ope_lib.inference.score import ratio
from ope_lib.result import (
    ActionShift,
    CalibrationBin,
    Clipped,
    Exploration,
    Interval,
    ModelQuality,
    Slice,
)
from ope_lib.scoring.tally import WEIGHT_EDGES, MetricTally, Overlap, Tally

SHOWN_ACTIONS = 30
WELL_EXPLORED = 5  # an action is, if the candidate plays it at most this many times as often


def slices(
    contrasts: Contrasts, name: str, cut: str, labels: list[str], level: float
) -> list[Slice]:
    tally, baseline = contrasts.tally, contrasts.study.baseline
    lift = contrasts.sliced(name, cut) - contrasts.sliced(baseline, cut)
    point, low, high = bounds(lift, level)
    _, below, above = bounds(lift - lift.map(lambda column: column.sum(0)), level)
    ess = np.min(
        [
            effective(*tally.overlap[policy].slice_weight[cut])
            for policy in (name, baseline)
            if policy
        ],
        0,
    )
    solid = (ess >= FEWEST_EFFECTIVE_ROWS) & (contrasts.totals.events[cut].min(0) >= FEWEST_EVENTS)
    # The test of a difference leans on the rest of the log, which must be there too.
    differs = solid & ((below > 0) | (above < 0)) & (solid.sum() > 1)
    return [
        Slice(
            label=label,
            rows=int(tally.slice_rows[cut][i]),
            ess=ess[i],
            lift=Interval(point=point[i], low=low[i], high=high[i])
            if solid[i]
            else Interval(point=point[i]),
            differs=bool(differs[i]),
        )
        for i, label in enumerate(labels)
        if tally.slice_rows[cut][i]
    ]


def clipping(contrasts: Contrasts, name: str) -> list[Clipped]:
    if contrasts.study.continuous:  # the weights were binned before the bandwidth was tuned
        return []
    tally, outcome = contrasts.tally, contrasts.totals.outcomes[name]
    weighted, plain = outcome.binned
    groups = weighted.shape[1]
    last = np.flatnonzero(tally.overlap[name].bin_rows)[-1]
    caps = np.arange(WEIGHT_EDGES.searchsorted(1), max(last, WEIGHT_EDGES.searchsorted(1)) + 1)
    terms = (weighted.cumsum(0) + WEIGHT_EDGES[:, None] * (plain.sum(0) - plain.cumsum(0)))[caps]
    if contrasts.plan.deciding(name).uses_model:
        terms += folded(outcome.q_target, groups)
    score = ratio(terms, folded(tally.count, groups)) * (tally.count.sum() / tally.opens)
    return [
        Clipped(cap=WEIGHT_EDGES[cap], value=Interval(point=point, low=low, high=high))
        for cap, point, low, high in zip(caps, *bounds(score, contrasts.study.level), strict=True)
    ]


def action_shifts(contrasts: Contrasts, name: str) -> list[ActionShift]:
    tally, totals = contrasts.tally, contrasts.totals
    if (overlap := tally.overlap[name].actions) is None:
        return []
    total = tally.count.sum()
    before, after = tally.action_count / total, overlap.mass / total
    gains = np.full(len(before), np.nan)
    if (by_action := totals.outcomes[name].by_action) is not None:
        # Measured from production's mean, so traffic that moves to an average action adds nothing.
        gains = (by_action - totals.action_reward - (after - before) * totals.reward.sum()) / total
    ess = effective(overlap.weight.sum(1), overlap.squares)
    wanted = np.ceil(
        np.maximum(after * tally.action_rows.sum() / WELL_EXPLORED - tally.action_rows, 0)
    )
    return [
        ActionShift(
            action=contrasts.stage.actions[i],
            rows=int(tally.action_rows[i]),
            logged_share=before[i],
            candidate_share=after[i],
            contribution=gains[i],
            ess=ess[i],
            rows_wanted=int(wanted[i]),
        )
        for i in np.argsort(-np.abs(after - before).round(12), kind="stable")[:SHOWN_ACTIONS]
    ]


def exploration(tally: Tally, overlap: Overlap, covered: bool) -> list[Exploration]:
    """If the logger follows the candidate with chance s, a weight w becomes w / (1 − s + s w).

    Unless the log `covered` the candidate, weight that is missing is traffic never explored.
    """
    total, count, filled = overlap.weight.sum(), tally.count.sum(), overlap.bin_weight > 0
    shares = overlap.bin_weight[filled] / (total if covered else max(total, count))
    weights = overlap.bin_weight[filled] / overlap.bin_rows[filled] * overlap.bin_rows.sum() / count
    now = effective(total, overlap.squares)

    def second_moment(share: float) -> float:
        unexplored = max(1 - shares.sum(), 0)
        return float(
            shares @ (weights / (1 - share + share * weights)) + unexplored / max(share, 1e-9)
        )

    options = []
    for share in (0.01, 0.05, 0.2):
        rows = overlap.bin_rows.sum()
        ess = (
            now * second_moment(0) / second_moment(share)
            if covered and now
            else rows / second_moment(share)
        )
        ess = min(ess, rows)
        width = np.sqrt(now / ess) if covered and now else None
        options.append(Exploration(share=share, ess=ess * tally.opens / count, width_ratio=width))
    return options


def model_quality(name: str, totals: MetricTally) -> ModelQuality:
    counts = totals.calibration[0]
    rows = counts.sum()
    squared_error, squares, total, _ = totals.errors
    constant = max(squares - total**2 / rows, 0)
    tenth = np.minimum((counts.cumsum() - counts / 2) * 10 // rows, 9).astype(int)
    merged = np.array([np.bincount(tenth, sums) for sums in totals.calibration]).T
    return ModelQuality(
        name=name,
        rmse=np.sqrt(squared_error / rows),
        constant_rmse=np.sqrt(constant / rows),
        skill=1 - squared_error / constant if constant else None,
        calibration=[
            CalibrationBin(rows=int(count), predicted=predicted / count, observed=observed / count)
            for count, predicted, observed in merged
            if count
        ],
    )
