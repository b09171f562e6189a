"""What slates and episodes share: a value for each group of rows, which is the sum of theirs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from ope_lib.arrays import Bools
from ope_lib.errors import DataError
from ope_lib.gate.rule import Rule, present
from ope_lib.log.decisions import Decisions, Schema, Stated
from ope_lib.log.merge import Span
from ope_lib.policies.inputs import Inputs
from ope_lib.settings.setting import Setting
from ope_lib.study import Study


class Grouped(Setting):
    refuses: ClassVar[Sequence[str]] = "trials", "loggers", "embedding"

    @classmethod
    def check_options(cls, study: Study, stated_propensity: Stated) -> None:
        if study.tails:
            raise DataError(
                f"A quantile is not for {cls.name}, whose rewards are spread over rows."
            )
        super().check_options(study, stated_propensity)

    def rules(self, schema: Schema, inputs: Inputs) -> Iterator[Rule]:
        yield from super().rules(schema, inputs)
        yield present(
            f"{self.name} named",
            str(self.study.group),
            f"name the row's {self.option}",
            f"Give the rows of each {self.option} its id.",
            lambda rows: rows.group_keys == 0,
        )

    def value_range(self, rewards: Span) -> tuple[float, float]:
        return (0 if super().value_range(rewards)[0] >= 0 else -np.inf), np.inf


def repeats(rows: Decisions) -> Bools:
    """Which rows have the place of an earlier one in their group."""
    return np.asarray((rows.group["stride"].to_numpy() == 0) & ~rows.group["opens"].to_numpy())
