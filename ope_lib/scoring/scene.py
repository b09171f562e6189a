"""From a batch of decisions to Rows: weights for each candidate, predictions for each metric."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.check.survey import Survey
from ope_lib.data.labels import in_order, label_names
from ope_lib.decisions import Decisions
from ope_lib.errors import DataError, listing
from ope_lib.estimators.formulas import KERNELS
from ope_lib.estimators.rows import Rows, Weighting
from ope_lib.fitting.fitted import Fitted
from ope_lib.fitting.slices import Periods
from ope_lib.inference.buckets import Buckets
from ope_lib.lazy import lazy
from ope_lib.models.examples import RewardModel
from ope_lib.plan import Plan
from ope_lib.policies.play import Lookup, Play
from ope_lib.scoring.expect import Expected, Predict, expect
from ope_lib.scoring.slates import Slates


@dataclass(frozen=True, eq=False)
class Stage:
    """What every batch is scored with."""

    plan: Plan
    survey: Survey
    actions: pd.Index
    played: Bools  # the actions to which some candidate gives mass
    buckets: Buckets
    width: int
    fitted: Fitted
    periods: Periods | None
    slates: Slates | None


@dataclass(frozen=True, eq=False)
class Weights:
    """One candidate's, on one batch."""

    by_kind: dict[Weighting, Floats]
    before: Floats | None = None  # in a slate, the product of the earlier slots' weights
    kernel: Callable[[float], Floats] | None = None


