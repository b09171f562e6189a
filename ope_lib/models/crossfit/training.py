"""Encode the sample into what models are fitted on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError
from ope_lib.gate.gate import Checked
from ope_lib.log.table import Job, Table
from ope_lib.models.crossfit.actions import ActionTable, action_table
from ope_lib.models.crossfit.people import rare_terms
from ope_lib.models.crossfit.sample import More, Sample, draw_sample
from ope_lib.models.crossfit.slices import Segments, grid_of, segments_of
from ope_lib.models.crossfit.splitters import ForwardInTime, Splitter, choose_splitter
from ope_lib.models.encoding import Encoder
from ope_lib.models.examples import Examples
from ope_lib.study import describe

MOST_MARKED = 50  # actions whose eligibility is a feature


@dataclass(frozen=True, eq=False)
class Design:
    """How any row becomes what models read, and which fold and segments it is in."""

    splitter: Splitter
    actions: ActionTable
    context: Encoder = field(default_factory=Encoder)
    segments: dict[str, Segments] = field(default_factory=dict)
    grids: dict[str, Floats] = field(default_factory=dict)  # for the quantiles of a row metric


@dataclass(frozen=True, eq=False)
class Training:
    """The models follow from this alone. It has no sample if nothing needs one."""

    checked: Checked
    design: Design
    sample: Sample | None = None
    examples: Examples | None = None  # with the first metric as the reward
    order: Ints | None = None  # of the sample's rows by id, so that the log's order plays no part
    refined: Sequence[str] = ()  # the candidates for which the reward model may be refined

    def rows_for(self, fold: int) -> Ints:
        """Those of the sample that the fold's models may see."""
        assert self.sample is not None and self.order is not None
        return self.order[self.design.splitter.trains(self.sample.arrays["fold"][self.order], fold)]


def prepare_training(
    checked: Checked,
    log: Job,
    action_features: Table | None,
    columns: Sequence[str] = (),
    candidates: bool = False,
    refining: bool = False,
    more: More | None = None,
) -> Training:
    """`columns` are sampled beside the features. With `candidates`, so is what those would do.

    `refining` is whether the setting allows each candidate its own refinement of the reward model.
    """
    study, schema = checked.study, checked.schema
    splitter = choose_splitter(study, checked.buckets.members, checked.profile.time)
    actions = action_table(action_features, checked.actions, study)
    candidates |= study.fitting != "plain"
    given = set(study.row_metrics) <= set(checked.inputs.predictions)
    if given and not (study.features or study.segment or study.tails or columns or candidates):
        return Training(checked, Design(splitter, actions))
    context = list(dict.fromkeys([*study.features, *filter(None, [study.position])]))
    offered = [study.eligible] if study.eligible and schema.estimates_propensity else []
    wanted = [*context, *study.segment, *offered, *columns]
    refined = _refinable(checked) if refining and not given else []
    sample = draw_sample(checked, log, splitter, wanted, candidates, refined, more)
    if study.split == "time":  # stray dates would otherwise leave every row in one fold
        splitter = timed = ForwardInTime.of(sample.arrays["time"], study.folds)
        sample.arrays["fold"] = timed.at(sample.arrays["time"])
    # Components could leave out what drove the logger, and its model must see all of that.
    whole = schema.estimates_propensity
    encoder = Encoder.learn(sample.batches, context, [study.position], schema.clock, whole)
    if schema.estimates_propensity:
        encoder.refuse_hidden_confounders(sample.batches, sample.action)
    for column in offered:  # what was on offer drove the logger
        commonest = np.argsort(-np.bincount(sample.action), kind="stable")[:MOST_MARKED]
        encoder = encoder.marking(column, checked.actions[commonest])
    for source, values in zip(study.pair_features, sample.arrays["pair"].T, strict=True):
        if np.isnan(values).all():
            raise DataError(
                f"The pair features {describe(source)!r} have no number for any logged action. "
                "Spell their ids and actions as in the log."
            )
    examples = Examples(
        encoder.features(sample.batches),
        actions.features,
        sample.action,
        sample.arrays["pair"],
        sample.arrays["reward", study.row_metrics[0]],
        sample.bucket,
        sample.arrays.get("row weight"),
        None if schema.amounts else checked.actions.rename(study.action),
        tuple(f"pair_{place}" for place in range(len(study.pair_features))),
    )
    segments = {name: segments_of(sample.batches, name, sample.bucket) for name in study.segment}
    spans = checked.profile.rewards
    grids = {m: grid_of(sample.arrays["reward", m], spans[m]) for m in study.tails}
    unused = encoder.unusable(examples.context)
    rare = rare_terms(encoder, examples.context.values, sample.bucket)
    encoder = replace(encoder.scaled_to(examples.context), withheld=rare, unused=unused)
    order = sample.arrays["key"].argsort() if study.id else np.arange(len(sample))
    design = Design(splitter, actions, encoder, segments, grids)
    return Training(checked, design, sample, examples, order, refined)


def _refinable(checked: Checked) -> list[str]:
    """Where weights are estimated, or of an embedding, an error in the reward model is a bias."""
    study = checked.study
    default = study.reward_model == "auto" and study.fitting == "plain"
    if not default or checked.schema.estimates_propensity or study.embedding:
        return []
    return [name for name, source in checked.inputs.policies.items() if not source.logged_only]
