"""What is learned from the sample, and how its models are applied fold by fold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.fitting.actions import ActionTable
from ope_lib.fitting.slices import Segments
from ope_lib.models.encoding import Encoder
from ope_lib.result import Check

PROPENSITY_CELLS = 2_000_000  # rows × actions predicted at a time


@dataclass(frozen=True, eq=False)
class CrossFitted:
    models: Sequence[Any]  # by fold

    def serving(self, fold: Ints) -> Iterator[tuple[Ints, Any]]:
        """Each model, with the rows that it may score."""
        for number, model in enumerate(self.models):
            if len(rows := np.flatnonzero(fold == number)):
                yield rows, model

    def predict(self, fold: Ints, context: Floats, action: Ints) -> Floats:
        predicted = np.empty(len(fold))
        for rows, model in self.serving(fold):
            predicted[rows] = model.predict(context[rows], action[rows, None])[:, 0]
        return predicted

    def chance(
        self, fold: Ints, context: Floats, taken: Ints, count: int, among: Ints | None = None
    ) -> Floats:
        """For propensity models: the chance of the action taken, of `count` in all.

        `among` lists each row's eligible actions, padded with -1.
        """
        chance, size = np.empty(len(fold)), max(1, PROPENSITY_CELLS // count)
        for served, model in self.serving(fold):
            for rows in np.split(served, range(size, len(served), size)):
                chances = model.predict(context[rows])
                chance[rows] = chances[np.arange(len(rows)), taken[rows]]
                if among is not None:
                    chance[rows] /= (
                        np.take_along_axis(chances, among[rows], 1) * (among[rows] >= 0)
                    ).sum(1)
        return chance


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that is learned from the sample."""

    folds: Ints  # of each bucket
    actions: ActionTable
    trained: int = 0
    context: Encoder = field(default_factory=Encoder)
    embedding: Encoder = field(default_factory=Encoder)  # the log's columns of it
    segments: dict[str, Segments] = field(default_factory=dict)
    leaks: list[Check] = field(default_factory=list)
    bandwidth: float = 1.0  # a rule of thumb, for continuous actions
    propensity: CrossFitted | None = None
    # By metric, and by candidate where a model is fitted for each.
    rewards: dict[tuple[str, str | None], CrossFitted] = field(default_factory=dict)
    # Models of a weight itself, by its kind and the candidate.
    weights: dict[tuple[str, str], CrossFitted] = field(default_factory=dict)
    categories: CrossFitted | None = None  # the logger's chance of each cell of the embedding

    def embed(self, context: Floats, logged: Floats, action: Ints) -> Floats:
        """The context, with the logged action's embedding from the table and from the log."""
        return np.hstack([context, self.actions.embedding.values[action], logged])
