"""A formula needs rows beyond its quantiles, and denominators that cannot be 0."""

from __future__ import annotations

from collections.abc import Iterator

from ope_lib.audit.diagnostic import found
from ope_lib.audit.sample_size import effective_rows
from ope_lib.inference.intervals import bounds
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


def clear_of_zero(arm: Arm) -> Iterator[Check]:
    for divisor in arm.denominators if isinstance(arm, Compound) else ():
        ends = [bounds(each.score(), arm.case.study.level) for each in (divisor, divisor.baseline)]
        if not all(low > 0 or high < 0 for _, low, high in ends):
            message = f"The metric divides by {divisor.expression}, which may be 0."
            yield found("denominator known", True, message, "Log more, or judge the sums apart.")
