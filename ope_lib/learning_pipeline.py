"""The steps that learn a policy on part of a log, and judge it on the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import pandas as pd

from ope_lib import pipeline
from ope_lib.arrays import Bools
from ope_lib.conclude.verdict import hold_back
from ope_lib.errors import DataError
from ope_lib.gate.profile import profile_log
from ope_lib.gate.rule import Validator
from ope_lib.gate.training_time import opening
from ope_lib.gate.units import count_units
from ope_lib.learning.fitting import FittedPolicies, fit_policies
from ope_lib.learning.learned import Learned
from ope_lib.learning.options import (
    BEST_ACTION,
    LEARNED,
    checked_options,
    costs_of,
    known_before,
    score_column,
)
from ope_lib.learning.policy import Applied, Policy
from ope_lib.learning.rules import Predicted
from ope_lib.learning.scored_sample import score_sample
from ope_lib.learning.spending import measure_spending, with_random
from ope_lib.learning.trees import Tree
from ope_lib.log.decisions import Decisions
from ope_lib.models.crossfit.nuisances import Nuisances
from ope_lib.models.crossfit.splitters import HeldOut
from ope_lib.models.crossfit.training import Training
from ope_lib.next_steps import write_next_steps
from ope_lib.parallel import one_blas_thread, side_by_side
from ope_lib.pipeline import IN_PROCESS, Gated, Runner
from ope_lib.policies.source import ActionValues, Source
from ope_lib.result import Result
from ope_lib.result_fields import Learning, TreeLine
from ope_lib.scoring.batch import Scorer
from ope_lib.settings.estimators import choose_estimators, suited
from ope_lib.settings.setting import Setting
from ope_lib.study import Study, name_of
from ope_lib.study.specs import FORMS, Spec

HELD_OUT = 0.25  # at the least
ROWS_PER_ACTION = 36  # held out, so that chance seldom leaves too few for a verdict
MOST_SCORES = 5_000_000  # rows × actions that are learned from
END_OF_TIME = datetime.max.replace(microsecond=0, tzinfo=UTC).timestamp()


@dataclass(frozen=True, eq=False)
class Parted:
    """A gated log's two parts, which share no unit."""

    training: Gated
    held_out: Gated
    blank: Policy  # with no rules yet
    ranking: str | None  # the column, where the policy is to follow one


def learn(study: Study, run: Runner = IN_PROCESS) -> Learned:
    with pipeline.workspace(study) as scratch:
        parted = run(hold_out, pipeline.gate(checked_options(study), scratch, run))
        training = run(pipeline.sample, parted.training)

        def fit_fold(fold: int) -> Nuisances:
            return run(pipeline.fit_fold, parted.training.setting, training, fold)

        # The fold after the last has no rows, so its models see them all.
        models = list(side_by_side("Fitting", fit_fold, range(study.folds + 1), study))
        fitted = run(fit_policy, parted, training, models)
        judged = _with_policies(parted, fitted, training, models[-1])
        fit = pipeline.cross_fit(judged, run)
        result, _ = pipeline.conclude(judged, fit, run)
        result.notes += [
            f"Candidate {name!r} is left out: it may have been learned from these rows."
            for name in study.policies
            if name not in judged.checked.inputs.policies
        ]
        return run(describe_policy, judged, fit.scorer, fitted, training, result)


