"""One discrete action a row, with the other weights that several loggers or an embedding allow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.estimators import formulas as f
from ope_lib.estimators.catalogue import CATALOGUE, weighted
from ope_lib.estimators.estimator import Estimator
from ope_lib.estimators.rows import Rows
from ope_lib.gate.gate import Checked
from ope_lib.lazy import lazy
from ope_lib.log.labels import in_order, label_names
from ope_lib.log.table import Job, Table
from ope_lib.models.crossfit.actions import ActionTable
from ope_lib.models.crossfit.nuisances import Nuisances, TrainingFold, fit_logger
from ope_lib.models.crossfit.training import Training, prepare_training
from ope_lib.models.encoding import Encoder
from ope_lib.models.examples import Examples, Features
from ope_lib.models.reward import fit_reward_model
from ope_lib.policies.action_dist import ActionDist
from ope_lib.scoring.batch import ScoredBatch, Scorer
from ope_lib.settings.setting import Setting

_EMBEDDED = (
    "It assumes that an action affects the reward only through its embedding. "
    "Unless the logger is given, its weights are fitted, an error that it leaves out."
)
_CLASSIFIED = "Its weights come from a classifier, whose error its interval leaves out."
_MIXED = "It assumes that the loggers shared the same traffic at random, not one after the other."
_PRECISION = f"{_MIXED} It weighs them by variances from the same rows, which biases small logs."


class Single(Setting):
    name = "single decisions"
    # "match" is π(a|x) alone, "ratio" a classifier's estimate of the plain weight, "marginal" that
    # of the action's embedding, and "mixture" that against all loggers together.
    catalogue = CATALOGUE | {
        "replay": Estimator(f.snips, "match", audited_as="plain", needs_uniform=True),
        "density-ratio-ips": weighted(f.snips, "ratio", _CLASSIFIED),
        "mips": replace(weighted(f.ips, "marginal", _EMBEDDED, "embedding"), borrows=True),
        "mdr": replace(weighted(f.dr, "marginal", _EMBEDDED, "embedding"), borrows=True),
        "naive-ips": weighted(f.ips, "plain", needs="logger"),
        "naive-dr": weighted(f.dr, "plain", needs="logger"),
        "balanced-ips": weighted(f.ips, "mixture", _MIXED, "loggers"),
        "balanced-dr": weighted(f.dr, "mixture", _MIXED, "loggers"),
        "weighted-ips": Estimator(
            f.weighted_ips, "plain", False, _PRECISION, "logger", reweighs=True
        ),
        "weighted-dr": Estimator(f.weighted_dr, "plain", True, _PRECISION, "logger", reweighs=True),
    }

    def training(self, checked: Checked, log: Job, action_features: Table | None) -> Training:
        listed = action_features.columns if action_features else ()
        logged = [name for name in self.study.embedding if name not in listed]
        candidates = bool(self.estimators.weightings & {"ratio", "marginal"})
        return prepare_training(checked, log, action_features, logged, candidates, refining=True)

    def fit(self, fold: TrainingFold) -> Nuisances:
        found, examples, seed = fold.fit(), fold.examples, self.study.seed
        for name in self.study.policies if "ratio" in self.estimators.weightings else ():
            found["ratio", name] = fit_reward_model(
                "auto", _contest(examples, fold["drawn", name]), seed
            )
        if "marginal" not in self.estimators.weightings:
            return found
        actions, how = fold.design.actions, _marginals(fold.checked, fold.design.actions)
        if how == "by category":
            by_category = replace(examples, action=actions.category[examples.action])
            found["category",] = fit_logger(self.study, actions.category.max() + 1, by_category)
        if how == "regressed":  # the marginal weight is the plain one's mean, given the embedding
            encoder = found["embedding",] = Encoder.learn(fold.sample.batches, actions.in_log)
            context = examples.context.beside(actions.embedding.where(examples.action))
            embedded = replace(
                examples,
                context=context.beside(encoder.features(fold.sample.batches).where(fold.rows)),
                actions=Features(np.empty((1, 0)), ()),
                action=np.zeros_like(examples.action),
                pair=examples.pair[:, :0],
                pair_names=(),
            )
            for name in self.study.policies:
                weights = replace(embedded, reward=fold.weight(name))
                found["marginal", name] = fit_reward_model("auto", weights, seed)
        return found

    def scorer(self, training: Training, folds: list[Nuisances], log: Job, scratch: Path) -> Scorer:
        checked, design = training.checked, training.design
        actions = design.actions
        fitted = ["ratio"] if _marginals(checked, actions) == "known" else ["ratio", "marginal"]
        return Scorer(checked, self.estimators, design, folds, _Batch, actions.in_log, fitted)


def _marginals(checked: Checked, actions: ActionTable) -> str:
    """How the probability of an embedding is had: by summing over actions, or from a model."""
    inputs = checked.inputs
    if actions.in_log or any(source.logged_only for source in inputs.policies.values()):
        return "regressed"
    if inputs.loggers and not any(source.logged_only for source in inputs.loggers.values()):
        return "known"
    return "by category" if 2 * actions.category.max() < len(actions.category) else "regressed"


def _contest(examples: Examples, drawn: Ints) -> Examples:
    """Each row twice: with the logged action, labelled 0, and with the candidate's, labelled 1."""
    twice = examples.where(np.tile(np.arange(len(drawn)), 2))
    action, label = np.concatenate([examples.action, drawn]), np.repeat([0.0, 1.0], len(drawn))
    return replace(twice, action=action, reward=label, pair=twice.pair[:, :0], pair_names=())


