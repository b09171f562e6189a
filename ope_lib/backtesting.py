"""Test the estimators on two policies that both ran live: estimate each from the other's log."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ope_lib.check.gate import check
from ope_lib.decisions import Decisions
from ope_lib.errors import DataError, suggest
from ope_lib.estimators.catalogue import suitable
from ope_lib.evaluation import evaluate, read_log, workspace
from ope_lib.fitting.crossfit import fit_logger
from ope_lib.fitting.training import prepare_training
from ope_lib.models.encoding import Encoder
from ope_lib.policies.choices import Choices, Source
from ope_lib.result import Interval
from ope_lib.study import Study
from ope_lib.study_file import make_study


@dataclass(eq=False)
class Imitation(Source):
    """A policy as learned from the actions that it took."""

    encoder: Encoder
    model: Any
    actions: pd.Index

    def __post_init__(self) -> None:
        self.columns, self.width = self.encoder.plain_columns, len(self.actions)

    def choose(self, decisions: Decisions) -> Choices:
        choices = Choices.dense(
            self.actions, self.model.predict(self.encoder.values(decisions.batch))
        )
        if decisions.eligible is None:
            return choices
        chances = choices.values * decisions.allows(choices.actions)
        return Choices.dense(self.actions, chances / chances.sum(1, keepdims=True))


def backtest(
    logs: Mapping[str, Any], policies: Mapping[str, Any] | None = None, **options: Any
) -> pd.DataFrame:
    """A row for each policy, metric and estimator, with the error against what really happened.

    `logs` maps the two policies' names to their logs. `policies` gives each as a candidate on
    the other's log; one that is left out is learned from its own log.
    """
    study = make_study(policies=policies, **options)
    if len(logs) != 2:
        raise DataError("A backtest takes the logs of two policies, as in old=old.csv new=new.csv.")
    for name in study.policies.keys() - logs.keys():
        raise DataError(f"There is no log named {name!r}. {suggest(name, logs)}")
    study = study.but(estimators=study.estimators or suitable(study), baseline=None)
    first, second = logs
    results = {}
    for name, other in ((first, second), (second, first)):
        policy = (
            study.policies[name] if name in study.policies else _imitate(study.but(log=logs[name]))
        )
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
        for name, other in ((first, second), (second, first))
        for metric, outcome in results[name].metrics.items()
        for estimator, estimate in outcome.policies[name].estimates.items()
    )


def _imitate(study: Study) -> Source | str:
    if study.continuous:
        raise DataError(
            "A policy over amounts cannot be learned from its log. Give it with --policy."
        )
    study = study.but(policies={}, predictions=None, estimators=[], fitting="plain")
    with workspace(study) as scratch:
        checked = check(study, read_log(study, scratch), scratch)
        training = prepare_training(checked)
    examples, count = training.examples, len(checked.actions)
    assert examples is not None
    logged = training.numbers.get(("log", "propensity"))
    if logged is not None and np.allclose(logged, 1 / count, rtol=0.01):
        return "uniform"
    return Imitation(training.fitted.context, fit_logger(study, count, examples), checked.actions)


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
