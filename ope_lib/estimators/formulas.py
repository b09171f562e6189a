"""The formulas. With other weights, the same few give most of the catalogue."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.estimators.rows import Rows
from ope_lib.inference.score import Score, mean, ones, ratio


def dm(rows: Rows) -> Score:
    return mean(rows.q_target)


def ips(rows: Rows) -> Score:
    return mean(rows.weighted_reward)


def snips(rows: Rows) -> Score:
    """Swaminathan and Joachims, 2015."""
    return ratio(rows.weighted_reward, rows.weight)


def dr(rows: Rows) -> Score:
    """Dudík, Langford and Li, 2011."""
    return mean(rows.q_target) + mean(rows.correction)


def sndr(rows: Rows) -> Score:
    return mean(rows.q_target) + ratio(rows.correction, rows.weight)


def log_smoothing(rows: Rows, strength: float) -> Score:
    """Sakhi et al., 2024: log(1 + λ w r) / λ, mirrored for negative rewards."""
    terms = rows.weighted_reward
    return mean(np.sign(terms) * np.log1p(strength * np.abs(terms)) / strength)


def optimal_baseline(rows: Rows) -> Score:
    """Gupta et al., 2024: IPS on r − β, plus β, with the β that gives the least variance."""
    excess = rows.weight * (rows.weight - 1)

    def formula(n: Any, w: Any, wr: Any, top: Any, bottom: Any) -> Any:
        baseline = top / np.where(bottom.real == 0, 1, bottom)
        return (wr + baseline * (n - w)) / n

    count = ones(len(excess))
    return Score((count, rows.weight, rows.weighted_reward, excess * rows.reward, excess), formula)


def cressie_read(rows: Rows) -> Score:
    """Karampatziakis, Langford and Mineiro, 2020, for weights from 0 to infinity.

    If the weights fall short of their mean of 1, the rest gets the mean reward. If they exceed
    it, rows are tilted against their weight until they do not.
    """

    def formula(n: Any, r: Any, w: Any, wr: Any, ww: Any, wwr: Any) -> Any:
        first, second = w / (1 + n), ww / (1 + n)
        tilted = ((second - first) * wr + (1 - first) * wwr) / (second - first**2) / (1 + n)
        return np.where(w.real < n.real, wr / n + (1 - w / n) * r / n, tilted)

    w, wr = rows.weight, rows.weighted_reward
    return Score((ones(len(w)), rows.reward, w, wr, w * w, w * wr), formula)


def snips_by_position(rows: Rows) -> Score:
    """Each position of a slate is normalised by its own weights."""
    parts = (ratio(rows.weighted_reward * at, rows.weight * at) * mean(at) for at in rows.groups)
    return reduce(add, parts)


def weighted_ips(rows: Rows) -> Score:
    """Agarwal et al., 2017: each logger's rows count inversely to their variance."""
    return _by_precision(rows, rows.weighted_reward, rows.weighted_reward)


def weighted_dr(rows: Rows) -> Score:
    return mean(rows.q_target) + _by_precision(
        rows, rows.correction, rows.q_target + rows.correction
    )


def _by_precision(rows: Rows, terms: Floats, varying: Floats) -> Score:
    def formula(*totals: Any) -> Any:
        counts, sums, first, second = (np.array(totals[start::4]) for start in range(4))
        precision = 1 / (second / counts - (first / counts) ** 2)
        return (precision * sums).sum(0) / (precision * counts).sum(0)

    parts = (1, terms, varying, varying**2)
    return Score(tuple(logger * part for logger in rows.groups for part in parts), formula)


def clip(weight: Floats, cap: float) -> Floats:
    return np.minimum(weight, cap)


def switch(weight: Floats, threshold: float) -> Floats:
    """Wang, Agarwal and Dudík, 2017: leave rows with large weights to the reward model."""
    return np.where(weight <= threshold, weight, 0.0)


def shrink(weight: Floats, scale: float) -> Floats:
    """Su et al., 2020: optimistic shrinkage."""
    return weight / (1 + weight**2 / scale) if scale else np.zeros_like(weight)


def harmonic(weight: Floats, share: float) -> Floats:
    """Metelli, Russo and Restelli, 2021: a harmonic mean with 1 makes weights sub-Gaussian."""
    return weight / np.maximum(1 - share + share * weight, np.finfo(float).tiny)


KERNELS: dict[str, Callable[[Floats], Floats]] = {
    "gaussian": lambda u: np.exp(-(u**2) / 2) / np.sqrt(2 * np.pi),
    "epanechnikov": lambda u: 0.75 * np.maximum(1 - u**2, 0),
    "triangular": lambda u: np.maximum(1 - np.abs(u), 0),
    "cosine": lambda u: np.pi / 4 * np.cos(np.pi / 2 * u) * (np.abs(u) < 1),
}