class _Batch(ScoredBatch):
    def weigh(self, policy: str) -> dict[str, Floats]:
        others = self.scorer.estimators.weightings - {"plain"}
        return super().weigh(policy) | {kind: self._weight(kind, policy) for kind in others}

    def rows(self, policy: str, metric: str) -> Rows:
        rows = super().rows(policy, metric)
        return replace(rows, groups=self._loggers) if self.study.logger else rows

    @lazy
    def _loggers(self) -> tuple[Floats, ...]:
        names = in_order(self.checked.profile.loggers)
        return tuple(np.equal.outer(range(len(names)), self.decisions.logger.codes_in(names)) * 1.0)

    def _weight(self, kind: str, policy: str) -> Floats:
        dist, actions = self.dists[policy], self.scorer.design.actions
        if kind == "match":
            return dist.logged
        if kind == "mixture":
            return dist.logged / self._over_loggers(lambda logger: logger.logged)
        if kind == "ratio":
            drawn = self.nuisances.predict((kind, policy), self.context, self.logged)
            odds: Floats = drawn / np.maximum(1 - drawn, 1e-6)
            return odds
        marginal = partial(ActionDist.marginal, category=actions.category, logged=self.logged)
        if (how := _marginals(self.checked, actions)) == "known":
            return marginal(dist) / self._over_loggers(marginal)
        if how == "by category":
            taken, count = actions.category[self.logged], actions.category.max() + 1
            return marginal(dist) / self.nuisances.probability(
                "category", self.context, taken, count
            )
        logged = self.scorer.folds[0]["embedding",].values(self.decisions.batch)
        context = np.hstack([self.context, actions.embedding.values[self.logged], logged])
        weight = self.nuisances.predict((kind, policy), context, np.zeros_like(self.logged))
        return np.maximum(weight, 0)

    def _over_loggers(self, probability: Callable[[ActionDist], Floats]) -> Floats:
        """The loggers' mean, each counted by its share of the log."""
        sizes, loggers = self.checked.profile.loggers, self.checked.inputs.loggers
        shares = [sizes.get(name, 0) for name in label_names(loggers)] if sizes else [1.0]
        dists = (ActionDist.of(s, self.decisions, self.checked.actions) for s in loggers.values())
        mixed: Floats = np.average([probability(dist) for dist in dists], axis=0, weights=shares)
        return mixed
