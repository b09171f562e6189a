"""A quantile far out needs enough rows beyond it."""

from __future__ import annotations

from collections.abc import Iterator

from ope_lib.audit.diagnostic import found
from ope_lib.audit.sample_size import effective_rows
from ope_lib.result_fields import Check
from ope_lib.scoring.compound import Compound
from ope_lib.scoring.contrasts import Arm

FEWEST_BEYOND = {"quantile": 10, "tail_mean": 30}  # effective rows


def enough_beyond(arm: Arm) -> Iterator[Check]:
    for tail in arm.tails if isinstance(arm, Compound) else ():
        share, needed = float(tail.parts[1].value), FEWEST_BEYOND[tail.kind]
        if (rows := effective_rows(arm.case) * min(share, 1 - share)) < needed:
            message = f"About {rows:.0f} effective rows lie beyond {tail}, and it needs {needed}."
            yield found("enough rows in the tail", True, message, "Log more, or look less far out.")
