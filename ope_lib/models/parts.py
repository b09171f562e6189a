"""Small reward models made of others."""

from __future__ import annotations

from dataclasses import dataclass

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
        predicted *= self.factor
        predicted += self.offset
        return predicted


@dataclass(frozen=True)
class Bounded:
    model: RewardModel
    low: float
    high: float

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        predicted = self.model.predict(context, actions, pair)
        return predicted.clip(self.low, self.high, out=predicted)


@dataclass(frozen=True)
class Finite:
    model: RewardModel
    instead: float

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        predicted = self.model.predict(context, actions, pair)
        predicted[~np.isfinite(predicted)] = self.instead
        return predicted


@dataclass(frozen=True)
class Exponential:
    model: RewardModel

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        return np.exp(self.model.predict(context, actions, pair))


@dataclass(frozen=True)
class Blend:
    parts: tuple[tuple[float, RewardModel], ...]  # each with its weight

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        total = np.zeros((len(context), actions.shape[1]))
        for weight, model in self.parts:
            total += weight * model.predict(context, actions, pair)
        return total


@dataclass(frozen=True)
class Product:
    first: RewardModel
    second: RewardModel

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        cells = context, actions, pair
        return self.first.predict(*cells) * self.second.predict(*cells)


def average(examples: Examples) -> Constant:
    return Constant(float(np.average(examples.reward, weights=examples.weight)))


def is_binary(reward: Floats) -> bool:
    return bool(((reward == reward.min()) | (reward == reward.max())).all())


def predict_logged(model: RewardModel, examples: Examples) -> Floats:
    cells = examples.context.values, examples.action[:, None], examples.pair[:, None]
    return model.predict(*cells)[:, 0]
