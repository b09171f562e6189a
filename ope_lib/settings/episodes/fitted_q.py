"""Fitted Q evaluation (Le, Voloshin and Yue, 2019): what an action is worth if the candidate takes
all the later ones.

A model for each step would see too few rows, and one for all steps would need a fit for each step
that it looks ahead. So a few models are fitted on all steps: of the reward, and then of what is
still unexplained. Working backwards, each step weighs them in its own way, and gets a model of
its own for anything that they miss.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.gate.gate import Checked
from ope_lib.log.decisions import Decisions
from ope_lib.models.auto import fit_auto
from ope_lib.models.composite import Constant, bounded, predict_logged
from ope_lib.models.crossfit.nuisances import Nuisances, TrainingFold
from ope_lib.models.crossfit.sample import Arrays, uniform
from ope_lib.models.examples import Examples, Features, RewardModel
from ope_lib.models.reward import fit_reward_model
from ope_lib.models.screening import has_structure
from ope_lib.policies.action_dist import ActionDist

MOST_LISTED = 16  # of more actions, so many draws stand for a candidate's distribution
ROUNDS = 3
SETTLED = 0.01  # a round that explains less of the unexplained is the last
FEWEST_FOR_LEVEL, ROWS_PER_SLOPE, FEWEST_FOR_MODEL = 5, 10, 200
RIDGE = 3  # rows

Fit = Callable[[Examples], RewardModel]


def transitions(checked: Checked, rows: Decisions) -> Arrays:
    """What the sample must hold beside the usual: the order of the steps, and each candidate."""
    arrays: Arrays = {"episode": rows.group_keys, "step": rows.group["rank"].to_numpy()}
    for name, source in checked.inputs.policies.items():
        dist, count = ActionDist.of(source, rows, checked.actions), len(checked.actions)
        arrays["probability", name] = dist.logged
        if count > MOST_LISTED:
            marks = (uniform(rows, 2) + np.arange(MOST_LISTED)[:, None]) / MOST_LISTED
            arrays["menu", name] = np.column_stack([dist.draw(mark) for mark in marks])
        else:
            table = arrays["menu", name] = np.zeros((len(rows), count))
            np.add.at(table, (dist.answer.rows, dist.actions), dist.answer.values)
            table[:, dist.among] += 0 if dist.answer.even is None else dist.answer.even[:, None]
            table *= dist.scale[:, None]
    return arrays


@dataclass(frozen=True, eq=False)
class QModel:
    """The context's last column is the step, from 0."""

    shared: list[RewardModel]
    coefficients: Floats  # steps × shared models
    own: dict[int, RewardModel]  # by step

    def predict(self, context: Floats, actions: Ints, pair: Floats | None = None) -> Floats:
        step = np.minimum(context[:, -1].astype(np.int64), len(self.coefficients) - 1)
        q = np.zeros((len(context), actions.shape[1]))
        for model, factor in zip(self.shared, self.coefficients.T, strict=True):
            q += factor[step, None] * model.predict(context, actions)
        for number, model in self.own.items():
            if len(rows := np.flatnonzero(step == number)):
                wanted = actions[rows] if len(actions) > 1 else actions
                q[rows] += model.predict(context[rows], wanted)
        return q


def fit_q_models(fold: TrainingFold) -> Nuisances:
    study, inputs, found = fold.study, fold.checked.inputs, Nuisances()
    metrics = [name for name in study.row_metrics if name not in inputs.predictions]
    for metric in metrics:
        found |= {("reward", metric, name): _untrained(fold, metric) for name in study.policies}
    if not (found and len(fold.rows)):
        return found
    # The episode's key, and not the order of the log, decides where a row stands.
    order = np.lexsort((fold["step"], fold["episode"]))
    step, examples = fold["step"][order], fold.examples.where(order)
    context = examples.context.beside(Features.of_numbers(step[:, None] * 1.0, ["step_number"]))
    examples = replace(examples, context=context)

    # A classifier can predict a step's click, but not a sum of later ones.
    choice = "auto" if hasattr(study.reward_model, "predict_proba") else study.reward_model
    fit = partial(_fit, choice, study.seed)

    for metric in metrics:
        examples = replace(examples, reward=fold["reward", metric][order])
        first = _fit(study.reward_model, study.seed, examples)
        for name in (n for n, source in inputs.policies.items() if not source.logged_only):
            trace = np.minimum(fold.weight(name)[order], 1)
            evaluation = _Evaluation(examples, step, fold["menu", name][order], study.discount)
            found["reward", metric, name] = evaluation.fit(first, fit, trace)
    return found


def _untrained(fold: TrainingFold, metric: str) -> RewardModel:
    """Nothing comes before the first fold in time, so it is centred on its own rewards to come."""
    arrays = fold.sample.arrays
    own = arrays["fold"] == fold.scored
    if fold.study.split != "time" or not own.any():
        return Constant(0.0)
    sums = np.bincount(arrays["step"][own], arrays["reward", metric][own])
    to_come = np.flip([*accumulate(sums[::-1], lambda later, r: r + fold.study.discount * later)])
    return QModel([Constant(1.0)], (to_come / np.bincount(arrays["step"][own]))[:, None], {})


