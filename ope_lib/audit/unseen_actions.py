"""The log says nothing of an action that it never shows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ope_lib.audit.diagnostic import REAL_MASS, Diagnostic, found, passed
from ope_lib.errors import listing
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.statistics import ActionOverlap, Counts, Overlap
from ope_lib.scoring.totals import Case

NAME = "actions never logged"


class UnseenActions(Diagnostic):
    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        if (overlap := case.get(ActionOverlap)) is None or case.deciding.borrows:
            return
        counts, mass, actions = case[Counts], overlap.mass, case.scorer.checked.actions
        if not (unseen := (counts.action_rows == 0) & (mass > 0)).any():
            yield passed(NAME, "The log has every action that the candidate picks.")
            return
        share = mass[unseen].sum() / counts.total
        # Among very many actions some go unseen by chance, and the other weights make up for them.
        not_made_up = 1 - case[Overlap].total / counts.total > share / 2
        large = mass[unseen].max() >= max(REAL_MASS * counts.total, 10)
        names = actions[unseen][np.argsort(-mass[unseen], kind="stable")]
        estimated = case.scorer.checked.schema.estimates_propensity
        yield found(
            NAME,
            large or (share >= 2.5 * REAL_MASS and not_made_up),
            f"The candidate sends {share:.1%} of its traffic to {listing(names, 4)}, which the log "
            "never shows.",
            f"{'Keep' if estimated else 'Have the logger try them, or keep'} to the logged "
            f"{listing(actions[counts.action_rows > 0], 6)}.",
        )

    def figures(self, case: Case) -> dict[str, Any]:
        overlap, counts = case.get(ActionOverlap), case[Counts]
        return {
            "unseen_mass": overlap and overlap.mass[counts.action_rows == 0].sum() / counts.total
        }
