"""Predicted rewards under each candidate. Rows × actions exists only for a block of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.kernels import add_by_cell, weigh_predictions
from ope_lib.log.lists import by_length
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
    context: Floats | None = None,
) -> dict[str, Predictions]:
    """Each predictor serves some rows of the batch, or with None all of them.

    `support` marks the actions to which some candidate gives mass; no other is scored. Give the
    `context` if predictions depend on nothing else: equal rows are then predicted once.
    """
    q_shared = np.empty(len(logged))
    predictors = list(predictors)
    refined = {n for _, each in predictors if isinstance(each, Refined) for n in each.refinements}
    found = {
        name: Predictions(
            q_shared,
            np.empty(len(logged)) if name in refined else q_shared,
            np.empty(len(logged)),
            *np.zeros((2, len(support))),
        )
        for name in dists
    }
    for block in _blocks(predictors, dists, logged, support, context):
        rows, taken = block.rows, block.forecast(logged[block.rows, None], None)
        q_shared[rows] = taken.reward[:, 0]
        for name, dist in dists.items():
            q_logged = taken.reward
            if refinement := block.refinements.get(name):
                played = dist.logged[rows, None]  # elsewhere a refinement means nothing
                q_logged = np.where(played > 0, refinement.apply(taken, played), q_logged)
            if name in refined:
                found[name].q_logged[rows] = q_logged[:, 0]
            scale = dist.scale[rows]
            factor = scale if row_weight is None else scale * row_weight[rows]
            target = _add_listed(found[name], block, name, dist, factor)
            if dist.answer.even is not None:
                target += _add_spread(found[name], block, name, dist, factor)
            found[name].q_target[rows] = target * scale
    return found


class _Block:
    """Predictions for some rows: of a menu that they share, and then of each one's own actions."""

    def __init__(
        self, predict: Predict, rows: Ints, kind: Ints, menu: Bools, own: dict[str | None, Ints]
    ) -> None:
        """Rows of one kind are neighbours, and have the same predictions."""
        self.rows = slice(rows[0], rows[-1] + 1) if (rows[1:] == rows[:-1] + 1).all() else rows
        self.kind = kind - kind[0] if kind[-1] - kind[0] + 1 < len(rows) else None
        self.first = rows if self.kind is None else rows[np.diff(kind, prepend=-1) > 0]
        self.refinements = predict.refinements if isinstance(predict, Refined) else {}
        self._place = np.maximum(menu.cumsum() - 1, 0)
        widths = [menu.sum(), *(actions.shape[1] for actions in own.values())]
        self._starts = dict(zip(own, np.cumsum(widths), strict=False))
        asked = self.rows if self.kind is None else self.first
        menus = [np.flatnonzero(menu)[None], *([np.hstack(list(own.values()))] if own else [])]
        if isinstance(predict, Refined):
            forecasts = (predict.forecast(asked, each) for each in menus if each.size)
            parts = [[forecast.reward, *forecast.signals] for forecast in forecasts]
        else:
            parts = [[predict(asked, each)] for each in menus if each.size]
        self._tables = [np.hstack(p) if p[1:] else p[0] for p in zip(*parts, strict=True)]

    def forecast(self, actions: Ints, owner: str | None, by_kind: bool = False) -> Forecast:
        """Of a candidate's actions or, for the owner None, of the logged ones."""
        if owner in self._starts and not by_kind:
            slots = self._starts[owner] + np.arange(actions.shape[1])[None]
        else:
            slots = self._place[actions]
        reward, *signals = (
            pick(table, slots)
            if by_kind or self.kind is None
            else table.take(self.kind[:, None] * table.shape[1] + slots)
            for table in self._tables[: None if owner in (None, *self.refinements) else 1]
        )
        return Forecast(reward, np.array(signals))


