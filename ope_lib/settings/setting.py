"""What a kind of decision owns. It is chosen once, and no step below asks which it is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from ope_lib.audit import DIAGNOSTICS
from ope_lib.conclude.breakdowns import ActionGains, Calibration, Clipping
from ope_lib.conclude.sensitivity import Exposure, KnownCause
from ope_lib.errors import DataError
from ope_lib.estimators.catalogue import CATALOGUE
from ope_lib.estimators.estimator import Estimator, Estimators
from ope_lib.gate.gate import Checked
from ope_lib.gate.rule import Rule
from ope_lib.gate.rules import discrete_rules
from ope_lib.log.decisions import Schema, Stated
from ope_lib.log.merge import Span
from ope_lib.log.table import Job, Table
from ope_lib.models.crossfit.nuisances import Nuisances, TrainingFold
from ope_lib.models.crossfit.training import Training, prepare_training
from ope_lib.policies.inputs import Inputs
from ope_lib.scoring.batch import ScoredBatch, Scorer
from ope_lib.scoring.noise import Noise
from ope_lib.scoring.statistics import ActionOverlap, Counts, Estimates, Overlap, Production
from ope_lib.scoring.tails import Tails
from ope_lib.scoring.totals import Statistic
from ope_lib.study import Study

STATISTICS = Counts, Overlap, ActionOverlap, Production, Estimates, Noise, Tails
BREAKDOWNS = Clipping, ActionGains, Calibration, Exposure, KnownCause


@dataclass(frozen=True, eq=False)
class Setting:
    """As it stands, this is one discrete action a row, with plain importance weights."""

    name: ClassVar[str]  # as in "ips is not for slates"
    option: ClassVar[str | None] = None  # the Study's, that chooses it
    refuses: ClassVar[Sequence[str]] = ()  # options that make no sense with it
    grouping: ClassVar[tuple[str, str] | None] = None  # the options for a row's group and place
    amounts: ClassVar[bool] = False  # the action is a number
    catalogue: ClassVar[dict[str, Estimator]] = CATALOGUE
    standard: ClassVar[Sequence[str]] = ("dm", "ips", "snips", "dr", "sndr")
    skips: ClassVar[Sequence[type[Statistic]]] = ()  # diagnostics and breakdowns that do not apply
    adds: ClassVar[Sequence[type[Statistic]]] = ()
    notes: ClassVar[Sequence[str]] = ()

    study: Study
    estimators: Estimators

    @classmethod
    def default_estimator(cls, study: Study, logged_only: bool) -> str:
        return "ips" if study.interval == "bound" else "snips" if logged_only else "dr"

    @classmethod
    def check_options(cls, study: Study, stated_propensity: Stated) -> None:
        for option in cls.refuses:
            if getattr(study, option) != Study.model_fields[option].default:
                flag = option.replace("_", "-")
                raise DataError(f"--{flag} is not for {cls.name}. Leave it out.")
        if cls.option and (study.interval == "bound" or stated_propensity == "estimate"):
            raise DataError(
                f"Finite-sample bounds and estimated propensities are not for {cls.name}: they "
                "need single, discrete actions."
            )

    def rules(self, schema: Schema, inputs: Inputs) -> Iterable[Rule]:
        return discrete_rules(schema, inputs)

    def training(self, checked: Checked, log: Job, action_features: Table | None) -> Training:
        return prepare_training(checked, log, action_features)

    def fit(self, fold: TrainingFold) -> Nuisances:
        return fold.fit()

    def scorer(self, training: Training, folds: list[Nuisances], log: Job, scratch: Path) -> Scorer:
        return Scorer(training.checked, self.estimators, training.design, folds, ScoredBatch)

    @property
    def statistics(self) -> list[type[Statistic]]:
        every: Sequence[type[Statistic]] = *STATISTICS, *DIAGNOSTICS, *BREAKDOWNS
        kept = [*(kind for kind in every if kind not in self.skips), *self.adds]
        return [each for kind in kept for each in (*kind.needs, kind)]

    def value_range(self, rewards: Span) -> tuple[float, float]:
        """No mean of a reward that is never negative is below 0, nor one of clicks above 1."""
        clicks = (rewards.low, rewards.high) == (0, 1)
        seen = 0 if rewards.low >= 0 else -np.inf, 1 if clicks else np.inf
        return self.study.reward_range or seen
