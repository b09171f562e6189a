"""Confidence intervals for a Score whose columns are bucket totals."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from ope_lib.arrays import Floats
from ope_lib.inference.buckets import folded
from ope_lib.inference.score import Score
from ope_lib.result_fields import Interval

MOST_SURPRISE = 15  # times the events that the model expects; one heavy row expects next to none
FEWEST_DEGREES = 10  # the kurtosis of a handful of outliers says little; skew widens the rest
RESAMPLES = 4_000
RESAMPLED_BUCKETS = 1_024


def analytic(
    score: Score, level: float, floors: tuple[float, float] = (0, 0), third: float = 0
) -> Interval:
    point, low, high = bounds(score, level, floors, third)
    return Interval(point=point, low=low, high=high)


def bounds(
    score: Score, level: float, floors: tuple[float, float] = (0, 0), third: float = 0
) -> tuple[Any, Any, Any]:
    """Student's t with degrees of freedom from the kurtosis, widened on the side of the skew.

    The skew term is the first of the Cornish-Fisher expansion for a studentised mean. With a few
    large weights, the sample's skew can have the wrong sign. So the other side is shortened only
    by as much of it as `third`, the third moment that the rewards' noise should bring, confirms.
    `floors` are the least variance to assume below the estimate, and above it.
    """
    point, influence = score.value, score.influence()
    count, z = influence.shape[-1], ndtri((1 + level) / 2)
    with np.errstate(all="ignore"):
        influence -= influence.mean(-1, keepdims=True)
        squares = influence * influence
        spread = squares.sum(-1)
        below, above = (
            np.sqrt(np.maximum(spread * count / np.float64(count - 1), floor)) for floor in floors
        )
        skew = np.nan_to_num(np.vecdot(squares, influence) / spread**1.5)
        widest = np.maximum(below, above)
        expected = np.nan_to_num(third / widest**3)
        confirmed = np.clip(expected, np.minimum(skew, 0), np.maximum(skew, 0))
        # The part of the variance's error that goes with the estimate's is allowed for as skew.
        kurtosis = np.nan_to_num(np.vecdot(squares, squares) / spread**2) - confirmed**2
        degrees = np.maximum(2 / np.maximum(kurtosis - 1 / count, 1e-12), FEWEST_DEGREES)
        t, lean = stdtrit(np.minimum(degrees, count - 1), (1 + level) / 2), (2 * z**2 + 1) / 6

        def reach(side: int, error: Any) -> Any:
            # Dividing agrees with the expansion, and is near the exact limit for a few events.
            shortening = 1 + lean / z * np.maximum(-side * confirmed, 0)
            # The rule of three: so many events of the expected size may have failed to occur.
            events = np.minimum(-np.log1p(-level), MOST_SURPRISE / expected**2)
            unseen = events * side * np.where(widest > 0, third / widest**2, 0)
            return np.maximum(error * (t + lean * np.maximum(side * skew, 0)) / shortening, unseen)

        return point, point - reach(-1, below), point + reach(1, above)


def fieller(top: Score, bottom: Score, known: Interval, level: float) -> Interval:
    """An interval for top / bottom that excludes 0 exactly when `known`, that of top, does.

    It holds each ρ for which top − ρ bottom could be 0. Top's variance is read off `known`.
    """
    value, size = top.value, bottom.value
    point = value / size if size > 0 else None
    square, sizes = ndtri((1 + level) / 2) ** 2, bottom.influence()
    a = size**2 - square * (sizes @ sizes)
    if known.low is None or known.high is None or not (size > 0 and a > 0):  # bottom could be 0
        return Interval(point=point)
    b = value * size - square * (top.influence() @ sizes)
    low, high = (
        (b + side * np.sqrt(max(b**2 - a * end * (2 * value - end), 0))) / a
        for side, end in ((-1, known.low), (1, known.high))
    )
    return Interval(point=point, low=low, high=high)


def standard_error(score: Score) -> float:
    influence = score.influence()
    return float(np.linalg.norm(influence - influence.mean()))


def bootstrap(score: Score, level: float, seed: int) -> Interval:
    """Efron's bias-corrected and accelerated bootstrap, resampling buckets."""
    point, buckets = score.value, score.columns[0].shape[-1]
    if buckets < 2 or not np.isfinite(point):
        return Interval(point=point)
    score = score.map(lambda column: folded(column, RESAMPLED_BUCKETS))
    draws = resamples(min(buckets, RESAMPLED_BUCKETS), seed)
    with np.errstate(all="ignore"):
        values = score.formula(*(draws @ column for column in score.columns))
        influence = score.influence()
        acceleration = np.nan_to_num((influence**3).sum() / (influence @ influence) ** 1.5 / 6)
    values = values[np.isfinite(values)]
    below = ((values < point).mean() + (values <= point).mean()) / 2
    bias = ndtri(np.clip(below, 1 / RESAMPLES, 1 - 1 / RESAMPLES))
    z = bias + ndtri([(1 - level) / 2, (1 + level) / 2])
    low, high = np.quantile(values, ndtr(bias + z / (1 - acceleration * z)))
    return Interval(point=point, low=low, high=high)


def widened(interval: Interval, other: Interval) -> Interval:
    if interval.low is None or interval.high is None or other.low is None or other.high is None:
        return interval
    low, high = min(interval.low, other.low), max(interval.high, other.high)
    return Interval(point=interval.point, low=low, high=high)


def within(interval: Interval, least: float, most: float) -> Interval:
    point, low, high = np.clip([np.array(interval.point, float), *interval.ends], least, most)
    return Interval(point=point, low=low, high=high)


def simultaneous(level: float, count: int) -> float:
    """The level at which `count` intervals all hold with probability `level` (Bonferroni)."""
    return 1 - (1 - level) / max(count, 1)


@lru_cache(maxsize=1)
def resamples(buckets: int, seed: int) -> Floats:
    chances = np.full(buckets, 1 / buckets)
    return np.random.default_rng(seed).multinomial(buckets, chances, RESAMPLES).astype(float)
