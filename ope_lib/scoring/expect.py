"""Predicted rewards under each candidate. Rows × actions exists only for a block of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.scoring.play import Play, pick

BLOCK_CELLS = 250_000

# Predicts the given rows of the batch for the given actions: rows × m, or 1 × m.
Predict = Callable[[Ints | slice, Ints], Floats]


@dataclass(frozen=True, eq=False)
class Expected:
    q_logged: Floats
    q_target: Floats
    by_action: Floats | None = None  # the total of π(a|x) q(x,a) for each action


def expect(
    predictors: Iterable[tuple[Ints | None, Predict]],
    plays: dict[str, Play],
    logged: Ints,
    mass: dict[str, Floats],
    row_weight: Floats | None,
) -> dict[str, Expected]:
    """Each predictor serves some rows of the batch, or with None all of them.

    `mass` is each candidate's total for each action; an action without any is not scored.
    """
    count = len(next(iter(mass.values())))
    shared, own, slots = _menu(plays, logged, mass, count)
    q_logged = np.empty(len(logged))
    found = {name: Expected(q_logged, np.empty(len(logged)), np.zeros(count)) for name in plays}
    factors = {
        name: p.scale if row_weight is None else p.scale * row_weight for name, p in plays.items()
    }
    size = max(1, BLOCK_CELLS // (len(shared) + own.shape[1]))
    for served, predict in predictors:
        for start in range(0, len(logged if served is None else served), size):
            rows = slice(start, start + size) if served is None else served[start : start + size]
            parts = [predict(rows, wanted) for wanted in (shared[None], own[rows]) if wanted.size]
            table = parts[0] if len(parts) == 1 else np.hstack(parts)
            q_logged[rows] = pick(table, slots[None][rows])[:, 0]
            for name, play in plays.items():
                values = play.values[rows]
                gains = values * pick(table, slots[name] if play.shared else slots[name][rows])
                totals = np.einsum("ij->i", gains)
                if np.isnan(totals).any():  # given predictions may lack what is never played
                    gains[values == 0] = 0
                    totals = gains.sum(1)
                found[name].q_target[rows] = totals * play.scale[rows]
                found[name].by_action[:] += play.by_action(gains, factors[name][rows], count, rows)  # type: ignore[index]
    return found


def _menu(
    plays: dict[str, Play], logged: Ints, mass: dict[str, Floats], count: int
) -> tuple[Ints, Ints, dict[str | None, Ints]]:
    """The actions to predict for all rows, those to predict row by row, and where in the two,
    side by side, each candidate finds its own. The key None is for the logged action."""
    wanted = np.zeros(count, bool)
    listed: dict[str | None, Ints] = {None: logged[:, None]}
    for name, play in plays.items():
        if play.shared:
            wanted |= mass[name] > 0
        else:
            listed[name] = play.actions
    # Scoring all actions at once costs far less per action than scoring chosen ones.
    if wanted.sum() + 4 * sum(actions.shape[1] for actions in listed.values()) >= count:
        slots = listed | {name: play.actions for name, play in plays.items()}
        return np.arange(count), np.empty((len(logged), 0), np.int64), slots
    place = np.maximum(wanted.cumsum() - 1, 0)
    slots = {name: place[play.actions] for name, play in plays.items() if play.shared}
    start = int(wanted.sum())
    for key, actions in listed.items():
        slots[key] = np.broadcast_to(start + np.arange(actions.shape[1]), actions.shape)
        start += actions.shape[1]
    return np.flatnonzero(wanted), np.hstack(list(listed.values())), slots
