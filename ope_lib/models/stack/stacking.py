"""Stack kernel ridge on a reward model, where rows that neither has seen show a gain."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.models.auto import fit_auto
from ope_lib.models.composite import bounded
from ope_lib.models.examples import Examples, RewardModel
from ope_lib.models.stack.kernel_ridge import (
    KernelRidge,
    Metric,
    euclidean,
    fit_kernel_ridge,
    mahalanobis,
)
from ope_lib.models.stack.logistic import Correction, Link, fit_correction
from ope_lib.models.subsampling import relative_weights, thinned

METRICS = (euclidean, mahalanobis)
FOLDS = 4
HELD_ROWS, PILOT_ROWS = 8_000, 2_000
FOLDS_TO_SPARE_ONE = 10  # a log of this many times HELD_ROWS can leave one fold unfitted
FEWEST_UNITS, FEWEST_ROWS_PER_ACTION, MOST_ACTIONS = 40, 15, 200
LEAST_EXPLAINED = 0.05  # of the reward's variance; kernels gain nothing in so much noise
LEAST_GAIN, LEAST_EVIDENCE = 0.02, 2.0
SURE = 9.0  # log odds beyond which the base model's word counts no more


@dataclass(frozen=True)
class Forecast:
    """Predicted rewards, and what they were made from, which a refinement may weigh anew."""

    reward: Floats
    signals: (
        Floats  # with one more axis, in front: the base model's log odds, then any of the kernels'
    )


@dataclass(frozen=True)
class Stack:
    base: RewardModel
    link: Link
    kernels: KernelRidge | None = None
    blend: Correction | None = None

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        if self.kernels is None:
            return self.base.predict(context, actions, pair)
        return self.forecast(context, actions, pair).reward

    def forecast(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Forecast:
        reward = self.base.predict(context, actions, pair)
        own = self.link.log_odds(reward).clip(-SURE, SURE) / 3  # on the scale of the others
        if self.kernels is None:
            return Forecast(reward, own[None])
        signals = np.concatenate([own[None], self.kernels.signals(context, actions)])
        return self.blended(Forecast(reward, signals))

    def blended(self, forecast: Forecast) -> Forecast:
        if self.blend is None:
            return forecast
        log_odds = self.blend.intercept + np.tensordot(self.blend.slopes, forecast.signals, 1)
        return replace(forecast, reward=self.link.reward(log_odds))


@dataclass(frozen=True)
class Stacked:
    """A model, and its forecasts of the logged action in some of the rows that it was given.

    If it has kernels, each row's come from models that never saw its unit.
    """

    model: Stack
    rows: Ints
    forecast: Forecast


def fit_stack(examples: Examples, seed: int) -> Stacked:
    """The reward must vary. Cheap tests come first, and most logs stop at one of them."""
    reward, count = examples.reward, len(examples.actions.values)
    link, folds = Link(reward.min(), reward.max()), max(FOLDS, len(reward) // HELD_ROWS)
    units = np.flatnonzero(np.bincount(examples.group))
    fold_of = np.zeros(units[-1] + 1, np.int64)
    fold_of[units] = np.random.default_rng(seed).permutation(len(units)) % folds
    fold = fold_of[examples.group]
    possible = (
        len(units) >= max(FEWEST_UNITS, folds)
        and 2 <= count <= min(MOST_ACTIONS, len(reward) / FEWEST_ROWS_PER_ACTION)
        and len(examples.context.levels) > 0
    )
    spare = possible and folds >= FOLDS_TO_SPARE_ONE

    def fit_base(rows: Examples) -> RewardModel:
        return bounded(fit_auto(rows, seed), link.low, link.high)

    @cache
    def without(number: int) -> tuple[Examples, RewardModel]:
        rest = examples.where(fold != number)
        return rest, fit_base(rest)

    def held_out(number: int, metrics: tuple[Metric, ...], most: int) -> Stacked:
        (rest, base), rows = without(number), np.flatnonzero(fold == number)
        twin = Stack(base, link, fit_kernel_ridge(rest, metrics, seed))
        return tried(twin, examples, rows[thinned(len(rows), most)])

    base = without(0)[1] if spare else fit_base(examples)
    every = np.arange(len(reward))
    plain = tried(Stack(base, link), examples, every[thinned(len(every), HELD_ROWS)])
    seen = reward[plain.rows]
    if not possible or np.var(seen - plain.forecast.reward) >= (1 - LEAST_EXPLAINED) * seen.var():
        return plain
    if len(reward) > PILOT_ROWS and not _helps(held_out(0, METRICS[:1], PILOT_ROWS), examples):
        return plain

    rounds = 1 if spare else min(folds, -(-HELD_ROWS * folds // len(reward)))
    parts = [held_out(number, METRICS, HELD_ROWS) for number in range(rounds)]
    rows = np.concatenate([part.rows for part in parts])
    forecast = Forecast(
        np.concatenate([part.forecast.reward for part in parts]),
        np.concatenate([part.forecast.signals for part in parts], 1),
    )
    if not _helps(Stacked(plain.model, rows, forecast), examples):
        return plain
    blend = _regress(np.zeros(len(rows)), forecast.signals, link, examples.where(rows))
    model = Stack(base, link, fit_kernel_ridge(examples, METRICS, seed), blend)
    return Stacked(model, rows, model.blended(forecast))


def tried(model: Stack, examples: Examples, rows: Ints) -> Stacked:
    held = examples.where(rows)
    found = model.forecast(held.context.values, held.action[:, None], held.pair[:, None])
    return Stacked(model, rows, Forecast(found.reward[:, 0], found.signals[..., 0]))


def _helps(trial: Stacked, examples: Examples) -> bool:
    link = trial.model.link
    offset = link.log_odds(trial.forecast.reward).clip(-SURE, SURE)
    found = _regress(offset, trial.forecast.signals, link, examples.where(trial.rows))
    return found.gain > LEAST_GAIN and found.evidence > LEAST_EVIDENCE


def _regress(offset: Floats, signals: Floats, link: Link, held: Examples) -> Correction:
    share = link.share(held.reward)
    return fit_correction(offset, signals.T, share, relative_weights(held), held.group)