def _fit(choice: Any, seed: int, examples: Examples) -> RewardModel:
    """The default goes without its kernels, which take most of its time and here add nothing."""
    if choice != "auto" or not np.ptp(reward := examples.reward):
        return fit_reward_model(choice, examples, seed)
    return bounded(fit_auto(examples, seed), reward.min(), reward.max())


class _Evaluation:
    """Of one candidate on one metric. Rows are whole episodes, each in order."""

    def __init__(self, examples: Examples, step: Ints, menu: np.ndarray, discount: float) -> None:
        self.examples, self.menu = examples, menu
        self.onward = discount * (np.roll(step, -1) > 0)  # 0 where the episode ends
        self.steps = np.split(np.argsort(step, kind="stable"), np.bincount(step).cumsum()[:-1])
        self.shared: list[RewardModel] = [Constant(1.0)]
        self.coefficients = np.zeros((len(self.steps), 1))
        self.signals = np.ones((2, len(step), 1))  # each shared model's Q, and its V

    def fit(self, first: RewardModel, fit: Fit, trace: Floats) -> QModel:
        self._add(first)
        for _ in range(ROUNDS):
            unexplained = self._unexplained(self._backwards()[0], trace)
            added = self._add(fit(replace(self.examples, reward=unexplained)))
            if added.var() <= SETTLED * unexplained.var():
                break
        own = self._backwards(fit)[1]
        return QModel(self.shared, self.coefficients, own)

    def _add(self, model: RewardModel) -> Floats:
        values = self._values(model, self.examples, self.menu)
        self.shared.append(model)
        self.signals = np.dstack([self.signals, values])
        self.coefficients = np.column_stack([self.coefficients, np.ones(len(self.steps))])
        return np.asarray(values[0])

    def _values(self, model: RewardModel, examples: Examples, menu: np.ndarray) -> Floats:
        context = examples.context.values
        if menu.dtype.kind == "i":
            return np.array([predict_logged(model, examples), model.predict(context, menu).mean(1)])
        table = model.predict(context, np.arange(menu.shape[1])[None])
        return np.array([table[np.arange(len(table)), examples.action], np.vecdot(table, menu)])

    def _backwards(self, fit: Fit | None = None) -> tuple[Floats, dict[int, RewardModel]]:
        """Regress each step on r + γ V of the next. Returns the errors, and steps' own models."""
        errors, v, own = np.zeros(len(self.onward)), np.zeros(len(self.onward) + 1), {}
        spread = self.signals[0, :, 1:].var(0)
        for step, rows in reversed(list(enumerate(self.steps))):
            (logged, expected), coefficients = self.signals[:, rows], self.coefficients[step]
            target = self.examples.reward[rows] + self.onward[rows] * v[rows + 1]
            coefficients += _adjustment(logged, target - logged @ coefficients, spread)
            errors[rows], v[rows] = target - logged @ coefficients, expected @ coefficients
            if fit and len(rows) >= FEWEST_FOR_MODEL:
                left = replace(self.examples.where(rows), reward=errors[rows])
                if has_structure(left.context, left.action, left.group, left.reward):
                    own[step] = fit(left)
                    v[rows] += self._values(own[step], left, self.menu[rows])[1]
        return errors, own

    def _unexplained(self, errors: Floats, trace: Floats) -> Floats:
        """With the later steps' errors, for as long as the log follows the candidate. So one fit
        looks many steps ahead (Retrace: Munos et al., 2016)."""
        ahead = np.zeros(len(errors) + 1)
        for rows in reversed(self.steps):
            errors[rows] += self.onward[rows] * ahead[rows + 1]
            ahead[rows] = trace[rows] * errors[rows]
        return errors


def _adjustment(signals: Floats, error: Floats, spread: Floats) -> Floats:
    """A step's own level and, as far as they stand out from the noise, its own slopes. The first
    signal is the constant, and `spread` is the variance of the others over all steps."""
    found, (rows, count) = np.zeros(signals.shape[1]), signals.shape
    if rows >= ROWS_PER_SLOPE * count:
        centred, level = signals[:, 1:] - signals[:, 1:].mean(0), error - error.mean()
        gram = centred.T @ centred + np.diag(RIDGE * spread + 1e-12 * rows * signals[0, 1:] ** 2)
        slopes = np.linalg.lstsq(gram, moment := centred.T @ level)[0]
        explained = slopes @ moment
        noise = (count - 1) * (level @ level - explained) / rows
        found[1:] = slopes * (1 - noise / explained) if explained > max(noise, 0) else 0
    found[0] = (error - signals @ found).mean() if rows >= FEWEST_FOR_LEVEL else 0
    return found
