"""Score every row, and reduce each batch to a Tally."""

from __future__ import annotations

from functools import partial

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.check.gate import Checked
from ope_lib.data.merge import Span, merge_all
from ope_lib.estimators.estimator import Estimator, Variants
from ope_lib.estimators.rows import Rows
from ope_lib.fitting.fitted import Fitted
from ope_lib.fitting.slices import periods_of
from ope_lib.inference.buckets import COARSE_BUCKETS
from ope_lib.inference.score import Score, Totals, mean, ones, ratio
from ope_lib.parallel import run
from ope_lib.plan import Job
from ope_lib.provenance import checksum
from ope_lib.scoring.expect import Expected
from ope_lib.scoring.scene import Scene, Stage
from ope_lib.scoring.slates import gather_slates
from ope_lib.scoring.tally import (
    CALIBRATION_BINS,
    PERIODS,
    WEIGHT_EDGES,
    ActionOverlap,
    MetricTally,
    Outcome,
    Overlap,
    Tally,
)

ACTION_CELLS = 2**18  # actions × groups of buckets


def set_stage(checked: Checked, fitted: Fitted) -> Stage:
    study = checked.plan.study
    periods = periods_of(checked.survey.time, study.timezone) if study.time else None
    slates = gather_slates(checked) if study.slate else None
    return Stage(
        checked.plan,
        checked.survey,
        checked.actions,
        _played(checked),
        checked.buckets,
        checked.width,
        fitted,
        periods,
        slates,
    )


def tally_log(checked: Checked, stage: Stage) -> Tally:
    return merge_all(run("Scoring", partial(_tally_job, stage), checked.jobs, checked.plan.study))


def _played(checked: Checked) -> Bools:
    names = set().union(*checked.survey.played.values())
    if any(source.explores for source in checked.plan.policies.values()):
        names.update(checked.plan.open_actions)
    return np.array([name in names for name in checked.actions.tolist()])


def _tally_job(stage: Stage, job: Job) -> Tally:
    plan = stage.plan
    sources = [
        *plan.policies.values(),
        *plan.loggers.values(),
        *plan.predictions.values(),
        *plan.pair_features,
    ]
    columns = [*plan.context_columns, *plan.study.segment, *plan.logged_embedding]
    batches = plan.decisions(job, sources, columns, stage.width)
    return merge_all(_Counter(Scene(stage, decisions)).tally() for decisions in batches)


