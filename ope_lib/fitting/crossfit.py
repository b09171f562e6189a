"""Fit a model for each fold on the other folds, so that none scores a unit that it saw."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.audit.leaks import find_leaks
from ope_lib.check.gate import Checked
from ope_lib.fitting.actions import ActionTable, action_table
from ope_lib.fitting.sample import Sample, draw_sample
from ope_lib.models.encoding import Encoder
from ope_lib.models.examples import Examples, Features, RewardModel
from ope_lib.models.reward import fit_reward_model
from ope_lib.parallel import run
from ope_lib.result import Check
from ope_lib.scoring.slices import Segments, segments_of
from ope_lib.study import Study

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

    def distributions(
        self, fold: Ints, context: Floats, count: int
    ) -> Iterator[tuple[Ints, Floats]]:
        """For propensity models: blocks of rows, with the chance of each action."""
        size = max(1, PROPENSITY_CELLS // count)
        for served, model in self.serving(fold):
            for rows in np.split(served, range(size, len(served), size)):
                yield rows, model.predict(context[rows])


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that is learned from the sample."""

    folds: Ints  # of each bucket
    actions: ActionTable
    trained: int = 0
    context: Encoder = field(default_factory=lambda: Encoder((), ()))
    embedding: Encoder = field(default_factory=lambda: Encoder((), ()))  # the log's columns of it
    segments: dict[str, Segments] = field(default_factory=dict)
    leaks: list[Check] = field(default_factory=list)
    bandwidth: float = 1.0  # a rule of thumb, for continuous actions
    propensity: CrossFitted | None = None
    # By metric, and by candidate where a model is fitted for each.
    rewards: dict[tuple[str, str | None], CrossFitted] = field(default_factory=dict)
    weights: dict[tuple[str, str], CrossFitted] = field(default_factory=dict)  # by kind, candidate


@dataclass(frozen=True, eq=False)
class Training:
    """The sample, encoded. The models follow from this and the study alone."""

    fitted: Fitted  # without models as yet
    examples: Examples | None = None
    embedded: Examples | None = None  # the same, with the embedding in place of the action
    numbers: dict[tuple[str, str], Floats] = field(default_factory=dict)


def prepare_training(checked: Checked) -> Training:
    plan, study = checked.plan, checked.plan.study
    fitted = Fitted(checked.buckets.folds(study.folds, study.seed), action_table(checked))
    unmodelled = set(study.metrics) <= set(plan.predictions)
    wanted = study.features or study.segment or study.continuous or plan.fits_to_candidates
    if unmodelled and not wanted:
        return Training(fitted)
    sample = draw_sample(checked)
    encoder = Encoder.learn(sample.batches, plan.context_columns, labels=[study.position])
    context = encoder.features(sample.batches)
    rewards = {metric: sample.numbers["reward", metric] for metric in study.metrics}
    fitted = replace(
        fitted,
        trained=0 if unmodelled else len(sample),
        context=encoder.scaled_to(context),
        embedding=Encoder.learn(sample.batches, plan.logged_embedding),
        segments={name: segments_of(sample.batches, name) for name in study.segment},
        leaks=find_leaks(context, encoder.columns, rewards, study.known_before),
    )
    if study.continuous:
        amount = sample.numbers["log", "amount"]
        context = Features(np.column_stack([amount, context.values]), (0, *context.levels))
        fitted = replace(fitted, bandwidth=float(amount.std() or 1) * checked.survey.used**-0.2)
    pairs = [values for (kind, _), values in sample.numbers.items() if kind == "pair"]
    pair = np.column_stack(pairs) if pairs else np.empty((len(sample), 0))
    weight = sample.numbers.get(("log", "row weight"))
    examples = Examples(
        context,
        fitted.actions.features,
        sample.action,
        pair,
        rewards[study.metrics[0]],
        sample.bucket,
        weight,
    )
    embedded = _embedded(examples, fitted, sample) if study.embedding else None
    return Training(fitted, examples, embedded, sample.numbers)


def fit_models(checked: Checked, training: Training) -> Fitted:
    plan, study, fitted = checked.plan, checked.plan.study, training.fitted
    if (examples := training.examples) is None:
        return fitted

    def cross_fit(fit: Callable[[Examples], Any], examples: Examples) -> CrossFitted:
        work = partial(_fit_fold, fit, examples, fitted.folds[examples.group])
        return CrossFitted(list(run("Fitting", work, range(study.folds), study)))

    def regress(choice: Any, examples: Examples) -> CrossFitted:
        return cross_fit(partial(_fit_reward, choice, study.seed), examples)

    propensity = training.numbers.get(("log", "propensity"), np.empty(len(examples.action)))
    if plan.estimates_propensity:
        fitted = replace(fitted, propensity=cross_fit(partial(_fit_propensity, study), examples))
        assert fitted.propensity is not None
        fold, count = fitted.folds[examples.group], len(checked.actions)
        for rows, chances in fitted.propensity.distributions(fold, examples.context.values, count):
            propensity[rows] = chances[np.arange(len(rows)), examples.action[rows]]

    rewards: dict[tuple[str, str | None], CrossFitted] = {}
    for metric in (metric for metric in study.metrics if metric not in plan.predictions):
        observed = replace(examples, reward=training.numbers["reward", metric])
        if study.fitting == "plain":
            rewards[metric, None] = regress(study.reward_model, observed)
            continue
        for name in plan.policies:
            weight = training.numbers["chance", name] / propensity
            weight = weight * (1 - propensity) / propensity if study.fitting == "mrdr" else weight
            weight = weight if observed.weight is None else weight * observed.weight
            focused = replace(observed, weight=weight / (weight.mean() or 1)).where(weight > 0)
            rewards[metric, name] = regress(study.reward_model, focused)

    weights = {}
    for name in plan.policies:
        if "ratio" in plan.weightings:
            weights["ratio", name] = regress(
                "auto", _contest(examples, training.numbers["drawn", name])
            )
        if "marginal" in plan.weightings and not plan.knows_marginals and training.embedded:
            # The marginal weight is the mean of the plain one, given context and embedding.
            weight = training.numbers["chance", name] / propensity
            weights["marginal", name] = regress("auto", replace(training.embedded, reward=weight))
    return replace(fitted, rewards=rewards, weights=weights)


def embed(fitted: Fitted, context: Floats, logged: Floats, action: Ints) -> tuple[Floats, Ints]:
    """What a model of the marginal weight sees, as its context and its action."""
    table = fitted.actions
    cells = table.cells[action] * (2 * table.cells.max() < len(table.cells))
    return np.hstack([context, table.embedding.values[action], logged]), cells


def _embedded(examples: Examples, fitted: Fitted, sample: Sample) -> Examples:
    logged = fitted.embedding.features(sample.batches)
    values, cells = embed(fitted, examples.context.values, logged.values, examples.action)
    levels = (*examples.context.levels, *fitted.actions.embedding.levels, *logged.levels)
    featureless = Features(np.empty((fitted.actions.cells.max() + 1, 0)), ())
    no_pair = examples.pair[:, :0]
    return replace(
        examples, context=Features(values, levels), actions=featureless, action=cells, pair=no_pair
    )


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


def _fit_reward(choice: Any, seed: int, examples: Examples) -> RewardModel:
    return fit_reward_model(choice, examples, seed)


def _fit_propensity(study: Study, examples: Examples) -> Any:
    from ope_lib.models.propensity import fit_propensity_model

    count = len(examples.actions.values)
    return fit_propensity_model(
        examples.context, examples.action, count, examples.group, study.seed, study.propensity_model
    )
