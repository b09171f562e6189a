"""Small reward models made of others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.models.examples import Examples, RewardModel


@dataclass(frozen=True)
class Constant:
    value: float

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        return np.full((len(context), actions.shape[1]), self.value)


@dataclass(frozen=True)
class Rescaled:
    model: RewardModel
    offset: float
    factor: float

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        predicted = self.model.predict(context, actions, pair)
        if (self.offset, self.factor) != (0, 1):
            predicted *= self.factor
            predicted += self.offset
        return predicted


@dataclass(frozen=True)
class Composite:
    """A function of other models' predictions."""

    combine: Callable[..., Floats]
    models: Sequence[RewardModel]

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        return self.combine(*(model.predict(context, actions, pair) for model in self.models))


def bounded(model: RewardModel, low: float, high: float) -> Composite:
    return Composite(partial(np.clip, min=low, max=high), [model])


def blend(*parts: tuple[float, RewardModel]) -> RewardModel:
    """A weighted sum."""
    terms: list[RewardModel] = [Rescaled(model, 0.0, share) for share, model in parts if share > 0]
    return reduce(lambda total, term: Composite(np.add, [total, term]), terms)


def average(examples: Examples) -> Constant:
    return Constant(float(np.average(examples.reward, weights=examples.weight)))


def is_binary(reward: Floats) -> bool:
    return bool(((reward == reward.min()) | (reward == reward.max())).all())


def predict_logged(model: RewardModel, examples: Examples) -> Floats:
    cells = examples.context.values, examples.action[:, None], examples.pair[:, None]
    return model.predict(*cells)[:, 0]
