"""A policy that follows one of the study's candidates, drawn at random."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ope_lib.errors import DataError, suggest
from ope_lib.log.decisions import Decisions
from ope_lib.policies.source import ActionValues, Source


class Mixture(Source):
    always_valid = True  # the gate checks its parts

    def __init__(self, shares: dict[str, float], candidates: Mapping[str, Source]) -> None:
        for name in shares:
            if name not in candidates or candidates[name].logged_only:
                raise DataError(
                    f"A mix needs {name!r} to be a candidate with every action's probability, "
                    f"and no mix itself. {suggest(name, candidates.keys() - {name})}"
                )
        self._parts = [(candidates[name], share) for name, share in shares.items()]
        self.columns = [column for source, _ in self._parts for column in source.columns]
        self.width = 4 * sum(source.width for source, _ in self._parts)
        self.explores = any(source.explores for source, _ in self._parts)

    def choose(self, decisions: Decisions) -> ActionValues:
        answers = [(decisions.ask(source), share) for source, share in self._parts]
        with np.errstate(all="ignore"):  # the gate names the part that is at fault
            return ActionValues.summed([(each, share / each.sums) for each, share in answers])
