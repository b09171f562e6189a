"""Predicted rewards under each candidate. Rows × actions exists only for a block of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.kernels import add_by_cell, one_from_each_row, weigh_predictions
from ope_lib.models.stack.refinement import Refinement
from ope_lib.models.stack.stacking import Forecast
from ope_lib.policies.action_dist import ActionDist, pick

BLOCK_VALUES = 250_000

# Predicts the given rows of the batch for the given actions: rows × m, or 1 × m.
Predict = Callable[[Ints | slice, Ints], Floats]


@dataclass(frozen=True, eq=False)
class Refined:
    """A predictor whose forecasts some candidates refine."""

    forecast: Callable[[Ints | slice, Ints], Forecast]
    refinements: dict[str, Refinement]

    def __call__(self, rows: Ints | slice, actions: Ints) -> Floats:
        return self.forecast(rows, actions).reward


@dataclass(frozen=True, eq=False)
class Predictions:
    q_shared: Floats  # of the logged action, before any refinement for the candidate
    q_logged: Floats
    q_target: Floats
    mass: Floats  # the total of π(a|x), for each action
    gain: Floats  # the total of π(a|x) q(x,a), for each action


def predict_under(
    predictors: Iterable[tuple[Ints | None, Predict]],
    dists: dict[str, ActionDist],
    logged: Ints,
    support: Bools,
    row_weight: Floats | None,
) -> dict[str, Predictions]:
    """Each predictor serves some rows of the batch, or with None all of them.

    `support` marks the actions to which some candidate gives mass; no other is scored.
    """
    shared, own, slots = _menu(dists, logged, support)
    q_shared = np.empty(len(logged))
    found = {
        name: Predictions(q_shared, *np.empty((2, len(logged))), *np.zeros((2, len(support))))
        for name in dists
    }
    size = max(1, BLOCK_VALUES // (len(shared) + own.shape[1]))
    for served, predict in predictors:
        for start in range(0, len(logged if served is None else served), size):
            rows = slice(start, start + size) if served is None else served[start : start + size]
            table, *signals = _tables(predict, rows, [shared[None], own[rows]])
            q_shared[rows] = q_logged = one_from_each_row(table, slots[None][rows, 0])
            for name, dist in dists.items():
                places = slots[name] if dist.shared else slots[name][rows]
                predicted, found[name].q_logged[rows] = pick(table, places), q_logged
                if isinstance(predict, Refined) and (refinement := predict.refinements.get(name)):
                    forecast = Forecast(predicted, np.array([pick(s, places) for s in signals]))
                    probability = dist.values[rows] * dist.scale[rows, None]
                    predicted = refinement.apply(forecast, probability)
                    listed = dist.actions if dist.shared else dist.actions[rows]
                    own_part = np.vecdot(probability * (listed == logged[rows, None]), predicted)
                    played = dist.logged[rows]  # elsewhere a refinement means nothing
                    found[name].q_logged[rows] = np.divide(
                        own_part, played, out=q_logged.copy(), where=played > 0
                    )
                _add_block(found[name], dist, rows, predicted, row_weight)
    return found


def _tables(predict: Predict, rows: Ints | slice, menus: list[Ints]) -> list[Floats]:
    """The predictions for the menus side by side, then each signal that a refinement reads."""
    menus = [menu for menu in menus if menu.size]
    if isinstance(predict, Refined):
        parts = [[f.reward, *f.signals] for f in (predict.forecast(rows, menu) for menu in menus)]
    else:
        parts = [[predict(rows, menu)] for menu in menus]
    return parts[0] if len(parts) == 1 else [np.hstack(pair) for pair in zip(*parts, strict=True)]


def _add_block(
    found: Predictions,
    dist: ActionDist,
    rows: Ints | slice,
    predicted: Floats,
    row_weight: Floats | None,
) -> None:
    values, scale = np.ascontiguousarray(dist.values[rows]), dist.scale[rows]
    actions = dist.actions if dist.shared else dist.actions[rows]
    factor = scale if row_weight is None else scale * row_weight[rows]
    predicted = np.ascontiguousarray(predicted)
    totals, mass, gain = weigh_predictions(values, predicted, factor, dist.shared)
    if np.isnan(totals.sum()):  # given predictions may lack what is never picked
        predicted = np.where(values == 0, 0, predicted)
        totals, mass, gain = weigh_predictions(values, predicted, factor, dist.shared)
    found.q_target[rows] = totals * scale
    for by_action, cells in ((found.mass, mass), (found.gain, gain)):
        add_by_cell(by_action, actions.ravel(), cells.ravel())


def _menu(
    dists: dict[str, ActionDist], logged: Ints, support: Bools
) -> tuple[Ints, Ints, dict[str | None, Ints]]:
    """The actions to predict for all rows, those to predict row by row, and where in the two,
    side by side, each candidate finds its own. The key None is for the logged action."""
    wanted = np.zeros_like(support)
    listed: dict[str | None, Ints] = {None: logged[:, None]}
    for name, dist in dists.items():
        if dist.shared:
            wanted[dist.actions] = support[dist.actions]
        else:
            listed[name] = dist.actions
    # Scoring all actions at once costs far less per action than scoring chosen ones.
    if wanted.sum() + 4 * sum(actions.shape[1] for actions in listed.values()) >= len(support):
        slots = listed | {name: dist.actions for name, dist in dists.items()}
        return np.arange(len(support)), np.empty((len(logged), 0), np.int64), slots
    place = np.maximum(wanted.cumsum() - 1, 0)
    slots = {name: place[dist.actions] for name, dist in dists.items() if dist.shared}
    start = int(wanted.sum())
    for key, actions in listed.items():
        slots[key] = np.broadcast_to(start + np.arange(actions.shape[1]), actions.shape)
        start += actions.shape[1]
    return np.flatnonzero(wanted), np.hstack(list(listed.values())), slots
