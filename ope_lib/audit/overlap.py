"""Whether the propensities look right, and whether the log covers what the candidate would do."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.errors import listing
from ope_lib.inference.betting import log_wealth
from ope_lib.inference.buckets import folded
from ope_lib.inference.intervals import bounds, simultaneous, standard_error
from ope_lib.inference.score import ratio
from ope_lib.result import Check
from ope_lib.scoring.tally import ActionOverlap, Overlap, Tally

MEAN_WEIGHT = "mean weight"
ALARM = 0.001  # the chance that each test fires on a sound log
FEWEST_EFFECTIVE_ROWS = 25
FEWEST_EFFECTIVE_UNITS = 15
ROUNDING = 0.025  # propensities rounded on export, such as 0.14 for 1/7, move the mean this far
FAR_OFF = 0.15
REAL_MASS = 0.02  # of a candidate's traffic
ENOUGH_ROWS = 50  # of one action

_CHECK_PROPENSITIES = (
    "Check that each propensity is the probability with which that row's action was drawn, "
    "after any rule or filter, and that the log has not been filtered by action."
)
_EXPLORE = "Log more rows, or have the logger explore what the candidate would do."


def effective(total: Floats | float, squares: Floats | float) -> Floats:
    """Kish's effective sample size."""
    size: Floats = np.square(total) / np.maximum(squares, np.finfo(float).tiny)
    return size


def mean_weight(tally: Tally, overlap: Overlap, tolerance: float) -> Check:
    """Weights average 1 if the propensities are right and the logger covers the candidate."""
    score = ratio(overlap.weight, tally.count)
    mean, low, high = bounds(score, 1 - ALARM)
    # Betting keeps its power where a few huge weights swamp the standard error.
    above = low > 1 or (
        mean > 1.1 and log_wealth(overlap.weight, tally.count, 1) > -math.log(ALARM / 2)
    )
    below = high < 1 and _beyond_luck((1 - mean) * tally.count.sum(), overlap.span.high, ALARM)
    if not (above or below) and 1 - mean > max(tolerance, 3.3 * standard_error(score)):
        return Check(
            name=MEAN_WEIGHT,
            status="warn",
            message=f"The weights average {mean:.4g} where they should average 1. Either a few "
            "heavy rows failed to turn up, or the propensities are wrong.",
            remedy=f"{_CHECK_PROPENSITIES} {_EXPLORE}",
        )
    if not (above or below) or abs(mean - 1) < 1e-6:
        return _passed(MEAN_WEIGHT, f"The weights average {mean:.3f}, within noise of 1.")
    cause = (
        "the logged propensities are too small or belong to other rows"
        if above
        else "the logger never takes some of the candidate's actions, or the propensities are wrong"
    )
    return Check(
        name=MEAN_WEIGHT,
        status="fail" if abs(mean - 1) > tolerance else "warn",
        message=f"The weights average {mean:.4g} where they should average 1, so {cause}.",
        remedy=_CHECK_PROPENSITIES if above else f"{_CHECK_PROPENSITIES} {_EXPLORE}",
    )


def drift_matters(drift: float, at_stake: float, gain: tuple[float, float, float]) -> bool:
    """Whether a mean weight that is off by `drift` could be behind a verdict or, if it is far
    off, could take the truth out of the interval."""
    low, _, high = gain
    if low <= 0 <= high:
        return drift > FAR_OFF and drift * at_stake > (high - low) / 2
    return drift * at_stake >= 0.9 * min(abs(low), abs(high))


def sample_size(overlap: Overlap, ess: float, rows: int, unit: str | None) -> Iterator[Check]:
    enough = ess >= FEWEST_EFFECTIVE_ROWS
    yield Check(
        name="effective sample size",
        status="pass" if enough else "fail",
        message=f"The {rows:,} rows are worth {ess:,.0f} for this candidate"
        + ("." if enough else f", and a verdict needs {FEWEST_EFFECTIVE_ROWS}."),
        remedy=None if enough else _EXPLORE,
    )
    units = effective(overlap.weight.sum(), overlap.weight @ overlap.weight)
    if unit and enough and units < FEWEST_EFFECTIVE_UNITS:
        yield Check(
            name="effective units",
            status="fail",
            message=f"The weight rests on about {units:.0f} values of {unit!r}, and a verdict "
            f"needs {FEWEST_EFFECTIVE_UNITS}.",
            remedy="Log more of them, or check that --unit names the right column.",
        )


