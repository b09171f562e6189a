"""Stack kernel ridge on a reward model, where rows that neither has seen show a gain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.lazy import lazy
from ope_lib.models.additive.links import fit_smooth
from ope_lib.models.auto import fit_auto
from ope_lib.models.composite import bounded, predict_logged
from ope_lib.models.examples import Examples, RewardModel
from ope_lib.models.stack.kernel_ridge import (
    ROWS,
    KernelRidge,
    Metric,
    euclidean,
    fit_kernel_ridge,
    mahalanobis,
)
from ope_lib.models.stack.logistic import Correction, Link, fit_correction
from ope_lib.models.subsampling import relative_weights, renumbered, thinned

Fit = Callable[[Examples], RewardModel]

METRICS = (euclidean, mahalanobis)
FOLDS = 4
HELD_ROWS, PILOT_ROWS, FEWEST_TRIED = 8_000, 2_000, 150
FOLDS_TO_SPARE_ONE = 10  # a log of this many times HELD_ROWS can leave one fold unfitted
FEWEST_UNITS, FEWEST_ROWS_PER_ACTION, MOST_ACTIONS = 40, 15, 200
LEAST_EXPLAINED = 0.05  # of the reward's variance; kernels gain nothing in so much noise
LEAST_EXPLAINED_IF_LARGE = 0.3  # where the kernels see only a small part of what the base does
LEAST_GAIN, LEAST_EVIDENCE = 0.02, 2.0
SURE = 9.0  # log odds beyond which the base model's word counts no more


@dataclass(frozen=True)
class Forecast:
    """Predicted rewards, and what they were made from, which a refinement may weigh anew."""

    reward: Floats
    signals: Floats  # with one more axis, in front: the base model's log odds, then the kernels'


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
    """A model, and forecasts of the logged action in some of the rows that it was given.

    Those of `fit_stack` come from twins that never saw the row's unit; without kernels it has none.
    """

    model: Stack
    rows: Ints
    forecast: Forecast


def fit_stack(examples: Examples, seed: int) -> Stacked:
    """The reward must vary."""
    examples = examples.without_idle_features()
    trials = _Trials(examples, seed)
    if (base := _choose_base(trials)) is None:
        return tried(Stack(trials.plain, trials.link), examples, np.empty(0, np.int64))
    rows, forecast = trials.held_out(base, METRICS, HELD_ROWS)
    kernels = fit_kernel_ridge(examples, METRICS, seed)
    under = trials.plain if base == trials.fit_full else base(examples)
    model = Stack(under, trials.link, kernels, trials.blend(rows, forecast))
    return Stacked(model, rows, model.blended(forecast))


def _choose_base(trials: _Trials) -> Fit | None:
    """What to stack kernels on, if they help. Cheap tests come first, and most logs stop early.

    Twins of the full model are slow, so straight lines stand in for it unless it adds to what they
    and the kernels know. A log so large that it can spare a fold needs no second fit.
    """
    if not trials.possible:
        return None
    if not trials.spare:
        lines = trials.fit_lines
        promising = trials.explains(trials.twin(lines, 0)) or trials.explains(trials.plain)
        if not (promising and trials.kernels_help(lines)):
            return None
        if not trials.full_adds():
            return lines
    full = trials.fit_full
    return full if trials.explains(trials.plain) and trials.kernels_help(full) else None


class _Trials:
    """Inner folds of units, and twins: models that are fitted without one of them."""

    def __init__(self, examples: Examples, seed: int) -> None:
        reward, count = examples.reward, len(examples.actions.values)
        self.examples, self.seed, self.link = examples, seed, Link(reward.min(), reward.max())
        self.folds = max(FOLDS, len(reward) // HELD_ROWS)
        self.possible = (
            len(examples.context.levels) > 0
            and 2 <= count <= min(MOST_ACTIONS, len(reward) / FEWEST_ROWS_PER_ACTION)
            and np.count_nonzero(np.bincount(examples.group)) >= max(FEWEST_UNITS, self.folds)
        )
        self.spare = self.possible and self.folds >= FOLDS_TO_SPARE_ONE
        self.twin, self.kernels = cache(self._twin), cache(self._kernels)

    @lazy
    def fold(self) -> Ints:
        units, unit = renumbered(self.examples.group)
        return np.random.default_rng(self.seed).permutation(len(units))[unit] % self.folds

    def fit_full(self, examples: Examples) -> RewardModel:
        return bounded(fit_auto(examples, self.seed), self.link.low, self.link.high)

    def fit_lines(self, examples: Examples) -> RewardModel:
        some = examples.where(thinned(len(examples.reward), ROWS))
        return bounded(fit_smooth(some, curved=False), self.link.low, self.link.high)

    def _twin(self, fit: Fit, number: int) -> RewardModel:
        return fit(self.examples.where(self.fold != number))

    def _kernels(self, metrics: tuple[Metric, ...], number: int) -> KernelRidge:
        return fit_kernel_ridge(self.examples.where(self.fold != number), metrics, self.seed)

    @lazy
    def plain(self) -> RewardModel:
        return self.twin(self.fit_full, 0) if self.spare else self.fit_full(self.examples)

    def explains(self, model: RewardModel) -> bool:
        some = self.examples.where(thinned(len(self.fold), HELD_ROWS))
        left = np.var(some.reward - predict_logged(model, some))
        least = LEAST_EXPLAINED_IF_LARGE if self.spare else LEAST_EXPLAINED
        return bool(left < (1 - least) * some.reward.var())

    def held_out(self, fit: Fit, metrics: tuple[Metric, ...], wanted: int) -> tuple[Ints, Forecast]:
        """Forecasts by twins, for as many folds as it takes to have `wanted` rows."""
        rounds = 1 if self.spare else min(self.folds, -(-wanted * self.folds // len(self.fold)))
        parts = []
        for number in range(rounds):
            rows = np.flatnonzero(self.fold == number)
            twin = Stack(self.twin(fit, number), self.link, self.kernels(metrics, number))
            rows = rows[thinned(len(rows), max(wanted, PILOT_ROWS))]
            parts.append(tried(twin, self.examples, rows))
        return np.concatenate([part.rows for part in parts]), Forecast(
            np.concatenate([part.forecast.reward for part in parts]),
            np.concatenate([part.forecast.signals for part in parts], 1),
        )

    def kernels_help(self, fit: Fit) -> bool:
        """On a log that is not small, one kernel on one fold must show it first."""
        pilot = [(METRICS[:1], FEWEST_TRIED)] if len(self.fold) > PILOT_ROWS else []
        for metrics, wanted in [*pilot, (METRICS, HELD_ROWS)]:
            rows, forecast = self.held_out(fit, metrics, wanted)
            offset = self.link.log_odds(forecast.reward).clip(-SURE, SURE)
            if not self._adds(offset, forecast.signals, rows):
                return False
        return True

    def full_adds(self) -> bool:
        rows, forecast = self.held_out(self.fit_lines, METRICS, FEWEST_TRIED)
        _, rival = self.held_out(self.fit_full, METRICS, FEWEST_TRIED)
        blend, signals = self.blend(rows, forecast), np.vstack([forecast.signals, rival.signals[0]])
        return self._adds(blend.intercept + blend.slopes @ forecast.signals, signals, rows)

    def blend(self, rows: Ints, forecast: Forecast) -> Correction:
        return self._regress(np.zeros(len(rows)), forecast.signals, rows)

    def _adds(self, offset: Floats, signals: Floats, rows: Ints) -> bool:
        found = self._regress(offset, signals, rows)
        return found.gain > LEAST_GAIN and found.evidence > LEAST_EVIDENCE

    def _regress(self, offset: Floats, signals: Floats, rows: Ints) -> Correction:
        held = self.examples.where(rows)
        share = self.link.share(held.reward)
        return fit_correction(offset, signals.T, share, relative_weights(held), held.group)


def tried(model: Stack, examples: Examples, rows: Ints) -> Stacked:
    held = examples.where(rows)
    found = model.forecast(held.context.values, held.action[:, None], held.pair[:, None])
    return Stacked(model, rows, Forecast(found.reward[:, 0], found.signals[..., 0]))
