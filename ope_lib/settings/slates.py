"""Slates and rankings: a row for each slot, and a value for each slate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.audit.prediction_balance import PredictionBalance
from ope_lib.conclude.breakdowns import ActionGains
from ope_lib.errors import DataError
from ope_lib.estimators import formulas as f
from ope_lib.estimators.catalogue import CATALOGUE, weighted
from ope_lib.estimators.estimator import Estimator
from ope_lib.estimators.rows import Rows
from ope_lib.gate.rule import Rule, must, present
from ope_lib.gate.rules import discrete_rules
from ope_lib.lazy import lazy
from ope_lib.log.decisions import Decisions, Schema, Stated
from ope_lib.log.groups import by_group
from ope_lib.log.join import Joined
from ope_lib.log.merge import Span
from ope_lib.log.table import Job
from ope_lib.models.crossfit.nuisances import Nuisances
from ope_lib.models.crossfit.training import Training
from ope_lib.policies.action_dist import ActionDist
from ope_lib.policies.inputs import Inputs
from ope_lib.policies.source import decisions_for
from ope_lib.scoring.batch import ScoredBatch, Scorer
from ope_lib.settings.setting import Setting
from ope_lib.study import Study

_INDEPENDENT = "It assumes that a slot's reward depends on that slot's action alone."
_CASCADE = "It assumes that a slot's reward does not depend on later slots."
_ADDITIVE = "It assumes that slots were drawn independently, and that their effects add up."


class Slates(Setting):
    name, option, grouping = "slates", "slate", ("slate", "position")
    refuses = "trials", "drop_invalid", "loggers", "embedding"
    skips = PredictionBalance, ActionGains
    notes = ("Values are per slate: the rewards of its slots are summed.",)
    # "plain" is the product of all the slots' weights, "prefix" that up to the row's own "slot",
    # and "additive" their sum, less one for each slot but the first.
    catalogue = CATALOGUE | {
        "sips": weighted(f.ips, "plain"),
        "snsips": weighted(f.snips, "plain"),
        "iips": weighted(f.ips, "slot", _INDEPENDENT),
        "sniips": weighted(f.snips_by_position, "slot", _INDEPENDENT),
        "rips": weighted(f.ips, "prefix", _CASCADE),
        "snrips": weighted(f.snips_by_position, "prefix", _CASCADE),
        "cascade-dr": weighted(f.dr, "prefix", _CASCADE),
        "pseudo-inverse": Estimator(f.ips, "additive", caveat=_ADDITIVE, audited_as="slot"),
    }

    @classmethod
    def check_options(cls, study: Study, stated_propensity: Stated) -> None:
        if study.tails:
            raise DataError("A quantile is not for slates, whose rewards are spread over rows.")
        super().check_options(study, stated_propensity)

    def rules(self, schema: Schema, inputs: Inputs) -> Iterator[Rule]:
        slate, position = str(self.study.slate), self.study.position
        yield from discrete_rules(schema, inputs)
        remedy = "Give the rows of each slate its id."
        yield present(
            "slates named", slate, "name a slate", remedy, lambda rows: rows.group_keys == 0
        )
        yield must(
            "one row per slot",
            f"Column {position!r} must number a slot that its slate has not yet filled",
            "Number the slots of each slate in the order they were filled, one row for each.",
            lambda rows: np.asarray(np.isfinite(rows.group["place"]) & ~rows.group["repeats"]),
            position,
        )

    def scorer(self, training: Training, folds: list[Nuisances], log: Job, scratch: Path) -> Scorer:
        checked, policies = training.checked, training.checked.inputs.policies

        def slots(rows: Decisions) -> pd.DataFrame:
            weights = {
                f"slot{place}": ActionDist.of(source, rows, checked.actions).logged
                / rows.propensity
                for place, source in enumerate(policies.values())
            }
            return rows.group[["key", "place"]].assign(row=rows.batch.rows, **weights)

        frames = map(slots, decisions_for(checked.schema, log, policies.values()))
        weights = by_group(
            frames, checked.profile.used * (3 + 4 * len(policies)), _weights, scratch
        )
        score = partial(_SlateBatch, weights)
        return Scorer(checked, self.estimators, training.design, folds, score)

    def value_range(self, rewards: Span) -> tuple[float, float]:
        return (0 if super().value_range(rewards)[0] >= 0 else -np.inf), np.inf


def _weights(slots: pd.DataFrame) -> pd.DataFrame:
    slate, own = slots["key"].diff().ne(0).cumsum().to_numpy(), slots.filter(like="slot")
    prefix = own.groupby(slate).cumprod().groupby(slate)
    kinds = {
        "before": prefix.shift(fill_value=1.0),
        "plain": prefix.transform("last"),
        "additive": 1 + (own - 1).groupby(slate).transform("sum"),
    }
    return pd.concat(
        [slots["row"], own, *(w.add_prefix(kind) for kind, w in kinds.items())], axis=1
    )


class _SlateBatch(ScoredBatch):
    def __init__(self, weights: Joined, scorer: Scorer, decisions: Decisions) -> None:
        super().__init__(scorer, decisions)
        self.opens = decisions.group["opens"].to_numpy(float)
        _, self._weights = weights.matches(decisions.batch)

    def weigh(self, policy: str) -> dict[str, Floats]:
        own = f"slot{list(self.study.policies).index(policy)}"
        found = {k: self._weights[k + own].to_numpy() for k in ("before", "plain", "additive")}
        slot = self._weights[own].to_numpy()
        return found | {"slot": slot, "prefix": found["before"] * slot}

    def rows(self, policy: str, metric: str) -> Rows:
        rows = super().rows(policy, metric)
        return replace(rows, q_target=rows.q_target * rows.weights["before"], groups=self._slots)

    @lazy
    def _slots(self) -> tuple[Floats, ...]:
        own = self.decisions.group["place"].to_numpy()
        return tuple((own == place).astype(float) for place in sorted(self.checked.profile.places))
