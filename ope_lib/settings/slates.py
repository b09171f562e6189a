"""Slates and rankings: a row for each slot, and a value for each slate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ope_lib.arrays import Bools, Floats
from ope_lib.audit.prediction_balance import PredictionBalance
from ope_lib.conclude.breakdowns import ActionGains
from ope_lib.errors import DataError
from ope_lib.estimators import formulas as f
from ope_lib.estimators.catalogue import CATALOGUE, weighted
from ope_lib.estimators.estimator import Estimator
from ope_lib.estimators.rows import Rows
from ope_lib.gate.rule import Rule, must
from ope_lib.lazy import lazy
from ope_lib.log.decisions import Decisions, Schema, Stated
from ope_lib.log.groups import Columns, by_group, product_before
from ope_lib.log.join import Joined
from ope_lib.log.table import Job
from ope_lib.models.crossfit.nuisances import Nuisances
from ope_lib.models.crossfit.training import Training
from ope_lib.policies.action_dist import ActionDist
from ope_lib.policies.inputs import Inputs
from ope_lib.policies.source import decisions_for
from ope_lib.scoring.batch import ScoredBatch, Scorer
from ope_lib.settings.grouped import Grouped, repeats
from ope_lib.study import Study

_INDEPENDENT = "It assumes that a slot's reward depends on that slot's action alone."
_CASCADE = "It assumes that a slot's reward does not depend on later slots."
_ADDITIVE = "It assumes that slots were drawn independently, and that their effects add up."


class Slates(Grouped):
    name, option, grouping = "slates", "slate", ("slate", "position")
    refuses = (*Grouped.refuses, "drop_invalid")  # a slot that was lost leaves no trace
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
        super().check_options(study, stated_propensity)
        if not study.position:
            raise DataError("Slates need each row's position. Name it with --position.")

    def rules(self, schema: Schema, inputs: Inputs) -> Iterator[Rule]:
        yield from super().rules(schema, inputs)
        yield must(
            "one row per slot",
            f"Column {self.study.position!r} must number a slot that its slate has not yet filled",
            "Number the slots of each slate in the order they were filled, one row for each.",
            lambda rows: np.asarray(np.isfinite(rows.group["place"]) & ~repeats(rows)),
            self.study.position,
        )

    def scorer(self, training: Training, folds: list[Nuisances], log: Job, scratch: Path) -> Scorer:
        checked, policies = training.checked, training.checked.inputs.policies

        def slots(rows: Decisions) -> Columns:
            weights = {
                f"slot{place}": ActionDist.of(source, rows, checked.actions).logged
                / rows.propensity
                for place, source in enumerate(policies.values())
            }
            place = rows.group["rank"].to_numpy()
            return {"row": rows.batch.rows, "key": rows.group_keys, "place": place} | weights

        parts = map(slots, decisions_for(checked.schema, log, policies.values()))
        weights = by_group(parts, checked.profile.used * (3 + 4 * len(policies)), _weights, scratch)
        score = partial(_SlateBatch, weights)
        return Scorer(checked, self.estimators, training.design, folds, score)


def _weights(slots: Columns, opens: Bools) -> Columns:
    starts, slate, found = np.flatnonzero(opens), opens.cumsum() - 1, {"row": slots["row"]}
    for name, own in slots.items():
        if name.startswith("slot"):
            found[name], found[f"before{name}"] = own, product_before(own, opens)
            found[f"plain{name}"] = np.multiply.reduceat(own, starts)[slate]
            found[f"additive{name}"] = 1 + np.add.reduceat(own - 1, starts)[slate]
    return found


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
