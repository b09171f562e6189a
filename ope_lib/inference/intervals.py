"""Confidence intervals for a Score whose columns are bucket totals."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from ope_lib.arrays import Floats
from ope_lib.inference.buckets import folded
from ope_lib.inference.score import Score
from ope_lib.kernels import compiled
from ope_lib.result_fields import Interval

MOST_SURPRISE = 15  # times the events that the model expects; one heavy row expects next to none
FEWEST_DEGREES = 10  # the kurtosis of a handful of outliers says little; skew widens the rest
RESAMPLES = 4_000
RESAMPLED_BUCKETS = 1_024

Floors = tuple[float, float]  # the least variance to assume below an estimate, and above it


def analytic(score: Score, level: float, floors: Floors = (0, 0), third: float = 0) -> Interval:
    return around(score.value, score.influence(), level, floors, third)


def around(
    point: float, influence: Floats, level: float, floors: Floors = (0, 0), third: float = 0
) -> Interval:
    below, above = _reaches(influence[None], level, floors, third)[:, 0].tolist()
    return Interval(point=point, low=point - below, high=point + above)


def bounds(score: Score, level: float) -> tuple[Any, Any, Any]:
    """The point and both ends, for a score with any leading axes."""
    point, influence = score.value, score.influence()
    rows = influence.reshape(-1, influence.shape[-1])
    below, above = _reaches(rows, level, (0, 0), 0).reshape(2, *influence.shape[:-1])
    with np.errstate(all="ignore"):
        return point, point - below, point + above


def _reaches(influence: Floats, level: float, floors: Floors, third: float) -> Floats:
    """Student's t with degrees of freedom from the kurtosis, widened on the side of the skew.

    The skew term is the first of the Cornish-Fisher expansion for a studentised mean. With a few
    large weights, the sample's skew can have the wrong sign. So the other side is shortened only
    by as much of it as `third`, the third moment that the rewards' noise should bring, confirms.
    """
    quantile, least = (1 + level) / 2, np.array(floors, float)
    degrees, terms = _reach_terms(influence, least, float(third), level, ndtri(quantile))
    return np.asarray(np.maximum(terms[0] * stdtrit(degrees, quantile) + terms[1], terms[2]))


@compiled(fastmath={"reassoc"}, error_model="numpy")
def _reach_terms(
    influence: Floats, floors: Floats, third: float, level: float, z: float
) -> tuple[Floats, Floats]:
    """Degrees of freedom; and for each side, t's multiple, what skew adds, and the least reach."""
    rows, count = influence.shape
    degrees, terms, lean = np.empty(rows), np.empty((3, 2, rows)), (2 * z**2 + 1) / 6
    for row in range(rows):
        moves, centre, spread, cubes, fourths = influence[row], 0.0, 0.0, 0.0, 0.0
        for bucket in range(count):
            centre += moves[bucket]
        centre /= count
        for bucket in range(count):
            move = moves[bucket] - centre
            square = move * move
            spread, cubes, fourths = spread + square, cubes + square * move, fourths + square**2
        variance = spread * count / (count - 1)
        widest = np.sqrt(np.maximum(variance, max(floors[0], floors[1])))
        skew = cubes / spread**1.5 if spread**1.5 > 0 else 0.0
        expected = third / widest**3 if widest**3 > 0 else 0.0
        confirmed = min(max(expected, min(skew, 0.0)), max(skew, 0.0))
        # The part of the variance's error that goes with the estimate's is allowed for as skew.
        kurtosis = (fourths / spread**2 if 0 < spread**2 < np.inf else 0.0) - confirmed**2
        degrees[row] = min(max(2 / max(kurtosis - 1 / count, 1e-12), FEWEST_DEGREES), count - 1)
        # The rule of three: so many events of the expected size may have failed to occur.
        events = min(-np.log1p(-level), MOST_SURPRISE / expected**2)
        for place in range(2):
            side, error = 2 * place - 1, np.sqrt(np.maximum(variance, floors[place]))
            # Dividing agrees with the expansion, and is near the exact limit for a few events.
            terms[0, place, row] = error = error / (1 + lean / z * max(-side * confirmed, 0.0))
            terms[1, place, row] = error * lean * max(side * skew, 0.0)
            terms[2, place, row] = events * side * third / widest**2 if widest > 0 else 0.0
    return degrees, terms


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
