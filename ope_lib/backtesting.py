"""Test the estimators on two policies that both ran live: estimate each from the other's log."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from ope_lib import pipeline
from ope_lib.errors import DataError, suggest
from ope_lib.evaluation import evaluate
from ope_lib.log.decisions import Decisions
from ope_lib.models.crossfit.nuisances import fit_logger
from ope_lib.models.encoding import Encoder
from ope_lib.policies.source import ActionValues, Source
from ope_lib.result_fields import Interval
from ope_lib.settings.estimators import EVERY
from ope_lib.study import Study
from ope_lib.study.file import make_study
from ope_lib.study.signature import shows_options

if TYPE_CHECKING:
    from ope_lib.study.options import Options


@dataclass(eq=False)
class Imitation(Source):
    """A policy as learned from the actions that it took."""

    encoder: Encoder
    model: Any
    actions: pd.Index

    def __post_init__(self) -> None:
        self.columns, self.width = self.encoder.plain_columns, len(self.actions)

    def choose(self, decisions: Decisions) -> ActionValues:
        predicted = self.model.predict(self.encoder.values(decisions.batch))
        action_values = ActionValues.dense(self.actions, predicted)
        if decisions.eligible is None:
            return action_values
        probabilities = action_values.values * decisions.allows(action_values.actions)
        return ActionValues.dense(self.actions, probabilities / probabilities.sum(1, keepdims=True))


@shows_options
def backtest(
    logs: Mapping[str, Any], policies: Mapping[str, Any] | None = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """A row for each policy, metric and estimator, with the error against what really happened.

    `logs` maps the two policies' names to their logs. `policies` gives each as a candidate on
    the other's log; one that is left out is learned from its own log.
    """
    study = make_study(policies=policies, **options)
    if not isinstance(logs, Mapping) or len(logs) != 2:
        raise DataError("A backtest takes the logs of two policies, as in old=old.csv new=new.csv.")
    for name in study.policies.keys() - logs.keys():
        raise DataError(f"There is no log named {name!r}. {suggest(name, logs)}")
    study = study.but(estimators=study.estimators or EVERY, baseline=None)
    pairs, results = list(permutations(logs)), {}
    for name, other in pairs:
        given = name in study.policies
        policy = study.policies[name] if given else _imitate(study.but(log=logs[name]))
        results[name] = evaluate(logs[other], {name: policy}, study=study)
    return pd.DataFrame(
        {
            "policy": name,
            "given": name in study.policies,
            "rows_left_out": sum(results[name].rows.left_out.values()),
            "metric": metric,
            "estimator": estimator,
            "verdict": outcome.policies[name].verdict,
            **_compare(estimate, results[other].metrics[metric].baseline),
        }
        for name, other in pairs
        for metric, outcome in results[name].metrics.items()
        for estimator, estimate in outcome.policies[name].estimates.items()
    )


def _imitate(study: Study) -> Source | str:
    if study.continuous:
        raise DataError(
            "A policy over amounts cannot be learned from its log. Give it with --policy."
        )
    study = study.but(policies={}, predictions=None, estimators=[], fitting="plain")
    with pipeline.workspace(study) as scratch:
        training = pipeline.sample(pipeline.gate(study, scratch))
    checked = training.checked
    examples, count = training.examples, len(checked.actions)
    assert examples is not None and training.sample is not None
    logged = training.sample.arrays.get("propensity")
    if logged is not None and np.allclose(logged, 1 / count, rtol=0.01):
        return "uniform"
    return Imitation(training.design.context, fit_logger(study, count, examples), checked.actions)


def _compare(estimate: Interval, live: Interval) -> dict[str, Any]:
    point, low, high, seen, least, most = (
        np.nan if x is None else x for i in (estimate, live) for x in (i.point, i.low, i.high)
    )
    # What happened is a sample too, so the error is judged against both intervals.
    reach = (
        np.hypot(point - low, most - seen) if point > seen else np.hypot(high - point, seen - least)
    )
    return {
        "estimate": point,
        "low": low,
        "high": high,
        "live": seen,
        "live_low": least,
        "live_high": most,
        "error": point - seen,
        "relative_error": (point - seen) / abs(seen) if seen else np.nan,
        "within_noise": None if np.isnan(reach) else bool(abs(point - seen) <= reach),
    }
