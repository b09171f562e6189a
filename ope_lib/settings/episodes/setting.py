"""A row for each step, and a value for each episode."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from ope_lib.arrays import Bools
from ope_lib.audit.carry_over import CarryOver
from ope_lib.audit.events import Events
from ope_lib.audit.leaks import Leaks
from ope_lib.audit.lost_rows import LostRows
from ope_lib.audit.prediction_balance import PredictionBalance
from ope_lib.audit.weight_tail import WeightTail
from ope_lib.conclude.breakdowns import ActionGains, Calibration
from ope_lib.errors import DataError
from ope_lib.estimators import formulas as f
from ope_lib.estimators.catalogue import CATALOGUE
from ope_lib.estimators.estimator import Estimator
from ope_lib.gate.gate import Checked
from ope_lib.gate.rule import Rule, must, shown
from ope_lib.limits import MAX_STEPS
from ope_lib.log.decisions import Decisions, Schema, Stated
from ope_lib.log.table import Batch, Job, Table
from ope_lib.models.crossfit.nuisances import Nuisances, TrainingFold
from ope_lib.models.crossfit.slices import segments_of
from ope_lib.models.crossfit.training import Training, prepare_training
from ope_lib.policies.inputs import Inputs
from ope_lib.scoring.batch import Scorer
from ope_lib.scoring.noise import Noise
from ope_lib.scoring.statistics import Overlap
from ope_lib.settings.episodes.batch import EpisodeBatch, wdr, wpdis
from ope_lib.settings.episodes.fitted_q import fit_q_models, transitions
from ope_lib.settings.episodes.horizon import Horizon
from ope_lib.settings.episodes.incomplete import CutOff, LostSteps
from ope_lib.settings.episodes.single_steps import OF_ONE_STEP, FreshDraws, SingleSteps
from ope_lib.settings.episodes.statistics import EpisodeOverlap, Hindsight, StepNoise
from ope_lib.settings.episodes.trajectories import follow
from ope_lib.settings.grouped import Grouped, repeats
from ope_lib.study import Study

_REPLACED = Overlap, Noise, PredictionBalance, Leaks, LostRows, *OF_ONE_STEP
_CAUSES = Hindsight, LostSteps, CutOff
_SYMPTOMS = WeightTail, Events  # of too long a horizon, so they come after it


class Episodes(Grouped):
    name, option, grouping = "episodes", "episode", ("episode", "step")
    refuses = (*Grouped.refuses, "slate", "row_weight", "pair_features", "fitting", "horizon")
    # Carrying over is what episodes are for.
    skips = (CarryOver, ActionGains, Calibration, *_REPLACED, *_SYMPTOMS)
    adds = EpisodeOverlap, StepNoise, *_CAUSES, SingleSteps, FreshDraws, Horizon, *_SYMPTOMS
    notes = ("Values are per episode: the rewards of its steps are summed, with any discount.",)
    catalogue: ClassVar = {
        "fqe": CATALOGUE["dm"],
        "pdis": Estimator(f.ips),
        "wpdis": Estimator(wpdis, reweighs=True),
        "dr": CATALOGUE["dr"],
        "wdr": Estimator(wdr, uses_model=True),
    }
    standard = tuple(catalogue)

    @classmethod
    def default_estimator(cls, study: Study, logged_only: bool) -> str:
        return "wpdis" if logged_only else "dr"

    @classmethod
    def check_options(cls, study: Study, stated_propensity: Stated) -> None:
        if not (study.step or study.time):
            raise DataError("Episodes need the order of their rows. Name --step, or --time.")
        if study.step and study.step == study.time:
            raise DataError("--step counts whole steps. To order them by time, give --time alone.")
        if study.drop_invalid and not study.step:
            raise DataError("--drop-invalid needs --step, to see which episodes have lost a row.")
        super().check_options(study, stated_propensity)

    def rules(self, schema: Schema, inputs: Inputs) -> Iterator[Rule]:
        yield from super().rules(schema, inputs)
        episode, step, time = self.study.episode, self.study.step, self.study.time

        def rule(
            name: str,
            demand: str,
            remedy: str,
            broken: Callable[[Decisions], Bools],
            column: str | None = step or time,
        ) -> Rule:
            def holds(rows: Decisions) -> Bools:
                return np.asarray(~broken(rows) | (rows.group_keys == 0))

            def where(rows: Decisions, place: int) -> str:
                own, group = (shown(rows.cell(each, place)) for each in (column, episode))
                return f"{own} in the episode {group}"

            return must(name, f"Column {column!r} must {demand}", remedy, holds, column, where)

        if not step and self.study.unit != episode:  # steps would show a shared id
            yield rule(
                "one unit to an episode",
                "be the same throughout an episode, or empty",
                "If units share episode ids, join the two columns into one id. If an episode does "
                "pass between them, number its steps and pass --step.",
                lambda rows: rows.group["stranger"].to_numpy(),
                self.study.unit,
            )
        if step and time:
            yield rule(
                "steps in time order",
                "not go back from one step to the next",
                f"Number the steps in {step!r} from the earliest to the latest.",
                lambda rows: rows.group["early"].to_numpy(),
                time,
            )
        if step:
            yield rule(
                "steps counted",
                "hold a whole number from 0 up",
                "Number each episode's steps. To order them by time, give --time and no --step.",
                _uncounted,
            )
            yield rule(
                "no step missing",
                "count each episode's steps with no gap, all from 0 or all from 1",
                "Export whole episodes: the weights of a step need every step before it. If no "
                "row is missing, number the steps again, or give --time and no --step.",
                _after_a_gap,
            )
        yield rule(
            "no step repeated",
            "differ between the rows of an episode",
            "Drop rows that were logged twice, and give each episode an id of its own."
            if step
            else "Equal times leave the order of the steps open. Number them, and pass --step.",
            repeats,
        )
        yield must(
            "episodes not too long",
            f"Column {episode!r} must give an episode at most {MAX_STEPS:,} steps",
            "Check that --episode names the right column.",
            lambda rows: np.asarray((rows.group["rank"] < MAX_STEPS) | (rows.group_keys == 0)),
            episode,
        )

    def training(self, checked: Checked, log: Job, action_features: Table | None) -> Training:
        """Segments are cut on the first rows, by which episodes go."""
        found = prepare_training(checked, log, action_features, more=partial(transitions, checked))
        if not (sample := found.sample):
            return found
        first, ends = sample.arrays["step"] == 0, np.cumsum([*map(len, sample.batches)])
        batches = [*filter(len, map(Batch.where, sample.batches, np.split(first, ends)))]
        cut = {
            name: segments_of(batches, name, sample.bucket[first]) for name in self.study.segment
        }
        return replace(found, design=replace(found.design, segments=cut))

    def fit(self, fold: TrainingFold) -> Nuisances:
        return fit_q_models(fold)

    def scorer(self, training: Training, folds: list[Nuisances], log: Job, scratch: Path) -> Scorer:
        scorer = super().scorer(training, folds, log, scratch)
        return replace(scorer, score=partial(EpisodeBatch, follow(scorer, log, scratch)))


def _uncounted(rows: Decisions) -> Bools:
    place = rows.group["place"].to_numpy()
    return np.asarray(~(np.isfinite(place) & (place >= 0) & (place == np.floor(place))))


def _after_a_gap(rows: Decisions) -> Bools:
    return np.asarray(rows.group["stride"].to_numpy() >= 2)
