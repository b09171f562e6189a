"""A policy's action probabilities on a batch: rescaled to sum to 1, coded by the log's actions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.kernels import slots_reached, sum_matching
from ope_lib.log.decisions import Decisions
from ope_lib.policies.source import ActionValues, Source


@dataclass(frozen=True, eq=False)
class ActionDist:
    actions: Ints  # rows × m, or 1 × m where shared
    values: Floats  # rows × m; times `scale`, they are the probabilities
    scale: Floats
    shared: bool
    logged: Floats  # the probability of the logged action

    @classmethod
    def of(
        cls, source: Source, decisions: Decisions, actions: pd.Index, exact: bool = False
    ) -> ActionDist:
        """`exact` is whether its rows are known to sum to 1, which saves a pass over them."""
        action_values = decisions.ask(source)
        scale = np.ones(len(decisions)) if exact or source.logged_only else 1 / action_values.sums
        # An action that is not among `actions` has no mass, so any code will do for it.
        codes = np.maximum(action_values.actions.codes_in(actions), 0)
        logged = action_values.of(decisions.action) * scale
        return cls(codes, action_values.values, scale, action_values.shared, logged)

    def marginal(self, category: Ints, logged: Ints) -> Floats:
        """The probability of any action in the logged action's category."""
        kinds = np.broadcast_to(category[self.actions], self.values.shape)
        return sum_matching(self.values, kinds, category[logged]) * self.scale

    def draw(self, uniform: Floats) -> Ints:
        """An action for each row, given a uniform number for each."""
        slots = slots_reached(self.values, uniform / self.scale)
        drawn: Ints = np.broadcast_to(self.actions, self.values.shape)[np.arange(len(slots)), slots]
        return drawn


class Lookup:
    """Values such as predictions, for any of the log's actions; NaN where they lack one."""

    def __init__(self, action_values: ActionValues, actions: pd.Index) -> None:
        self._choices, self._count = action_values, len(actions)
        self._codes = action_values.actions.codes_in(actions)
        self._slot_of = np.full(self._count + 1, -1)
        if action_values.shared:
            self._slot_of[self._codes[0]] = np.arange(self._codes.shape[1])

    def at(self, rows: Ints | slice, wanted: Ints) -> Floats:
        """`wanted` is rows × m, or 1 × m."""
        values = self._choices.values[rows]
        if not self._choices.shared:
            listed = self._codes[rows][:, None, :] == wanted[:, :, None]
            return np.where(listed.any(2), (listed * values[:, None, :]).sum(2), np.nan)
        slots = self._slot_of[wanted]
        found = pick(values, slots)
        return found if slots.min() >= 0 else np.where(slots < 0, np.nan, found)


def pick(table: Floats, slots: Ints) -> Floats:
    """table[i, slots[i, j]], where one row of slots may stand for all; a view where it can be."""
    if len(slots) > 1:
        return np.take_along_axis(table, slots, 1)
    first, count = int(slots[0, 0]), slots.shape[1]
    if first >= 0 and (slots[0] == np.arange(first, first + count)).all():
        return table[:, first : first + count]
    return table[:, slots[0]]
