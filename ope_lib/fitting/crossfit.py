"""Fit a model for each fold on the other folds, so that none scores a unit that it saw."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.check.gate import Checked
from ope_lib.fitting.fitted import CrossFitted, Fitted
from ope_lib.fitting.training import Training
from ope_lib.models.examples import Examples, Features
from ope_lib.models.reward import fit_reward_model
from ope_lib.parallel import run
from ope_lib.study import Study


def fit_models(checked: Checked, training: Training) -> Fitted:
    if training.examples is None:
        return training.fitted
    return _Fitter(checked, training, training.examples).fit()


class _Fitter:
    def __init__(self, checked: Checked, training: Training, examples: Examples) -> None:
        self.plan, self.study = checked.plan, checked.plan.study
        self.training, self.examples, self.numbers = training, examples, training.numbers
        self.logger = None
        if self.plan.estimates_propensity:
            count, fold = len(checked.actions), training.fitted.folds[examples.group]
            self.logger = self._classify(examples, count)
            self.propensity = self.logger.chance(
                fold, examples.context.values, examples.action, count
            )
        else:
            self.propensity = self.numbers["log", "propensity"]

    def fit(self) -> Fitted:
        fitted = replace(
            self.training.fitted, propensity=self.logger, rewards=dict(self._rewards()), weights={}
        )
        names, weightings = self.plan.policies, self.plan.weightings
        if "ratio" in weightings:
            for name in names:
                contest = _contest(self.examples, self.numbers["drawn", name])
                fitted.weights["ratio", name] = self._regress("auto", contest)
        if "marginal" not in weightings or self.plan.knows_marginals:
            return fitted
        cells = fitted.actions.cells
        if self.plan.sums_marginals and 2 * cells.max() < len(cells):
            by_cell = replace(self.examples, action=cells[self.examples.action])
            return replace(fitted, categories=self._classify(by_cell, cells.max() + 1))
        assert self.training.embedded is not None
        for name in names:  # the marginal weight is the plain one's mean, given the embedding
            weights = replace(self.training.embedded, reward=self._weight(name))
            fitted.weights["marginal", name] = self._regress("auto", weights)
        return fitted

    def _rewards(self) -> Iterator[tuple[tuple[str, str | None], CrossFitted]]:
        study = self.study
        for metric in (name for name in study.metrics if name not in self.plan.predictions):
            examples = replace(self.examples, reward=self.numbers["reward", metric])
            if study.fitting == "plain":
                yield (metric, None), self._regress(study.reward_model, examples)
                continue
            for name in self.plan.policies:
                yield (
                    (metric, name),
                    self._regress(study.reward_model, self._focused(examples, name)),
                )

    def _focused(self, examples: Examples, name: str) -> Examples:
        """Weighted towards the rows that matter to the candidate (Farajtabar et al., 2018)."""
        weight = self._weight(name) * (1 if examples.weight is None else examples.weight)
        if self.study.fitting == "mrdr":
            weight *= np.maximum(1 - self.propensity, 0) / self.propensity
        return replace(examples, weight=weight / (weight.mean() or 1)).where(weight > 0)

    def _weight(self, name: str) -> Floats:
        return self.numbers["chance", name] / self.propensity

    def _regress(self, choice: Any, examples: Examples) -> CrossFitted:
        return self._cross_fit(partial(fit_reward_model, choice, seed=self.study.seed), examples)

    def _classify(self, examples: Examples, count: int) -> CrossFitted:
        return self._cross_fit(partial(fit_logger, self.study, count), examples)

    def _cross_fit(self, fit: Callable[[Examples], Any], examples: Examples) -> CrossFitted:
        work = partial(_fit_fold, fit, examples, self.training.fitted.folds[examples.group])
        return CrossFitted(list(run("Fitting", work, range(self.study.folds), self.study)))


def fit_logger(study: Study, count: int, examples: Examples) -> Any:
    """A model of the chance of each of `count` actions."""
    from ope_lib.models.propensity import fit_propensity_model

    if examples.weight is not None:  # a log that was sampled by outcome misstates the logger
        examples = _resampled(examples, examples.weight)
    return fit_propensity_model(
        examples.context, examples.action, count, examples.group, study.seed, study.propensity_model
    )


def _resampled(examples: Examples, weight: Floats) -> Examples:
    """As many rows, each about as often as its weight says."""
    marks = (np.arange(len(weight)) + 0.5) * weight.mean()
    return examples.where(weight.cumsum().searchsorted(marks))


def _contest(examples: Examples, drawn: Floats) -> Examples:
    """Each row twice: with the logged action, labelled 0, and with the candidate's, labelled 1."""
    count = len(drawn)
    return Examples(
        Features(np.tile(examples.context.values, (2, 1)), examples.context.levels),
        examples.actions,
        np.concatenate([examples.action, drawn.astype(np.int64)]),
        np.empty((2 * count, 0)),
        np.repeat([0.0, 1.0], count),
        np.tile(examples.group, 2),
        None if examples.weight is None else np.tile(examples.weight, 2),
    )


def _fit_fold(fit: Callable[[Examples], Any], examples: Examples, fold: Ints, number: int) -> Any:
    return fit(examples.where(fold != number))
