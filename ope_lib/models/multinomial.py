"""Multinomial logistic regression with a ridge penalty, for a path of penalties."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ope_lib.arrays import Floats, Ints

CLOSE = 0.05  # to the optimum, in standard errors of a coefficient


@dataclass(frozen=True)
class Multinomial:
    classes_: Ints  # named as in scikit-learn, whose classifiers stand beside it
    intercepts: Floats
    slopes: Floats  # functions × classes

    def predict_proba(self, table: Floats) -> Floats:
        return np.asarray(softmax(table @ self.slopes + self.intercepts, axis=1))


def fit_path(table: Floats, label: Ints, penalties: Iterable[float]) -> Iterator[Multinomial]:
    """Each fit starts from the last. The search runs along the table's principal axes, scaled by
    the curvature at the start, where it needs a few steps however alike the functions are."""
    classes, label, counts = np.unique(label, return_inverse=True, return_counts=True)
    centre, taken = table.mean(0), (label, np.arange(len(label)))
    design = np.vstack([np.ones(len(label)), (table - centre).T], dtype=np.float32)
    spreads, axes = np.linalg.eigh((design[1:] @ design[1:].T).astype(float))
    turn = np.eye(len(design))
    turn[1:, 1:], shares = axes, counts / len(label)
    curvature = np.outer(np.append(len(label), spreads.clip(0)), shares)

    def loss(steps: Floats, scale: Floats, ridge: Floats) -> tuple[float, Floats]:
        turned = steps.reshape(scale.shape) * scale
        scores = (turn @ turned).T.astype(np.float32) @ design
        scores -= scores.max(0)
        chances = np.exp(scores)
        chances /= (totals := chances.sum(0))
        misfit = (np.log(totals) - scores[taken]).sum(dtype=float)
        chances[taken] -= 1
        gradient = turn.T @ (design @ chances.T) + ridge * turned
        return misfit + (ridge * turned**2).sum() / 2, (gradient * scale).ravel()

    turned = np.zeros(curvature.shape)
    turned[0] = np.log(shares)
    for penalty in penalties:
        # Two classes share one difference of slopes, and the penalty is meant for that.
        ridge = np.append(0, np.full(len(axes), penalty * (1 + (len(classes) == 2))))[:, None]
        scale = 1 / np.sqrt(curvature + ridge)
        start, options = (turned / scale).ravel(), {"gtol": CLOSE, "ftol": 1e-7}
        found = minimize(loss, start, (scale, ridge), "L-BFGS-B", jac=True, options=options)
        turned = found.x.reshape(scale.shape) * scale
        slopes = axes @ turned[1:]
        yield Multinomial(classes, turned[0] - centre @ slopes, slopes)
