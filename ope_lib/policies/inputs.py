"""All that a study gives for each row and action, beside the log."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ope_lib.errors import DataError, listing
from ope_lib.policies.resolve import Resolver
from ope_lib.policies.source import Source
from ope_lib.study import Study
from ope_lib.study.specs import Spec


@dataclass(frozen=True, eq=False)
class Inputs:
    policies: dict[str, Source]
    loggers: dict[str, Source]
    predictions: dict[str, Source]  # by metric
    pair_features: list[Source]

    @classmethod
    def resolve(cls, resolver: Resolver) -> Inputs:
        study = resolver.study
        parts = {
            name: resolver.source(given, f"Candidate {name!r}")
            for name, given in study.policies.items()
            if not (isinstance(given, str) and Spec.parse(given).shares)
        }
        return cls(
            {
                name: parts.get(name) or resolver.source(given, f"Candidate {name!r}", parts)
                for name, given in study.policies.items()
            },
            {n: resolver.source(each, f"Logger {n!r}", parts) for n, each in study.loggers.items()},
            {m: resolver.values(given, "Predictions") for m, given in _by_metric(study).items()},
            [resolver.values(prefix, "Pair features") for prefix in study.pair_features],
        )

    @property
    def gated(self) -> list[Source]:
        """Pair features may have gaps, and so keep no rules."""
        return [*self.policies.values(), *self.loggers.values(), *self.predictions.values()]


def _by_metric(study: Study) -> dict[str, Any]:
    given = study.predictions
    if given is None:
        return {}
    if not isinstance(given, dict):
        given = {study.row_metrics[0]: given} if len(study.row_metrics) == 1 else {}
    if not given or not set(given) <= set(study.row_metrics):
        raise DataError(
            f"Predictions are of one reward, and the rewards are {listing(study.row_metrics)}. "
            "In a study file or in Python, give them by reward, as in {click: q_}."
        )
    return dict(given)
