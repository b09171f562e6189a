"""Right weights leave the mean of anything known before the action as it was."""

from __future__ import annotations

import numpy as np

from ope_lib.audit.overlap import ALARM, ROUNDING
from ope_lib.inference.buckets import folded
from ope_lib.inference.intervals import bounds, simultaneous
from ope_lib.inference.score import ratio
from ope_lib.models.encoding import Encoder
from ope_lib.result import Balance, Check
from ope_lib.scoring.tally import Overlap, Tally

_SHOWN = 12
_REMEDY = "Remove any feature that follows the action, and check the propensities."


def balance(
    tally: Tally,
    overlap: Overlap,
    encoder: Encoder,
    vouched: list[str],
    estimated: bool,
    level: float,
) -> tuple[list[Balance], Check | None]:
    terms = encoder.terms
    if not terms:
        return [], None
    count, weight = (folded(c, tally.features.shape[1]) for c in (tally.count, overlap.weight))
    plain = ratio(tally.features, count)
    gap, low, high = bounds(
        ratio(overlap.features, weight) - plain, simultaneous(level, len(terms))
    )
    with np.errstate(all="ignore"):
        deviation = np.sqrt(tally.feature_squares / count.sum() - plain.value**2)
        after = np.where(deviation > 1e-6, gap / deviation, 0)
        before = np.where(
            deviation > 1e-6,
            (overlap.features_matched / overlap.matched - plain.value) / deviation,
            0,
        )
    order = np.argsort(-np.abs(np.nan_to_num(after)), kind="stable")
    table = [Balance(feature=terms[i][2], before=before[i], after=after[i]) for i in order[:_SHOWN]]
    # A label whose rows all missed the heavy weights by chance has too small a spread of its own.
    least = max(0.1 if estimated else 0.01, 3.3 * _noise(tally, overlap))
    off = [i for i in order if (low[i] > 0 or high[i] < 0) and abs(after[i]) > least]
    if not off:
        message = "Weighting leaves the features' means as they were, up to noise."
        return table, Check(name="features balanced", status="pass", message=message)
    worst, column = off[0], encoder.columns[terms[off[0]][0]]
    if estimated:
        cause = "The estimated propensities do not capture how it drove the logger."
    elif column in vouched:
        cause = "The propensities are wrong, or the logger leaves some actions out."
    else:
        cause = "Either it is an outcome, recorded after the action, or the propensities are wrong."
    return table, Check(
        name="features balanced",
        status="fail",
        message=f"Weighting moves the mean of the feature {terms[worst][2]!r} by "
        f"{after[worst]:+.2f} standard deviations, where it should not move. {cause}",
        remedy=_REMEDY,
        column=column,
    )


def balanced_predictions(tally: Tally, metric: str, name: str, reach: float) -> Check | None:
    """Weighted, the predictions for the logged actions average what the candidate's own do.

    Of all the ways in which features could be out of balance, this is the one that moves the
    estimate. `reach` is half the width of the lift's interval.
    """
    totals, overlap = tally.metrics[metric], tally.overlap[name]
    outcome, rows = totals.outcomes[name], tally.action_rows.sum()
    weighted = ratio(outcome.weighted_reward - outcome.correction, overlap.weight)
    gap, low, high = bounds(weighted - ratio(outcome.q_target, tally.count), 1 - ALARM)
    error, squares, total, _ = totals.errors / rows
    spread = np.sqrt(max(squares - total**2 - error, 0))  # of the predictions
    least = max(reach, spread * max(2 * ROUNDING, 3.3 * _noise(tally, overlap)))
    if not ((low > 0 or high < 0) and abs(gap) > least):
        return None
    return Check(
        name="predictions balanced",
        status="fail",
        message=f"Weighting moves the mean predicted {metric!r} by {gap:+.3g}, where it should "
        "not move. Either a feature is an outcome, recorded after the action, or the "
        "propensities are wrong.",
        remedy=_REMEDY,
    )


def _noise(tally: Tally, overlap: Overlap) -> float:
    """How far the weights alone would move a mean, in standard deviations."""
    weight, count = max(overlap.weight.sum(), 1e-100), tally.count.sum()
    return float(np.sqrt(max(overlap.squares / weight**2 - 1 / count, 0)))
