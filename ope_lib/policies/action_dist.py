"""A policy's action probabilities on a batch: rescaled to sum to 1, coded by the log's actions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.kernels import one_from_each_row, slots_reached, sum_matching
from ope_lib.log.decisions import Decisions
from ope_lib.log.labels import Labels
from ope_lib.log.lists import by_length
from ope_lib.policies.source import ActionValues, Source


@dataclass(frozen=True, eq=False)
class ActionDist:
    answer: ActionValues  # times `scale`, its values are the probabilities
    actions: Ints  # the log's codes for the answer's
    among: Ints  # likewise, for those over which it spreads evenly
    scale: Floats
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
        among = Labels(np.arange(len(action_values.among)), action_values.among).codes_in(actions)
        return cls(action_values, codes, among, scale, logged)

    def at(self, rows: Ints | slice) -> tuple[Ints, Floats]:
        """The actions that these rows list, rows × m or 1 × m, and their unscaled values."""
        return self.answer.padded(self.actions, rows)

    def marginal(self, category: Ints, logged: Ints) -> Floats:
        """The probability of any action in the logged action's category."""
        found, wanted = np.empty(len(logged)), category[logged]
        for rows, actions, values in self._rectangles():
            kinds = np.broadcast_to(category[actions], values.shape)
            found[rows] = sum_matching(values, kinds, wanted[rows])
        if (even := self.answer.even) is not None:
            found += even * np.bincount(category[self.among], minlength=len(category))[wanted]
        return found * self.scale

    def draw(self, uniform: Floats) -> Ints:
        """An action for each row, given a uniform number for each."""
        drawn, level = np.empty(len(uniform), np.int64), uniform / self.scale
        spread = 0 if self.answer.even is None else self.answer.even * len(self.among)
        for rows, actions, values in self._rectangles():
            slots = slots_reached(values, (level - spread)[rows])
            drawn[rows] = np.broadcast_to(actions, values.shape)[np.arange(len(slots)), slots]
        if (even := self.answer.even) is not None:
            slots = (level / even).astype(np.int64)
            drawn = np.where(level < spread, self.among.take(slots, mode="clip"), drawn)
        return drawn

    def _rectangles(self) -> Iterator[tuple[Ints | slice, Ints, Floats]]:
        lists = self.answer.lists
        for rows in by_length(lists.sizes, np.arange(lists.height)) if lists else [slice(None)]:
            yield rows, *self.at(rows)


class Lookup:
    """Values such as predictions, for any of the log's actions; NaN where they lack one."""

    def __init__(self, action_values: ActionValues, actions: pd.Index) -> None:
        self._given, codes = action_values, action_values.actions.codes_in(actions)
        self._slot_of = np.full(len(actions) + 1, -1)
        if action_values.lists:
            cells = action_values.rows * len(self._slot_of) + codes
            cells, place = np.unique(cells, return_inverse=True)
            self._cells = np.append(cells, np.iinfo(np.int64).max)
            self._values = np.append(np.bincount(place, action_values.values), np.nan)
        else:
            self._slot_of[codes[0]] = np.arange(codes.shape[1])

    def at(self, rows: Ints | slice, wanted: Ints) -> Floats:
        """`wanted` is rows × m, or 1 × m."""
        if lists := self._given.lists:
            cells = np.arange(lists.height)[rows, None] * len(self._slot_of) + wanted
            places = self._cells.searchsorted(cells)
            return np.where(self._cells[places] == cells, self._values[places], np.nan)
        slots = self._slot_of[wanted]
        found = pick(self._given.values[rows], slots)
        return found if slots.min() >= 0 else np.where(slots < 0, np.nan, found)


def pick(table: Floats, slots: Ints) -> Floats:
    """table[i, slots[i, j]], where one row of slots may stand for all; a view where it can be."""
    if len(slots) > 1 and slots.shape[1] == 1:
        return one_from_each_row(table, slots[:, 0])[:, None]
    if len(slots) > 1:
        return np.take_along_axis(table, slots, 1)
    first, count = int(slots[0, 0]), slots.shape[1]
    if first >= 0 and (slots[0] == np.arange(first, first + count)).all():
        return table[:, first : first + count]
    return table[:, slots[0]]
