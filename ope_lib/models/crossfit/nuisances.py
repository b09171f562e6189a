"""Fit the nuisance models of one fold on other rows, and apply each fold's to its own rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.lazy import lazy
from ope_lib.log.lists import Lists
from ope_lib.models.composite import Constant
from ope_lib.models.crossfit.training import Training
from ope_lib.models.examples import Examples, RewardModel
from ope_lib.models.reward import fit_reward_model
from ope_lib.models.stack.refinement import Refinement, fit_refinements
from ope_lib.models.stack.stacking import fit_stack
from ope_lib.study import Study

PROPENSITY_VALUES = 2_000_000  # rows × actions predicted at a time

# One fold's models, by what they predict: ("propensity",), ("reward", metric), the same with a
# candidate's name where each has its own, ("refinements", metric), and whatever a setting adds.
Nuisances = dict[tuple[str, ...], Any]


class TrainingFold:
    """The part of the sample that a fold's models may see."""

    def __init__(self, training: Training, scored: int) -> None:
        assert training.sample is not None and training.examples is not None
        self.checked, self.design = training.checked, training.design
        self.study = training.checked.study
        self.sample, self.rows = training.sample, training.rows_for(scored)
        self.scored, self.refined = scored, training.refined
        self.examples = training.examples.where(self.rows)

    def __getitem__(self, key: str | tuple[str, str]) -> np.ndarray:
        values: np.ndarray = self.sample.arrays[key][self.rows]
        return values

    def fit(self) -> Nuisances:
        study, inputs = self.study, self.checked.inputs
        found: Nuisances = {}
        if self.checked.schema.estimates_propensity:
            found["propensity",] = self._logger
        for metric in (name for name in study.row_metrics if name not in inputs.predictions):
            fold = self._with(metric) if metric in self.checked.profile.gaps else self
            examples = replace(fold.examples, reward=fold["reward", metric])
            if self.refined and len(fold.rows) and np.ptp(examples.reward):
                found |= fold._with_refinements(examples, metric)
            elif study.fitting == "plain":
                found["reward", metric] = fold._fit(examples, metric)
            else:
                for name in study.policies:
                    found["reward", metric, name] = fold._fit(fold._focused(examples, name), metric)
        return found

    def _fit(self, examples: Examples, metric: str) -> RewardModel:
        if len(self.rows) or self.study.split != "time":
            return fit_reward_model(self.study.reward_model, examples, self.study.seed)
        # Nothing comes before the first fold, so it is centred on its own mean, as in SNIPS.
        own = self.sample.arrays["reward", metric][self.sample.arrays["fold"] == self.scored]
        return Constant(float(np.nansum(own) / max(np.isfinite(own).sum(), 1)))

    def _with(self, metric: str) -> TrainingFold:
        """The rows of the fold that have this reward."""
        part, known = copy(self), ~np.isnan(self["reward", metric])
        part.rows, part.examples = self.rows[known], self.examples.where(known)
        vars(part)["_propensity"] = self._propensity[known]
        return part

    def weight(self, policy: str) -> Floats:
        weight: Floats = self["probability", policy] / self._propensity
        return weight

    @lazy
    def _logger(self) -> Any:
        return fit_logger(self.study, len(self.checked.actions), self.examples)

    @lazy
    def _propensity(self) -> Floats:
        if not self.checked.schema.estimates_propensity:
            return self["propensity"]
        context, action = self.examples.context.values, self.examples.action
        return probability_of(self._logger, context, action, len(self.checked.actions))

    def _with_refinements(self, examples: Examples, metric: str) -> Nuisances:
        stacked = fit_stack(examples, self.study.seed)
        candidates = ((name, self["probability", name]) for name in self.refined)
        kept = fit_refinements(stacked, examples, candidates, self._propensity)
        return {("reward", metric): stacked.model, ("refinements", metric): kept}

    def _focused(self, examples: Examples, policy: str) -> Examples:
        """Weighted towards the rows that matter to the candidate (Farajtabar et al., 2018)."""
        weight = self.weight(policy) * (1 if examples.weight is None else examples.weight)
        if self.study.fitting == "mrdr":
            weight *= np.maximum(1 - self._propensity, 0) / self._propensity
        return replace(examples, weight=weight)


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """The models of all folds, and the fold of each row of a batch."""

    folds: Sequence[Nuisances]
    fold: Ints

    def __contains__(self, key: tuple[str, ...]) -> bool:
        return key in self.folds[0]

    def refinements(self, metric: str) -> list[dict[str, Refinement]]:
        """For each fold, by candidate."""
        return [models.get(("refinements", metric), {}) for models in self.folds]

    def serving(self, *key: str) -> Iterator[tuple[Ints, Any]]:
        """Each fold's model, with the rows that it may score."""
        for number, models in enumerate(self.folds):
            if len(rows := np.flatnonzero(self.fold == number)):
                yield rows, models[key]

    def predict(self, key: tuple[str, ...], context: Floats, action: Ints) -> Floats:
        predicted = np.empty(len(action))
        for rows, model in self.serving(*key):
            predicted[rows] = model.predict(context[rows], action[rows, None])[:, 0]
        return predicted

    def probability(
        self, key: str, context: Floats, taken: Ints, count: int, among: Lists | None = None
    ) -> Floats:
        found = np.empty(len(taken))
        for rows, model in self.serving(key):
            listed = None if among is None else among.take(rows)[0]
            found[rows] = probability_of(model, context[rows], taken[rows], count, listed)
        return found


def probability_of(
    model: Any, context: Floats, taken: Ints, count: int, among: Lists | None = None
) -> Floats:
    """Of the action taken, of `count` in all. `among` lists the eligible."""
    found, size = np.empty(len(taken)), max(1, PROPENSITY_VALUES // count)
    for rows in (slice(start, start + size) for start in range(0, len(taken), size)):
        table = model.predict(context[rows])
        found[rows] = table[np.arange(len(table)), taken[rows]]
        if among is not None:
            listed, _ = among.take(np.arange(len(table)) + rows.start)
            found[rows] /= listed.total(table[listed.rows, listed.codes])
    return found


def fit_logger(study: Study, count: int, examples: Examples) -> Any:
    """A model of the probability of each of `count` actions."""
    from ope_lib.models.propensity import fit_propensity_model

    if (weight := examples.weight) is not None:
        # A log that was sampled by outcome misstates the logger, so draw rows by their weight.
        marks = (np.arange(len(weight)) + 0.5) * weight.mean()
        examples = examples.where(weight.cumsum().searchsorted(marks))
    return fit_propensity_model(
        examples.context, examples.action, count, examples.group, study.seed, study.propensity_model
    )