def _blocks(
    predictors: Iterable[tuple[Ints | None, Predict]],
    dists: dict[str, ActionDist],
    logged: Ints,
    support: Bools,
    context: Floats | None,
) -> Iterator[_Block]:
    shared, lengths, widest = np.zeros_like(support), np.ones_like(logged), 0
    for dist in dists.values():
        shared[dist.among] = True
        if dist.answer.lists:
            lengths += dist.answer.lists.sizes
        else:
            shared[dist.actions], widest = support[dist.actions], max(widest, dist.actions.size)
    kinds = _kinds(context, dists.values(), len(logged))
    for served, predict in predictors:
        for rows in by_length(lengths, np.arange(len(logged)) if served is None else served):
            alike = rows[kinds[rows].argsort(kind="stable")]
            # The first row of each run of equal ones, which alone is predicted.
            opens, longest = np.diff(kinds[alike], prepend=-1) > 0, lengths[rows].max()
            # Scoring all actions at once costs far less per action than scoring chosen ones.
            whole = (shared.sum() + 4 * longest) * len(rows) >= len(support) * opens.sum()
            rows, opens = (alike, opens) if whole else (rows, np.ones_like(opens))
            menu, kind = shared | whole, opens.cumsum()
            # Blocks are cut where the values that they would hold reach the limit.
            cost = np.cumsum(np.where(opens, menu.sum(), widest) + longest) // BLOCK_VALUES
            for start, end in pairwise([0, *np.flatnonzero(np.diff(cost)) + 1, len(rows)]):
                some, own = rows[start:end], dict[str | None, Ints]()
                if not whole:
                    own[None] = logged[some, None]
                    own |= {name: d.at(some)[0] for name, d in dists.items() if d.answer.lists}
                yield _Block(predict, some, kind[start:end], menu, own)


def _kinds(context: Floats | None, dists: Iterable[ActionDist], count: int) -> Ints:
    """A number that rows share if their contexts are equal, and what they spread over actions."""
    if context is None:
        return np.arange(count)
    kinds = np.zeros(count, np.int64)
    for column in [*context.T, *(d.answer.even for d in dists if d.answer.even is not None)]:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        kinds = pd.factorize(kinds * len(values) + codes)[0] if kinds.any() else codes
        if 2 * kinds.max() > count:  # too few are equal to repay the search
            return np.arange(count)
    return kinds


def _add_listed(
    found: Predictions, block: _Block, name: str, dist: ActionDist, factor: Floats
) -> Floats:
    """Adds to the totals by action, and gives each row's sum of value × prediction."""
    (actions, values), dense = dist.at(block.rows), not dist.answer.lists
    forecast = block.forecast(actions, name)
    predicted = forecast.reward
    if refinement := block.refinements.get(name):
        scale, spread = dist.scale[block.rows, None], dist.answer.even
        even = 0.0 if spread is None else spread[block.rows, None] * np.isin(actions, dist.among)
        predicted = refinement.apply(forecast, (values + even) * scale)
        if spread is not None:  # the even share of a listed action was refined as if it were all
            missed = even * (predicted - refinement.apply(forecast, even * scale))
            predicted += np.divide(missed, values, out=np.zeros_like(missed), where=values > 0)
    values, predicted = np.ascontiguousarray(values), np.ascontiguousarray(predicted)
    totals, mass, gain = weigh_predictions(values, predicted, factor, dense)
    if np.isnan(totals.sum()):  # given predictions may lack what is never picked
        predicted = np.where(values == 0, 0, predicted)
        totals, mass, gain = weigh_predictions(values, predicted, factor, dense)
    for by_action, cells in ((found.mass, mass), (found.gain, gain)):
        add_by_cell(by_action, actions.ravel(), cells.ravel())
    return totals


def _add_spread(
    found: Predictions, block: _Block, name: str, dist: ActionDist, factor: Floats
) -> Floats:
    """The same for what rows spread evenly, at the cost of one row for each kind."""
    even = dist.answer.even
    assert even is not None
    forecast = block.forecast(dist.among[None], name, by_kind=True)
    predicted = forecast.reward
    if refinement := block.refinements.get(name):
        first = block.first[:, None]
        predicted = refinement.apply(forecast, even[first] * dist.scale[first])
    kind = np.arange(len(factor)) if block.kind is None else block.kind
    weight = np.bincount(kind, factor * even[block.rows])
    found.mass[dist.among] += weight.sum()
    found.gain[dist.among] += weight @ predicted
    return np.asarray(even[block.rows] * (predicted @ np.ones(len(dist.among)))[kind])
