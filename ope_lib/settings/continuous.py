"""Continuous actions, such as prices and doses: the log's nearby amounts stand in by a kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit.action_rates import ActionRates
from ope_lib.audit.diagnostic import Diagnostic, found
from ope_lib.audit.forced_rows import ForcedRows
from ope_lib.audit.prediction_balance import PredictionBalance
from ope_lib.conclude.breakdowns import ActionGains, Clipping
from ope_lib.errors import DataError
from ope_lib.estimators import formulas as f
from ope_lib.estimators.catalogue import CATALOGUE, Formula
from ope_lib.estimators.estimator import Estimator
from ope_lib.estimators.rows import Rows
from ope_lib.gate.gate import Checked
from ope_lib.gate.rule import Rule
from ope_lib.gate.rules import LEAST_PROPENSITY
from ope_lib.inference.score import Score
from ope_lib.limits import LARGEST
from ope_lib.log.decisions import Decisions, Schema, Stated
from ope_lib.log.table import Job, Table
from ope_lib.models.crossfit.nuisances import Nuisances
from ope_lib.models.crossfit.training import Training, prepare_training
from ope_lib.models.examples import Features
from ope_lib.policies.inputs import Inputs
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import ScoredBatch, Scorer
from ope_lib.scoring.predictions import Predictions
from ope_lib.scoring.statistics import ActionOverlap
from ope_lib.scoring.totals import Case
from ope_lib.settings.setting import Setting
from ope_lib.study import Study

_SMOOTHED = "It smooths over nearby amounts, a bias that its interval leaves out."
_BANDWIDTHS = tuple(2 ** (step / 2) for step in range(-3, 4))  # times the rule of thumb
_FINITE = -LARGEST, LARGEST


def _smoothed(formula: Formula) -> Estimator:
    def smoothed(rows: Rows, bandwidth: float) -> Score:
        assert rows.kernel is not None
        return formula(rows.weighted(rows.kernel(bandwidth)))

    return Estimator(
        smoothed, uses_model=formula is f.dr, caveat=_SMOOTHED, grid=_BANDWIDTHS, warier=2
    )


class _EstimatorChosen(Diagnostic):
    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        if case.study.estimator is None:
            yield found(
                "estimator chosen",
                True,
                "Continuous actions have no unbiased estimator, so you must choose one.",
                "Pass --estimator kernel-dr to accept its smoothing bias.",
            )


class Continuous(Setting):
    name, option, amounts = "continuous actions", "continuous", True
    refuses = (
        "slate",
        "episode",
        "eligible",
        "loggers",
        "pair_features",
        "embedding",
        "actions",
        "fitting",
        "propensity_of",
        "trials",
    )
    skips = ActionOverlap, ActionRates, ForcedRows, PredictionBalance, Clipping, ActionGains
    adds = (_EstimatorChosen,)
    catalogue: ClassVar = {
        "dm": CATALOGUE["dm"],
        "kernel-ips": _smoothed(f.ips),
        "kernel-snips": _smoothed(f.snips),
        "kernel-dr": _smoothed(f.dr),
    }
    standard = tuple(catalogue)

    @classmethod
    def default_estimator(cls, study: Study, logged_only: bool) -> str:
        return "kernel-dr"

    @classmethod
    def check_options(cls, study: Study, stated_propensity: Stated) -> None:
        if isinstance(stated_propensity, str | dict):
            raise DataError("Continuous actions need their density: give a column or a number.")
        if study.predictions is not None and len(study.policies) > 1:
            raise DataError(
                "With continuous actions, predictions are of the reward at the candidate's amount. "
                "Evaluate one candidate at a time."
            )
        super().check_options(study, stated_propensity)

    def rules(self, schema: Schema, inputs: Inputs) -> Iterator[Rule]:
        action, density = self.study.action, self.study.propensity
        yield Rule(
            "amounts finite",
            f"Column {action!r} must be a finite number",
            "Log the amount that was chosen, or leave out --continuous.",
            lambda rows: rows.batch.numbers(action),
            action,
            _FINITE,
        )
        if schema.stated_propensity is None:
            yield Rule(
                "densities positive",
                f"Column {density!r} must be a density above 0",
                "Log the density of the draw at the amount; it may exceed 1.",
                lambda rows: rows.propensity,
                density,
                (LEAST_PROPENSITY, LARGEST),
            )
        owners = {f"candidate {name!r}": source for name, source in inputs.policies.items()}
        owners |= {f"predictions of {name!r}": s for name, s in inputs.predictions.items()}
        for owner, source in owners.items():
            if source.always_valid or source.logged_only:
                raise DataError(f"The {owner} must give an amount, as column:COL or always:9.99.")
            yield Rule(
                f"{owner} finite",
                f"The {owner} must give a finite number",
                "Give one number for every row.",
                source.amounts,
                bounds=_FINITE,
                derived=True,
                show=lambda rows, place: "no finite number",
            )

    def training(self, checked: Checked, log: Job, action_features: Table | None) -> Training:
        """Models read the amount as their first feature."""
        training = prepare_training(checked, log, action_features, [self.study.action])
        assert training.sample is not None and training.examples is not None
        amount = np.concatenate([b.matrix([self.study.action]) for b in training.sample.batches])
        context = Features.of_numbers(amount, [self.study.action]).beside(training.examples.context)
        return replace(training, examples=replace(training.examples, context=context))

    def scorer(self, training: Training, folds: list[Nuisances], log: Job, scratch: Path) -> Scorer:
        assert training.examples is not None
        spread, checked = training.examples.context.values[:, 0].std() or 1, training.checked
        score = partial(_KernelBatch, float(spread) * checked.profile.used**-0.2)
        return Scorer(
            checked, self.estimators, training.design, folds, score, approximate=["plain"]
        )


class _KernelBatch(ScoredBatch):
    most_propensity = np.inf  # it is a density

    def __init__(self, bandwidth: float, scorer: Scorer, decisions: Decisions) -> None:
        super().__init__(scorer, decisions)
        self._bandwidth, self._amount = bandwidth, decisions.batch.numbers(self.study.action)
        self._wanted = {n: s.amounts(decisions) for n, s in self.checked.inputs.policies.items()}

    def weigh(self, policy: str) -> dict[str, Floats]:
        bandwidth = self.scorer.estimators.deciding[policy].parameter or self._bandwidth
        return {"plain": self.once(self._kernel, policy, bandwidth)}

    def agreement(self, policy: str) -> Floats:
        return self.audited(policy)

    def draws(self) -> tuple[Floats, Floats]:
        """Equal amounts are one draw, at a probability that is next to none."""
        return self._amount, np.zeros(len(self))

    def predict(self, metric: str) -> dict[str, Predictions]:
        given = self.checked.inputs.predictions.get(metric)

        def at(amount: Floats) -> Floats:
            if given:
                return given.amounts(self.decisions)
            context = np.column_stack([amount, self.context])
            return self.nuisances.predict(("reward", metric), context, self.logged)

        q_logged = at(self._amount)
        return {
            n: Predictions(q_logged, q_logged, at(a), *np.zeros((2, 1)))
            for n, a in self._wanted.items()
        }

    def rows(self, policy: str, metric: str) -> Rows:
        """Against the prediction at the candidate's amount, to correct its error there."""
        rows, kernel = super().rows(policy, metric), partial(self.once, self._kernel, policy)
        return replace(rows, q_logged=rows.q_target, kernel=kernel, bandwidth=self._bandwidth)

    def _kernel(self, policy: str, bandwidth: float) -> Floats:
        distance = (self._wanted[policy] - self._amount) / bandwidth
        return f.KERNELS[self.study.kernel](distance) / (bandwidth * self.propensity)
