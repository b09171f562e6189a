"""Where the logged action was certain, no other can ever be seen. That needs no test."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from ope_lib.audit.diagnostic import REAL_MASS, Diagnostic, found
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.statistics import Counts
from ope_lib.scoring.totals import Case

CERTAIN = 0.9999
NOTICED = 0.001  # of the candidate's traffic


@dataclass(frozen=True)
class ForcedRows(Diagnostic):
    barred: float  # Σ (1 − π(a|x)) over rows whose action was certain

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch = scores.batch
        if not (certain := batch.propensity >= CERTAIN).any():
            return None
        return cls(float(batch.counted(certain * (1 - batch.dists[scores.policy].logged)).sum()))

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        share = self.barred / case[Counts].total
        if share >= NOTICED and case.deciding.audited == "plain":
            yield found(
                "rows without exploration",
                share >= REAL_MASS,
                f"The candidate sends {share:.1%} of its traffic to other actions in rows whose "
                "propensity is 1, where the logger never tries them.",
                "Have the candidate follow the logger in those rows, or leave them out.",
            )