class _Counter:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.stage, self.plan = scene, scene.stage, scene.plan
        decisions, stage = scene.decisions, scene.stage
        self.row_weight = decisions.row_weight
        self.coarse = min(stage.buckets.count, COARSE_BUCKETS)
        self.by_bucket = Totals(scene.bucket, (stage.buckets.count,), self.row_weight)
        self.by_action = Totals(scene.logged, (len(stage.actions),), self.row_weight)
        self.cuts = {
            column: self._split(segments.of(decisions.batch), len(segments.labels))
            for column, segments in stage.fitted.segments.items()
        }
        if stage.periods:
            self.cuts[PERIODS] = self._split(
                stage.periods.of(decisions.time), len(stage.periods.labels)
            )
        self.rows = {metric: scene.rows(metric) for metric in scene.study.metrics}
        self.features = stage.fitted.context.indicators(scene.context)
        self.audited = {
            name: weights.by_kind[self.plan.deciding(name).audited]
            for name, weights in scene.weights.items()
        }
        self.by_weight = {
            name: self._split(_weight_bins(weight), len(WEIGHT_EDGES))
            for name, weight in self.audited.items()
        }

    def tally(self) -> Tally:
        scene, decisions = self.scene, self.scene.decisions
        every = ones(len(decisions))
        used = [scene.logged, *decisions.rewards.values(), *scene.context.T, scene.bucket]
        used += [] if self.plan.estimates_propensity else [decisions.propensity]
        return Tally(
            count=self.by_bucket(every),
            opens=self._total(every if scene.opens is None else scene.opens),
            checksum=checksum(decisions.row_keys, used),
            action_rows=self.by_action.count(),
            action_count=self.by_action(every),
            slice_rows={cut: totals.count().sum(1) for cut, totals in self.cuts.items()},
            features=self._feature_totals(every),
            feature_squares=self._weighted(every) @ self.features**2,
            overlap={name: self._overlap(name) for name in self.plan.policies},
            metrics={metric: self._metric(metric) for metric in scene.study.metrics},
        )

    def _overlap(self, name: str) -> Overlap:
        scene, weight = self.scene, self.audited[name]
        counted = self._weighted(weight)
        squares = weight * counted  # Totals applies the row weight once more
        matched = self._weighted(scene.plays[name].logged if scene.plays else weight)
        return Overlap(
            weight=self.by_bucket(weight),
            squares=float(counted @ counted),
            span=Span.of(counted),
            bin_rows=self.by_weight[name].count().sum(1),
            bin_weight=self.by_weight[name](weight).sum(1),
            slice_weight={
                cut: (by(weight).sum(1), by(squares).sum(1)) for cut, by in self.cuts.items()
            },
            features=self._feature_totals(weight),
            features_matched=matched @ self.features,
            matched=float(matched.sum()),
            barred=self._barred(name),
            actions=self._action_overlap(name),
        )

    def _barred(self, name: str) -> float:
        scene = self.scene
        if scene.study.continuous or not (certain := scene.propensity >= 0.9999).any():
            return 0.0
        return self._total(certain * (1 - scene.plays[name].logged))

    def _action_overlap(self, name: str) -> ActionOverlap | None:
        scene, count = self.scene, len(self.stage.actions)
        if scene.study.continuous or self.plan.policies[name].logged_only:
            return None
        weight = scene.weights[name].by_kind.get("slot", self.audited[name])
        _, expected = self.rows[scene.study.metrics[0]][name]
        counted = self._weighted(weight)
        totals = self._split(scene.logged, count, min(self.coarse, max(8, ACTION_CELLS // count)))
        return ActionOverlap(
            expected.mass, totals(weight), self.by_action(weight * counted), Span.of(counted)
        )

    def _metric(self, metric: str) -> MetricTally:
        found = self.rows[metric]
        rows, _ = next(iter(found.values()))
        reward, span = rows.reward, self.stage.survey.rewards[metric]
        extent = span.high - span.low or 1.0
        share = np.clip((rows.q_logged - span.low) / extent, 0, 1)
        # A bounded reward varies least near its bounds; for clicks this shape is exact.
        shape = share * (1 - share) + 1e-6
        weights = self._weighted(np.array([ones(len(reward)), *self.audited.values()]))
        centred = reward - span.low
        in_bins = Totals(
            (np.sqrt(share) * (CALIBRATION_BINS - 1)).astype(np.int64), (CALIBRATION_BINS,), None
        )
        is_event = reward > span.low, reward < span.high
        logged = self._per_decision(mean(reward))
        return MetricTally(
            reward=self.by_bucket(reward),
            logged=logged.map(self.by_bucket),
            logged_slices={cut: logged.map(totals) for cut, totals in self.cuts.items()},
            events={None: np.array([np.count_nonzero(event) for event in is_event], float)}
            | {
                cut: np.array([by.count(event).sum(1) for event in is_event])
                for cut, by in self.cuts.items()
            },
            action_reward=self.by_action(reward),
            residual=self.by_bucket(rows.residual),
            errors=np.array(
                [rows.residual @ rows.residual, centred @ centred, centred.sum(), shape.sum()]
            ),
            expected_noise=_gram(weights, shape),
            observed_noise=_gram(weights, rows.residual**2)
            if self.scene.study.unit
            else np.empty(0),
            upward_noise=np.square(weights) @ (shape * (1 - share)),
            calibration=np.array([in_bins.count(), in_bins(rows.q_logged), in_bins(reward)]),
            outcomes={name: self._outcome(name, *found[name]) for name in found},
        )

    def _outcome(self, name: str, rows: Rows, expected: Expected) -> Outcome:
        deciding, logged_only = self.plan.deciding(name), self.plan.policies[name].logged_only
        scores = {
            key: self._variants(estimator, rows)
            for key, estimator in self.plan.estimators.items()
            if estimator.needs_only_weights or not logged_only
        }
        rows = rows.weighted(self.audited[name])
        terms = (
            (rows.correction, rows.residual)
            if deciding.uses_model
            else (rows.weighted_reward, rows.reward)
        )
        by_action = None
        if not (logged_only or self.scene.study.slate):
            by_action = expected.gain + self.by_action(rows.correction)
        exposure = np.zeros(2)
        if self.plan.estimates_propensity:
            odds = self._weighted(rows.weight * (1 - self.scene.propensity))
            exposure = np.maximum([-rows.residual, rows.residual], 0) @ odds
        return Outcome(
            scores={key: _totalled(variants, self.by_bucket) for key, variants in scores.items()},
            slices={cut: _totalled(scores[deciding.name], by) for cut, by in self.cuts.items()},
            correction=self.by_bucket(rows.correction),
            weighted_reward=self.by_bucket(rows.weighted_reward),
            binned=(self.by_weight[name](terms[0]), self.by_weight[name](terms[1])),
            q_target=self.by_bucket(rows.q_target),
            by_action=by_action,
            exposure=exposure,
        )

    def _variants(self, estimator: Estimator, rows: Rows) -> Variants:
        variants = estimator.variants(rows, self.stage.fitted.bandwidth)
        return {parameter: self._per_decision(score) for parameter, score in variants.items()}

    def _per_decision(self, score: Score) -> Score:
        """Formulas give a value per row, and a slate has several rows."""
        opens = self.scene.opens
        return score if opens is None else score * ratio(ones(len(opens)), opens)

    def _split(self, codes: Ints, count: int, groups: int | None = None) -> Totals:
        groups = groups or self.coarse
        return Totals(codes * groups + self.scene.bucket % groups, (count, groups), self.row_weight)

    def _feature_totals(self, weight: Floats) -> Floats:
        if not self.features.size:
            return np.zeros((self.features.shape[1], self.coarse))
        from scipy.sparse import csc_array

        layout = self._weighted(weight), self.scene.bucket % self.coarse, np.arange(len(weight) + 1)
        return np.asarray(csc_array(layout, (self.coarse, len(weight))) @ self.features).T

    def _weighted(self, column: Floats) -> Floats:
        return column if self.row_weight is None else column * self.row_weight

    def _total(self, column: Floats) -> float:
        return float(self._weighted(column).sum())


def _totalled(variants: Variants, totals: Totals) -> Variants:
    return {parameter: score.map(totals) for parameter, score in variants.items()}


def _gram(weights: Floats, factor: Floats) -> Floats:
    gram: Floats = np.vecdot((weights * factor)[:, None], weights)
    return gram


def _weight_bins(weight: Floats) -> Ints:
    with np.errstate(divide="ignore"):
        powers = np.ceil(np.log2(weight) - 1e-9) - np.log2(WEIGHT_EDGES[1])
    bins: Ints = (np.clip(powers, 0, len(WEIGHT_EDGES) - 2).astype(np.int64) + 1) * (weight > 0)
    return bins
