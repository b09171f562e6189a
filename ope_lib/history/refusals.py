"""The windows that a run found empty or could not use, told as one."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import numpy as np

from ope_lib.errors import DataError, discreet
from ope_lib.gate.schema import decision_times
from ope_lib.history.admission import EmptyWindow
from ope_lib.history.served import Served
from ope_lib.history.visits import Visit
from ope_lib.history.windows import joined
from ope_lib.pipeline import read, workspace
from ope_lib.words.text import counted

MOST_REASONS = 10  # in one message


@dataclass
class Refusals:
    served: Served
    found: list[tuple[Visit, DataError]] = field(default_factory=list)  # in order of time

    def reason(self, visit: Visit, error: DataError) -> str:
        if isinstance(error, EmptyWindow):
            return f"{visit.label} ({visit.study.timezone}) has no rows. {self._coverage}"
        return str(discreet(error))

    @property
    def subject(self) -> str:
        failed = [visit.label for visit, error in self.found if not isinstance(error, EmptyWindow)]
        empty = [visit.label for visit, error in self.found if isinstance(error, EmptyWindow)]
        parts = [f"{_some(failed)} failed the gate"] if failed else []
        parts += [f"{_some(empty)} {'are' if empty[1:] else 'is'} empty"] if empty else []
        return ", and ".join(parts)

    @property
    def body(self) -> str:
        """Failures first. Windows with the same reason share a line."""
        by_reason: dict[str, list[Visit]] = {}
        for visit, error in self.found:
            reason = "" if isinstance(error, EmptyWindow) else self.reason(visit, error)
            by_reason.setdefault(reason, []).append(visit)
        empty = by_reason.pop("", [])
        lines = [f"{self._spans(visits)}: {reason}" for reason, visits in by_reason.items()]
        lines[MOST_REASONS:] = ["The trend lists the other failures."] * (len(lines) > MOST_REASONS)
        lines += [f"{self._spans(empty)}: no rows. {self._coverage}"] if empty else []
        return "\n".join(lines)

    def _spans(self, visits: list[Visit]) -> str:
        spans = joined(visit.window for visit in visits if visit.window)
        return ", ".join(s.label(self.served.study.timezone) for s in spans) or visits[0].label

    @cached_property
    def _coverage(self) -> str:
        study, ends = self.served.study, np.full(2, np.nan)
        try:
            with workspace(study) as scratch:
                log = read(study, scratch)
                seconds_of = decision_times(log, study.with_defaults(log.defaults), None, scratch)
                for batch in log.batches([log.require(str(study.time))]):
                    seconds = np.append(ends, seconds_of(batch))
                    ends = np.array([np.fmin.reduce(seconds), np.fmax.reduce(seconds)])
            first, last = (datetime.fromtimestamp(end, self.served.calendar.zone) for end in ends)
        except (ValueError, OverflowError):  # no times at all, or another window's fault
            return "Check that they have arrived."
        return (
            f"The log covers {first:%F} to {last:%F}. Pick one of those days under Custom run, "
            "or check that the rows have arrived."
        )


def _some(labels: list[str]) -> str:
    return counted(len(labels), "window") if labels[1:] else labels[0]