def tail(overlap: Overlap) -> Iterator[Check]:
    if not overlap.weight.any():
        return
    share = overlap.span.high / overlap.weight.sum()
    message = (
        f"The heaviest row, of weight {overlap.span.high:,.4g}, has {share:.2%} of all weight."
    )
    if share < 0.05:
        yield _passed("weight tail", message)
    else:
        remedy = "Check that row's propensity, and keep the logger's probabilities away from 0."
        yield Check(
            name="weight tail",
            status="fail" if share > 0.25 else "warn",
            message=message,
            remedy=remedy,
        )


def unseen_actions(tally: Tally, overlap: Overlap, mass: Floats, actions: pd.Index) -> Check:
    total, unseen = tally.count.sum(), (tally.action_rows == 0) & (mass > 0)
    share = mass[unseen].sum() / total
    if not unseen.any():
        return _passed("actions never logged", "The log has every action that the candidate picks.")
    # Among very many actions some go unseen by chance, and the other weights make up for them.
    not_made_up = 1 - overlap.weight.sum() / total > share / 2
    large = mass[unseen].max() >= max(REAL_MASS * total, 10)
    names = actions[unseen][np.argsort(-mass[unseen], kind="stable")]
    return Check(
        name="actions never logged",
        status="fail" if large or (share >= 2.5 * REAL_MASS and not_made_up) else "warn",
        message=f"The candidate sends {share:.1%} of its traffic to {listing(names, 4)}, which "
        "the log never shows.",
        remedy="Have the logger try them, "
        f"or keep to the logged {listing(actions[tally.action_rows > 0], 6)}.",
    )


def forced_rows(tally: Tally, overlap: Overlap) -> Iterator[Check]:
    """Where the logged action was certain, no other can ever be seen. That needs no test."""
    if (share := overlap.barred / tally.count.sum()) >= 0.001:
        yield Check(
            name="rows without exploration",
            status="fail" if share >= REAL_MASS else "warn",
            message=f"The candidate sends {share:.1%} of its traffic to other actions in rows "
            "whose propensity is 1, where the logger never tries them.",
            remedy="Have the candidate follow the logger in those rows, or leave them out.",
        )


def weight_by_action(tally: Tally, overlap: ActionOverlap, actions: pd.Index) -> Check:
    """Each action's weights add up to the traffic that the candidate sends it."""
    mass = overlap.mass
    tested = np.flatnonzero((tally.action_rows >= ENOUGH_ROWS) & (mass > 0))
    count, total = folded(tally.count, overlap.weight.shape[1]), tally.count.sum()
    score = ratio(overlap.weight[tested], count) * (total / mass[tested])
    mean, low, high = bounds(score, simultaneous(1 - ALARM, len(tested)))
    short = _beyond_luck((1 - mean) * mass[tested], overlap.span.high, ALARM / max(len(tested), 1))
    off = ((low > 1) | ((high < 1) & short)) & (np.abs(mean - 1) > 2 * ROUNDING)
    if not off.any():
        message = f"The weights add up for each of the {len(tested):,} actions with enough rows."
        return _passed("weight by action", message)
    share = mass[tested][off].sum() / total
    worst = np.argmax(off * np.abs(mean - 1) * mass[tested])
    others = f", the worst of {off.sum()} that are off" if off.sum() > 1 else ""
    return Check(
        name="weight by action",
        status="fail" if share >= REAL_MASS else "warn",
        message=f"The weights of the action {actions[tested[worst]]!r} add up to {mean[worst]:.2f} "
        f"times what they should{others}. That is {share:.0%} of the candidate's traffic.",
        remedy=_CHECK_PROPENSITIES,
    )


def _beyond_luck(shortfall: Floats, heaviest: float, alarm: float) -> np.ndarray:
    """Weights fall short by chance when a few of the heaviest rows happen not to turn up."""
    return np.asarray(shortfall > -math.log(alarm) * heaviest)


def _passed(name: str, message: str) -> Check:
    return Check(name=name, status="pass", message=message)