class Scene:
    """One batch. Each quantity is computed once, for all the candidates and metrics that use it."""

    def __init__(self, stage: Stage, decisions: Decisions) -> None:
        self.stage, self.decisions = stage, decisions
        self.plan, self.study, self.fitted = stage.plan, stage.plan.study, stage.fitted
        self.logged = decisions.action.codes_in(stage.actions)
        self.bucket = stage.buckets.of(decisions.unit_keys)
        self.context = self.fitted.context.values(decisions.batch)
        self.opens: Floats | None = None  # marks the first row of each slate
        self.weights = self._kernel_weights() if self.study.continuous else self._weights()

    @lazy
    def fold(self) -> Ints:
        return self.fitted.folds[self.bucket]

    @lazy
    def plays(self) -> dict[str, Play]:
        return {
            name: Play.of(
                source, self.decisions, self.stage.actions, name not in self.stage.survey.inexact
            )
            for name, source in self.plan.policies.items()
            if not self.study.continuous
        }

    @lazy
    def propensity(self) -> Floats:
        if self.fitted.propensity is None:
            return self.decisions.propensity
        actions, eligible = self.stage.actions, self.decisions.eligible
        among = None if eligible is None else eligible.codes_in(actions)
        return self.fitted.propensity.chance(
            self.fold, self.context, self.logged, len(actions), among
        )

    @lazy
    def groups(self) -> tuple[Floats, ...]:
        survey = self.stage.survey
        if self.study.slate:
            position = self.decisions.batch.numbers(str(self.study.position))
            return tuple((position == place).astype(float) for place in sorted(survey.positions))
        if not self.study.logger:
            return ()
        logger = self.decisions.logger.codes_in(in_order(survey.loggers))
        return tuple((logger == place).astype(float) for place in range(len(survey.loggers)))

    def rows(self, metric: str) -> dict[str, tuple[Rows, Expected]]:
        found = {}
        for name, expected in self._expected(metric).items():
            weights = self.weights[name]
            q_target = (
                expected.q_target if weights.before is None else expected.q_target * weights.before
            )
            rows = Rows(
                self.decisions.rewards[metric],
                weights.by_kind["plain"],
                expected.q_logged,
                q_target,
                weights.by_kind,
                self.groups,
                weights.kernel,
            )
            found[name] = rows, expected
        return found

    def _weights(self) -> dict[str, Weights]:
        plain = {name: play.logged / self.propensity for name, play in self.plays.items()}
        if self.stage.slates:
            self.opens, found = self.stage.slates.weights(self.decisions, plain)
            return {name: Weights(by_kind, before) for name, (before, by_kind) in found.items()}
        return {
            name: Weights(
                {
                    kind: weight if kind == "plain" else self._other_weight(kind, name)
                    for kind in self.plan.weightings
                }
            )
            for name, weight in plain.items()
        }

    def _other_weight(self, kind: Weighting, name: str) -> Floats:
        play = self.plays[name]
        if kind == "match":
            return play.logged
        if kind == "mixture":
            return play.logged / self._over_loggers(lambda logger: logger.logged)
        if kind == "ratio":
            chance = self.fitted.weights[kind, name].predict(self.fold, self.context, self.logged)
            odds: Floats = chance / np.maximum(1 - chance, 1e-6)
            return odds
        return self._marginal_weight(name)

    def _marginal_weight(self, name: str) -> Floats:
        fitted, play, cells = self.fitted, self.plays[name], self.fitted.actions.cells
        same = partial(Play.chance_of_same, cell_of=cells, logged=self.logged)
        if self.plan.knows_marginals:
            return same(play) / self._over_loggers(same)
        if fitted.categories:
            return same(play) / fitted.categories.chance(
                self.fold, self.context, cells[self.logged], cells.max() + 1
            )
        context = fitted.embed(
            self.context, fitted.embedding.values(self.decisions.batch), self.logged
        )
        weight = fitted.weights["marginal", name].predict(
            self.fold, context, np.zeros_like(self.logged)
        )
        return np.maximum(weight, 0)

    def _over_loggers(self, chance: Callable[[Play], Floats]) -> Floats:
        """The loggers' mean, each counted by its share of the log."""
        sizes, names = self.stage.survey.loggers, label_names(self.plan.loggers)
        shares = [sizes.get(name, 0) for name in names] if sizes else [1.0]
        plays = (
            Play.of(source, self.decisions, self.stage.actions)
            for source in self.plan.loggers.values()
        )
        mixed: Floats = np.average([chance(play) for play in plays], axis=0, weights=shares)
        return mixed

    def _kernel_weights(self) -> dict[str, Weights]:
        kernel = KERNELS[self.study.kernel]

        def weigher(distance: Floats) -> Callable[[float], Floats]:
            return cache(lambda width: kernel(distance / width) / (width * self.propensity))

        weights = {}
        for name, source in self.plan.policies.items():
            weigh = weigher(source.amounts(self.decisions) - self.decisions.amount)
            bandwidth = self.plan.deciding(name).parameter or self.fitted.bandwidth
            weights[name] = Weights({"plain": weigh(bandwidth)}, kernel=weigh)
        return weights

    def _expected(self, metric: str) -> dict[str, Expected]:
        if self.study.continuous:
            return {name: self._expected_at_amount(metric, name) for name in self.plan.policies}
        together = metric in self.plan.predictions or (metric, None) in self.fitted.rewards
        served = (
            {None: self.plays} if together else {name: {name: p} for name, p in self.plays.items()}
        )
        found: dict[str, Expected] = {}
        for owner, plays in served.items():
            predictors = self._predictors(metric, owner)
            found |= expect(
                predictors, plays, self.logged, self.stage.played, self.decisions.row_weight
            )
        for name, expected in found.items():
            if np.isnan(expected.q_logged.sum() + expected.q_target.sum()):
                self._refuse_predictions(name, expected)
        return found

    def _predictors(self, metric: str, owner: str | None) -> Iterator[tuple[Ints | None, Predict]]:
        if metric in self.plan.predictions:
            yield (
                None,
                Lookup(self.decisions.ask(self.plan.predictions[metric]), self.stage.actions).at,
            )
            return
        pairs = [
            Lookup(self.decisions.ask(source), self.stage.actions)
            for source in self.plan.pair_features
        ]

        def predict(model: RewardModel, rows: Ints | slice, actions: Ints) -> Floats:
            pair = np.stack([lookup.at(rows, actions) for lookup in pairs], -1) if pairs else None
            return model.predict(self.context[rows], actions, pair)

        for rows, model in self.fitted.rewards[metric, owner].serving(self.fold):
            yield rows, partial(predict, model)

    def _expected_at_amount(self, metric: str, name: str) -> Expected:
        if metric in self.plan.predictions:
            given = self.plan.predictions[metric].amounts(self.decisions)
            return Expected(given, given, *np.zeros((2, 1)))
        models = self.fitted.rewards[metric, None]
        amounts = self.decisions.amount, self.plan.policies[name].amounts(self.decisions)
        q_logged, q_target = (
            models.predict(self.fold, np.column_stack([amount, self.context]), self.logged)
            for amount in amounts
        )
        return Expected(q_logged, q_target, *np.zeros((2, 1)))

    def _refuse_predictions(self, name: str, expected: Expected) -> None:
        lacking = np.isnan(expected.gain)
        lacking[self.logged[np.isnan(expected.q_logged)]] = True
        raise DataError(
            f"The predictions lack {listing(self.stage.actions[lacking], 5)}, which the log or "
            f"candidate {name!r} uses. Give a prediction for every action, spelled as in the log."
        )
