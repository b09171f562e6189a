"""Encode the sample into what models are fitted on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.check.gate import Checked
from ope_lib.data.kinds import Clock
from ope_lib.errors import DataError
from ope_lib.fitting.actions import action_table
from ope_lib.fitting.fitted import Fitted
from ope_lib.fitting.leaks import find_leaks
from ope_lib.fitting.people import rare_terms
from ope_lib.fitting.sample import Sample, draw_sample
from ope_lib.fitting.slices import segments_of
from ope_lib.models.encoding import Encoder
from ope_lib.models.examples import Examples, Features
from ope_lib.study import describe

MOST_MARKED = 50  # actions whose eligibility is a feature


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
    clock = Clock(study.time, plan.time_format, study.timezone)
    encoder = Encoder.learn(sample.batches, plan.context_columns, [study.position], clock)
    if plan.estimates_propensity:
        encoder.refuse_hidden_confounders(sample.batches, sample.action)
    if study.eligible and plan.estimates_propensity:  # what was on offer drove the logger
        commonest = np.argsort(-np.bincount(sample.action), kind="stable")[:MOST_MARKED]
        encoder = encoder.marking(study.eligible, checked.actions[commonest])
    context = encoder.features(sample.batches)
    rewards = {metric: sample.numbers["reward", metric] for metric in study.metrics}
    implied = set(encoder.columns) - set(study.features)  # such as the position
    rare = rare_terms(encoder, context.values, sample.bucket)
    fitted = replace(
        fitted,
        trained=0 if unmodelled else len(sample),
        context=replace(encoder.scaled_to(context), withheld=rare),
        embedding=Encoder.learn(sample.batches, plan.logged_embedding),
        segments={name: segments_of(sample.batches, name, sample.bucket) for name in study.segment},
        leaks=find_leaks(context, encoder.columns, rewards, [*study.known_before, *implied]),
    )
    if study.continuous:
        amount = sample.numbers["log", "amount"]
        context = Features.of_numbers(amount[:, None], [study.action]).beside(context)
        fitted = replace(fitted, bandwidth=float(amount.std() or 1) * checked.survey.used**-0.2)
    pairs = [values for (kind, _), values in sample.numbers.items() if kind == "pair"]
    for given, values in zip(study.pair_features, pairs, strict=True):
        if np.isnan(values).all():
            raise DataError(
                f"The pair features {describe(given)!r} have no number for any logged action. "
                "Spell their ids and actions as in the log."
            )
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
        None if study.continuous else checked.actions.rename(study.action),
        tuple(f"pair_{place}" for place in range(len(pairs))),
    )
    embedded = _embedded(examples, fitted, sample) if study.embedding else None
    return Training(fitted, examples, embedded, sample.numbers)


def _embedded(examples: Examples, fitted: Fitted, sample: Sample) -> Examples:
    logged = fitted.embedding.features(sample.batches)
    values = fitted.embed(examples.context.values, logged.values, examples.action)
    levels = (*examples.context.levels, *fitted.actions.embedding.levels, *logged.levels)
    return replace(
        examples,
        context=Features(values, levels),
        actions=Features(np.empty((1, 0)), ()),
        action=np.zeros_like(examples.action),
        pair=examples.pair[:, :0],
    )
