"""Kernel ridge regression for each action, at a cost that does not grow with the log."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from ope_lib.arrays import Floats, Ints
from ope_lib.kernels import compiled
from ope_lib.models.additive.basis import Basis, Term
from ope_lib.models.examples import Examples

Singles = NDArray[np.float32]
# From each action's inputs and centred rewards: a linear map of the inputs for each action.
Metric = Callable[[list[Singles], list[Singles]], list[Floats]]

ROWS, ROWS_PER_ACTION = 12_000, 1_000  # the most that are fitted
CENTRES = 2_048  # kept over all actions; a prediction takes this many kernel values
FUNCTIONS, DIMENSIONS = 256, 64  # of the context, and its principal components that are kept
RIDGE = 0.03
OUTLIER = 4.0  # standard deviations
BLOCK_ROWS = 512  # predicted at a time, to stay in the processor's cache


@dataclass(frozen=True)
class Expansion:
    """One action's weighted sum of kernels."""

    metric: Singles
    centres: Singles
    coefficients: Singles

    def at(self, inputs: Singles) -> Singles:
        return _kernel(inputs @ self.metric, self.centres) @ self.coefficients


@dataclass(frozen=True)
class KernelRidge:
    basis: Basis
    axes: Floats
    expansions: list[list[Expansion]]  # by metric, then by action

    def signals(self, context: Floats, actions: Ints) -> Floats:
        """Signals × rows × m: by each metric, an action's score and then its best rival's.

        A score is in standard deviations above the mean reward.
        """
        actions = np.broadcast_to(actions, (len(context), actions.shape[1]))
        found = np.empty((len(self.expansions), 2, *actions.shape))
        for start in range(0, len(context), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            inputs = _inputs(self.basis, context[rows], self.axes)
            for out, expansions in zip(found, self.expansions, strict=True):
                scores = np.column_stack([expansion.at(inputs) for expansion in expansions])
                second, best = np.partition(scores, -2).T[-2:, :, None]
                own = np.take_along_axis(scores, actions[rows], 1)
                out[:, rows] = own, np.where(own == best, second, best)
        return found.reshape(2 * len(found), *actions.shape)


def fit_kernel_ridge(examples: Examples, metrics: tuple[Metric, ...], seed: int) -> KernelRidge:
    count, reward = len(examples.actions.values), examples.reward
    reward = (reward - reward.mean()) / (reward.std() or 1.0)
    chosen = _telling_rows(examples.action, reward, count, seed)
    context = examples.where(np.concatenate(chosen)).context
    basis = Basis.choose(context, np.arange(len(context.levels)), FUNCTIONS, curved=False)
    basis = replace(basis, terms=basis.terms or (Term(),))  # no feature may vary in these rows
    functions = basis.expand(context.values).clip(-OUTLIER, OUTLIER)
    axes = np.linalg.eigh(functions @ functions.T)[1][:, -DIMENSIONS:]
    inputs = _inputs(basis, context.values, axes)
    covariance = inputs.T @ inputs / len(inputs)
    xs = np.split(inputs, np.cumsum([len(rows) for rows in chosen])[:-1])
    ys = [reward[rows].astype(np.float32) for rows in chosen]

    def fit(metric: Floats, x: Singles, y: Singles) -> Expansion:
        spread = np.sqrt(np.sum(covariance @ metric * metric)) or 1.0
        return _fit_expansion((metric / spread).astype(np.float32), x, y, CENTRES // count)

    return KernelRidge(basis, axes, [list(map(fit, metric(xs, ys), xs, ys)) for metric in metrics])


def euclidean(xs: list[Singles], ys: list[Singles]) -> list[Floats]:
    return [np.eye(x.shape[1]) for x in xs]


def mahalanobis(xs: list[Singles], ys: list[Singles]) -> list[Floats]:
    """Directions count less if the rows on which an action did well are spread along them.

    Each action's scatter is shrunk toward the pooled one and toward a sphere (Friedman, 1989).
    """
    size = xs[0].shape[1]
    good = [x[y > 0] for x, y in zip(xs, ys, strict=True)]
    centred = [x - x.sum(0) / (len(x) + 0.5) for x in good]
    scatters, rows = np.array([x.T @ x for x in centred], float), sum(map(len, good))
    spreads, axes = np.linalg.eigh(scatters + scatters.sum(0) * size / (rows + 1))
    sphere = (0.05 + 0.25 * size / (size + rows)) * spreads.mean(1, keepdims=True) + 1e-9
    return list(axes / np.sqrt(spreads + sphere)[:, None])


def _telling_rows(action: Ints, reward: Floats, count: int, seed: int) -> list[Ints]:
    """Each action's rows. Of too many, those with an unusual reward are likelier to be kept."""
    order = np.argsort(action.astype(np.int16), kind="stable")
    wait = np.random.default_rng(seed).exponential(size=len(action)) / (np.abs(reward) + 0.1)
    by_action = np.split(order, np.bincount(action, minlength=count).cumsum()[:-1])
    return [rows[wait[rows].argsort()[: min(ROWS_PER_ACTION, ROWS // count)]] for rows in by_action]


def _fit_expansion(metric: Singles, x: Singles, y: Singles, most: int) -> Expansion:
    centres = x @ metric
    coefficients = _solve(_kernel(centres, centres), RIDGE, y)
    if len(y) <= most:
        return Expansion(metric, centres, coefficients)
    # The rows with the largest coefficients stand for all (the subset of regressors).
    kept = np.argsort(-np.abs(coefficients))[:most]
    cross = _kernel(centres[kept], centres).astype(float)
    coefficients = _solve(cross @ cross.T + RIDGE * cross[:, kept], 1e-4, cross @ y)
    return Expansion(metric, centres[kept], coefficients)


def _solve(gram: Singles | Floats, ridge: float, target: Singles | Floats) -> Singles:
    """`gram` is overwritten. Its transpose is in the order that LAPACK takes without a copy."""
    gram.flat[:: len(gram) + 1] += ridge
    factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
    return np.asarray(cho_solve(factor, target, check_finite=False), np.float32)


def _inputs(basis: Basis, context: Floats, axes: Floats) -> Singles:
    return np.asarray(basis.expand(context).clip(-OUTLIER, OUTLIER).T @ axes, np.float32)


def _kernel(rows: Singles, centres: Singles) -> Singles:
    """The rational quadratic, (1 + squared distance) ** -2, which needs no exponential."""
    values: Singles = rows @ (-2 * centres.T)
    _finish(values, np.vecdot(rows, rows), 1 + np.vecdot(centres, centres))
    return values


@compiled(error_model="numpy")
def _finish(values: Singles, by_row: Singles, by_column: Singles) -> None:
    for row in range(len(values)):
        line, own = values[row], by_row[row]
        for column in range(len(line)):
            total = line[column] + own + by_column[column]
            line[column] = np.float32(1) / (total * total)
