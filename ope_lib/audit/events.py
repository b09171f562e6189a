"""An interval cannot be built from a reward that hardly ever varies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit.diagnostic import Diagnostic, found, passed, widen_overlap
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.statistics import Counts, Overlap, Production, effective, events
from ope_lib.scoring.totals import Case

NAME = "enough events"
FEWEST_EVENTS = 10  # in the log
FEWEST_WEIGHTED_EVENTS = 3  # behind a candidate


@dataclass(frozen=True)
class Events(Diagnostic):
    per = "policy and metric"
    weight: Floats  # Σ w over rows above the lowest reward, and over those below the highest
    squares: Floats

    @classmethod
    def of(cls, scores: Scores) -> Self:
        weight, marked = scores.batch.counted(scores.weight), events(scores)
        return cls(marked @ weight, marked @ (weight * weight))

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        metric, in_log, weights = case.metric, case[Production].events[None], case[Overlap]
        # No click in very many rows is evidence too, so those that were due count as well.
        due = effective(weights.total, weights.squares) * in_log / case[Counts].action_rows.sum()
        behind = effective(self.weight, self.squares)
        fewest, thinnest = int(in_log.min()), np.maximum(behind, due).argmin()
        if fewest < FEWEST_EVENTS:
            differs = f"{metric!r} differs from its usual value in {fewest} rows"
            remedy = "Log more rows, or check that rewards were joined to the decisions."
            yield found(
                NAME, True, f"{differs}, and a verdict needs {FEWEST_EVENTS}.", remedy, metric
            )
        elif max(behind[thinnest], due[thinnest]) < FEWEST_WEIGHTED_EVENTS:
            message = (
                f"The candidate's value rests on about {behind[thinnest]:.1f} rows in which "
                f"{metric!r} differs from its usual value, and a verdict needs "
                f"{FEWEST_WEIGHTED_EVENTS}."
            )
            yield found(NAME, True, message, widen_overlap(case), metric)
        else:
            yield passed(NAME, f"{metric!r} varies in {fewest:,} rows.")
