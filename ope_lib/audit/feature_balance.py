"""Right weights leave the mean of anything known before the action as it was."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit.diagnostic import ALARM, Diagnostic, check_features, found, passed, weight_noise
from ope_lib.inference.buckets import folded
from ope_lib.inference.intervals import bounds, simultaneous
from ope_lib.inference.score import ones, ratio
from ope_lib.result_fields import Balance, Check, Interval
from ope_lib.scoring.batch import ScoredBatch, Scores
from ope_lib.scoring.statistics import Counts, Overlap
from ope_lib.scoring.totals import Case

NAME = "features balanced"
LEAST_GAP, LEAST_GAP_OF_A_MODEL = 0.01, 0.1  # in standard deviations
GROSS_GAP = 0.25  # which estimated propensities may not leave, even where it could be noise
SHOWN = 12


@dataclass(frozen=True)
class FeatureBalance(Diagnostic):
    """Sums of x, a row's features as standardised numbers and indicators."""

    plain: Floats  # Σ x: features × coarse buckets
    squares: Floats
    weighted: Floats  # Σ w x, likewise
    matched: Floats  # Σ π(a|x) x
    matches: float  # Σ π(a|x)

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch = scores.batch
        if not batch.context.size:
            return None
        features, plain, squares = batch.once(_features, batch)
        matched = batch.counted(batch.agreement(scores.policy))
        weighted = _by_bucket(batch, features, scores.weight)
        return cls(plain, squares, weighted, matched @ features, float(matched.sum()))

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        _, after, sure = self._gaps(case)
        # A label whose rows all missed the heavy weights by chance has too small a spread.
        least = max(
            LEAST_GAP_OF_A_MODEL if case.approximate else LEAST_GAP, 3.3 * weight_noise(case)
        )
        if case.scorer.checked.schema.estimates_propensity:
            sure |= np.abs(after) > max(GROSS_GAP, 2 * weight_noise(case))
            least = min(least, GROSS_GAP)
        if not (off := sure & (np.abs(after) > least)).any():
            yield passed(NAME, "Weighting leaves the features' means as they were, up to noise.")
            return
        worst, encoder = int(np.nanargmax(off * np.abs(after))), case.scorer.design.context
        place, _, name = encoder.terms[worst]
        if case.approximate:
            cause = "The estimated propensities do not capture how it drove the logger."
        elif encoder.columns[place] in case.study.known_before:
            cause = "The propensities are wrong, or the logger leaves some actions out."
        else:
            cause = (
                "Either it is an outcome, recorded after the action, or the propensities are wrong."
            )
        yield found(
            NAME,
            True,
            f"Weighting moves the mean of the feature {name!r} by {after[worst]:+.2f} standard "
            f"deviations, where it should not move. {cause}",
            check_features(case),
            encoder.columns[place],
        )

    def figures(self, case: Case) -> dict[str, Any]:
        (before, after, _), terms = self._gaps(case), case.scorer.design.context.terms
        worst = np.argsort(-np.abs(np.nan_to_num(after)), kind="stable")[:SHOWN]
        return {
            "balance": [
                Balance(feature=terms[i][2], before=before[i], after=after[i]) for i in worst
            ]
        }

    def _gaps(self, case: Case) -> tuple[Floats, Floats, np.ndarray]:
        """In deviations, before weighting and after; and which are beyond noise."""
        groups = self.plain.shape[1]
        count, weight = (
            folded(c, groups) for c in (case[Counts].by_bucket, case[Overlap].by_bucket)
        )
        plain, level = ratio(self.plain, count), simultaneous(1 - ALARM, len(self.plain))
        gap, low, high = bounds(ratio(self.weighted, weight) - plain, level)
        with np.errstate(all="ignore"):
            deviation = np.sqrt(self.squares / count.sum() - plain.value**2)
            gaps = np.array([self.matched / self.matches - plain.value, gap])
            before, after = np.where(deviation > 1e-6, gaps / deviation, 0)
        return before, after, (low > 0) | (high < 0)


def _features(batch: ScoredBatch) -> tuple[Floats, Floats, Floats]:
    features, every = batch.scorer.design.context.indicators(batch.context), ones(len(batch))
    return features, _by_bucket(batch, features, every), batch.counted(every) @ features**2


def _by_bucket(batch: ScoredBatch, features: Floats, weight: Floats) -> Floats:
    from scipy.sparse import csc_array

    layout = batch.counted(weight), batch.coarser(batch.coarse), np.arange(len(batch) + 1)
    return np.asarray(csc_array(layout, (batch.coarse, len(batch))) @ features).T
