"""Estimated propensities must balance any function of the features, and not only their means.

A model cannot see its own blind spots, so the test is by one of another kind: randomised trees,
grown on one half of the units, look for regions in which the other half's weights are off.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.audit.diagnostic import ALARM, Diagnostic, could_mislead, found, passed
from ope_lib.inference.intervals import bounds
from ope_lib.inference.score import SumBy, ones, ratio
from ope_lib.lazy import lazy
from ope_lib.log.labels import scramble
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import ScoredBatch, Scores
from ope_lib.scoring.totals import Case, Statistic

NAME = "balanced beyond the means"
MOST_ROWS, MOST_VALUES, FEWEST_ROWS = 20_000, 1_000_000, 200
TREES, LEAF_ROWS, MOST_ACTIONS = 40, 10, 8
HEAVIEST = 20  # weights count up to this, so that no few rows steer the trees
LEAST_GAP = 0.1  # in standard deviations
UNSEEN = 3  # trees find only a part of a bias


@dataclass(frozen=True)
class Regions(Statistic):
    """A bounded sample of rows, on which the trees are grown once for all candidates."""

    context: list[Floats]
    rows: list[Floats]  # each one's coarse bucket, action, 1 / p and residual

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch = scores.batch
        if (kept := batch.once(_sampled, batch)) is None:
            return None
        rows = batch.bucket % batch.coarse, batch.logged, 1 / batch.propensity, scores.rows.residual
        return cls([batch.context[kept]], [np.array(rows).T[kept]])

    @lazy
    def bucket(self) -> Ints:
        return np.concatenate(self.rows)[:, 0].astype(np.int64)

    @lazy
    def leaves(self) -> list[tuple[np.ndarray, Ints]]:
        """For each half: its rows, and every row's leaf in each of the trees grown on those."""
        from sklearn.ensemble import ExtraTreesRegressor

        _, action, inverse, residual = np.concatenate(self.rows).T
        context = np.concatenate(self.context)
        context = pd.DataFrame(context).rank(pct=True).fillna(0).to_numpy(np.float32)
        common = pd.Series(action).value_counts().index[:MOST_ACTIONS].to_numpy()
        targets = np.column_stack(
            [(action[:, None] == common) * inverse.clip(max=HEAVIEST)[:, None], residual]
        )
        targets /= targets.std(0).clip(1e-100)
        share, found = min(1.0, 30 / context.shape[1]), []
        for half in (self.bucket % 2 == 0, self.bucket % 2 == 1):
            if half.sum() >= FEWEST_ROWS / 2:
                trees = ExtraTreesRegressor(
                    TREES, min_samples_leaf=LEAF_ROWS, max_features=share, random_state=0
                )
                leaf = trees.fit(context[half], targets[half]).apply(context)
                found.append((half, leaf + np.arange(TREES) * (leaf.max() + 1)))
        return found

    def smoothed(self, values: Floats, weight: Floats) -> Floats:
        """Each row's standardised mean of `values` among neighbours in the other half."""
        near = np.zeros(len(values))
        for half, leaf in self.leaves:
            total, size = (
                np.bincount(leaf[half].ravel(), np.repeat(each[half], TREES), leaf.max() + 1)
                for each in (values * weight, weight)
            )
            mean = total[leaf[~half]].sum(1) / size[leaf[~half]].sum(1).clip(1e-100)
            near[~half] = (mean - mean.mean()) / (mean.std() or 1) if len(mean) else 0
        return near


@dataclass(frozen=True)
class ForestBalance(Diagnostic):
    per = "policy and metric"
    needs = (Regions,)
    rows: list[Floats]  # each sampled row's weight, residual and row weight

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch = scores.batch
        if (kept := batch.once(_sampled, batch)) is None:
            return None
        rows = scores.weight, scores.rows.residual, batch.counted(ones(len(batch)))
        return cls([np.array(rows).T[kept]])

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        regions, (weight, residual, size) = case[Regions], np.concatenate(self.rows).T
        if len(weight) < FEWEST_ROWS or not weight.any():
            return
        weight = weight.clip(max=HEAVIEST * max(1, np.median(weight[weight > 0])))
        by = SumBy(regions.bucket, (regions.bucket.max() + 1,), size)

        def moved(values: Floats) -> tuple[float, bool]:
            """What weighting adds to their mean, and whether that is beyond noise."""
            weighted = ratio(by(weight * values), by(weight))
            gap, low, high = bounds(weighted - ratio(by(values), by(ones(len(size)))), 1 - ALARM)
            return float(gap), bool(low > 0 or high < 0)

        gap, uneven = moved(regions.smoothed(weight, size))
        # The bias is the product of two errors: that of the weights, and that of the predictions.
        missed = regions.smoothed(residual, size * weight)
        shift, sure = moved(missed)
        bias = abs(shift * np.average(residual * missed, weights=size * weight))
        if (uneven and gap > LEAST_GAP) or (sure and could_mislead(UNSEEN * bias, lift)):
            yield found(
                NAME,
                True,
                f"Weighting moves a combination of the features by {max(gap, abs(shift)):.2f} "
                "standard deviations, where it should not move. The estimated propensities do not "
                "capture how the features together drove the logger.",
                "Add the combination that the logger used as a feature, give another "
                "propensity_model, or log the propensities.",
            )
        else:
            yield passed(NAME, "Trees find no region of the features in which the weights are off.")


def _sampled(batch: ScoredBatch) -> np.ndarray | None:
    if not (batch.checked.schema.estimates_propensity and batch.context.size):
        return None
    share = min(MOST_ROWS, MOST_VALUES / batch.context.shape[1]) / batch.checked.profile.used
    return np.asarray(scramble(batch.decisions.row_keys, 1) / 2.0**64 < share)
