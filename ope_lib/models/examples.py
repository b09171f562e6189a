"""What models are fitted on, and what a fitted reward model can do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints

MAX_LEVELS = 254  # of a text feature; rarer values count as missing


@dataclass(frozen=True)
class Features:
    """Encoded columns. A text column holds codes, most frequent value first. NaN is missing."""

    values: Floats  # rows × columns
    levels: tuple[int, ...]  # per column: the number of codes, or 0 for a number
    names: tuple[str, ...] = ()  # per column; numbers and the words among them share a name
    vocabularies: tuple[pd.Index | None, ...] = ()  # per column: what its codes stand for

    def where(self, keep: Bools | Ints | slice) -> Features:
        return replace(self, values=self.values[keep])

    @classmethod
    def of_numbers(cls, values: Floats, names: Sequence[str] = ()) -> Features:
        return cls(values, (0,) * values.shape[1], tuple(names), (None,) * len(names))

    def beside(self, other: Features) -> Features:
        return Features(
            np.hstack([self.values, other.values]),
            self.levels + other.levels,
            self.names + other.names,
            self.vocabularies + other.vocabularies,
        )


@dataclass(frozen=True)
class Examples:
    context: Features
    actions: Features  # a row for every action, logged or not; it may have no columns
    action: Ints  # the logged action, as a row of `actions`
    pair: Floats  # rows × row-by-action features, for the logged action
    reward: Floats
    group: Ints  # rows of one unit share a number; a validation split keeps them together
    weight: Floats | None = None  # of each row in the fit
    labels: pd.Index | None = None  # of the actions, named as their column is; None for amounts
    pair_names: tuple[str, ...] = ()

    def where(self, keep: Bools | Ints | slice) -> Examples:
        rows: dict[str, Any] = {
            name: values[keep]
            for name in ("action", "pair", "reward", "group", "weight")
            if (values := getattr(self, name)) is not None
        }
        return replace(self, context=self.context.where(keep), **rows)

    def without_idle_features(self) -> Examples:
        """What all logged actions have in common teaches nothing, and every row would copy it."""
        values = self.actions.values
        logged = values[np.bincount(self.action, minlength=len(values)) > 0]
        varies = ~np.isclose(logged, logged[0], rtol=0, atol=0, equal_nan=True).all(0)
        levels = tuple(compress(self.actions.levels, varies))
        return replace(self, actions=Features(values[:, varies], levels))


class RewardModel(Protocol):
    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        """The expected reward, rows × m, of m actions in each row of `context`.

        `actions` is rows × m, or 1 × m where all rows share them. `pair` is rows × m × features.
        """