def hold_out(gated: Gated) -> Parted:
    checked, log = gated.checked, gated.log
    study, profile, actions = checked.study, checked.profile, checked.schema.open_actions
    ranking = score_column(study)
    if not (study.features or study.pair_features or ranking):
        raise DataError("A policy needs something to tell rows apart by. Name it with --features.")
    if (goal := study.row_metrics[0]) in study.guardrails:
        raise DataError(f"{goal!r} is a guardrail. Name the reward to learn for first.")
    until = min(profile.time.high + 1e-3, END_OF_TIME)
    blank = Policy(
        actions.tolist(),
        costs=costs_of(study, log, actions),
        eligible=study.eligible,
        pair_features=[
            each if Spec.parse(each).kind not in FORMS else None for each in study.pair_features
        ],
        trained_until=datetime.fromtimestamp(until, UTC).isoformat() if study.time else None,
        time=study.time,
        learned_from=opening(log, [study.action, *study.reward_columns[:1], *study.features[:5]]),
    )
    most = min(study.train_rows, max(100, MOST_SCORES // len(actions)))
    enough = min(ROWS_PER_ACTION * len(actions) / profile.used, 0.5)
    share = study.holdout or max(HELD_OUT, enough, 1 - most / profile.used)
    splitter = HeldOut.of(checked, log.placed_parts, share)
    estimator = study.reward_model if isinstance(study.policy_class, str) else study.policy_class
    plain = study.but(
        policies={},
        baseline=None,
        trained_until={},
        segment=[],
        split="unit",
        fitting="plain",
        reward_model=estimator,
        predictions=None,
        train_rows=most,
    )
    training = replace(
        checked,
        schema=replace(checked.schema, study=plain),
        inputs=replace(checked.inputs, policies={}, predictions={}),
        actions=actions,
    )
    setting = Setting(plain, choose_estimators(Setting, plain.but(estimators=[]), {}))
    learning = replace(gated, checked=training, setting=setting)
    return Parted(
        _part(learning, lambda rows: ~splitter.holds(rows)),
        _part(gated, splitter.holds),
        blank,
        ranking and known_before(ranking, study, log),
    )


def fit_policy(parted: Parted, training: Training, models: list[Nuisances]) -> FittedPolicies:
    gated, study = parted.training, parted.training.checked.study
    assert training.sample is not None
    sampled = training.sample.arrays["key"]
    schema = replace(gated.checked.schema, only=lambda rows: pd.Index(rows.row_keys).isin(sampled))
    own = replace(training, checked=replace(gated.checked, schema=schema))
    scorer = gated.setting.scorer(own, models[:-1], gated.log.placed_parts, gated.scratch)
    metric = study.row_metrics[0]
    sign, columns = _sign(study), [parted.ranking] if parted.ranking else []
    blank = Applied(parted.blank, gated.checked.inputs.pair_features)
    with one_blas_thread():
        sample = score_sample(own, scorer, gated.log.placed_parts, blank, sign, columns)
        predicted = [
            Predicted(training.design.context, each["reward", metric], sign, sample.caution)
            for each in (models[-1], models[sample.fold.min()])
        ]
        asked = replace(schema, study=parted.held_out.checked.study)
        fitted, at_random = fit_policies(sample, asked, parted.blank, predicted, parted.ranking)
    if not parted.blank.costs:
        return fitted
    return with_random(parted.held_out.checked, gated.log.placed_parts, fitted, at_random)


def describe_policy(
    judged: Gated, scorer: Scorer, fitted: FittedPolicies, training: Training, result: Result
) -> Learned:
    policy, study = fitted.policies[LEARNED], judged.checked.study
    trees, single = getattr(policy.rules, "trees", []), fitted.policies[BEST_ACTION].tree
    assert single is not None
    found = Learning(
        policy_class=fitted.policy_class,
        tried={name: _sign(study) * value for name, value in fitted.tried.items()},
        rows=len(training.sample or ()),
        best_action=single.actions[single.root.action],
        trees=list(map(_lines, trees)),
        shares=policy.shares,
        shortcuts=trees[0].shortcuts if trees else [],
        explore=policy.explore,
        budget=study.budget,
        sql=policy.to_sql() is not None,
    )
    if fitted.sketch:
        found.sketch, found.likeness = _lines(fitted.sketch[0]), fitted.sketch[1]
    if policy.costs:
        found.spend, found.curve = measure_spending(scorer, judged.log.placed_parts, fitted)
    if found.overspent:
        for each in (outcome.policies[LEARNED] for outcome in result.metrics.values()):
            hold_back(each, ["It spends more than its budget on the held-out rows."])
    result.learning, result.rows.trained = found, found.rows
    write_next_steps(result)
    result.rows.left_out["kept for learning"] = training.checked.profile.rows
    predictions = judged.checked.inputs.predictions
    for metric, outcome in result.metrics.items():
        if outcome.model and isinstance(predictions.get(metric), _Predictions):
            outcome.model.name = name_of(study.reward_model)
    policies = result.provenance.study.pop("policies", {})
    result.provenance.study |= {"policies": policies} if policies.pop(LEARNED) and policies else {}
    return Learned(policy, result)


def _sign(study: Study) -> int:
    return -1 if study.row_metrics[0] in study.lower_is_better else 1


def _lines(tree: Tree) -> list[TreeLine]:
    return [
        TreeLine(
            depth=len(path),
            condition=path[-1] if path else None,
            action=None if node.split else tree.actions[node.action],
            share=node.share,
        )
        for path, node in tree.root.descend()
    ]


def _part(gated: Gated, only: Callable[[Decisions], Bools]) -> Gated:
    """As if the log had these rows alone. They have passed the gate, and keep its actions."""
    checked, parts = gated.checked, gated.log.placed_parts
    schema, result = replace(checked.schema, only=only), gated.result.model_copy(deep=True)
    profile = profile_log("Parting", schema, checked.inputs, [], Validator(), parts)
    units, buckets = 0, checked.buckets
    if profile.used:
        units, buckets = count_units(schema, parts, profile.used, gated.scratch)
    if units < 2:
        raise DataError(
            f"The log has {result.rows.units:,} independent units, too few to learn from some and "
            "judge on others. Log more, or check --unit and --holdout."
        )
    result.rows.used, result.rows.units = profile.rows, units if result.unit else profile.rows
    # The rewards' range is the whole log's: a part may have no event at all.
    profile = replace(profile, rewards=checked.profile.rewards)
    checked = replace(checked, schema=schema, profile=profile, buckets=buckets)
    return replace(gated, checked=checked, result=result)


class _Predictions(Source):
    """A reward model that never saw the held-out rows, and has seen more than they are."""

    def __init__(self, predicted: Predicted, blank: Applied) -> None:
        self.predicted, self.blank = predicted, blank
        self.columns, self.width = [*predicted.columns, *blank.columns], blank.width

    def choose(self, decisions: Decisions) -> ActionValues:
        values = self.predicted.values(self.blank.situation(decisions))
        return ActionValues.dense(self.blank.actions, values)


def _with_policies(
    parted: Parted, fitted: FittedPolicies, training: Training, models: Nuisances
) -> Gated:
    gated, checked = parted.held_out, parted.held_out.checked
    study, inputs = checked.study, checked.inputs
    ours = {n: Applied(p, inputs.pair_features, own_log=True) for n, p in fitted.policies.items()}
    policies = ours | {name: each for name, each in inputs.policies.items() if name not in ours}
    study = study.but(policies=dict.fromkeys(policies, LEARNED) | study.policies)
    reusable = study.fitting == "plain" and isinstance(study.policy_class, str)
    predictions = {
        key[1]: _Predictions(Predicted(training.design.context, model), ours[LEARNED])
        for key, model in models.items()
        if key[0] == "reward" and reusable and checked.actions.equals(training.checked.actions)
    }
    inputs = replace(inputs, policies=policies, predictions=predictions | inputs.predictions)
    checked = replace(checked, schema=replace(checked.schema, study=study), inputs=inputs)
    kind = type(gated.setting)
    setting = kind(study, suited(choose_estimators(kind, study, policies), checked))
    return replace(gated, checked=checked, setting=setting)
