"""A slate's weights depend on all its rows, wherever they are in the log."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.check.gate import Checked
from ope_lib.data.join import OnDisk
from ope_lib.data.labels import to_keys
from ope_lib.decisions import Decisions
from ope_lib.estimators.rows import Weighting
from ope_lib.policies.play import Play


@dataclass(frozen=True)
class Slates:
    totals: OnDisk
    policies: list[str]

    def weights(
        self, decisions: Decisions, slot: dict[str, Floats]
    ) -> tuple[Floats, dict[str, tuple[Floats, dict[Weighting, Floats]]]]:
        """Which rows open a slate and, by candidate, the earlier slots' weight and all others."""
        _, found = self.totals.matches(decisions.batch)
        weights = {}
        for place, name in enumerate(self.policies):
            before, whole, additive = (
                found[f"{kind}{place}"].to_numpy() for kind in ("before", "whole", "additive")
            )
            by_kind: dict[Weighting, Floats] = {
                "plain": whole,
                "slot": slot[name],
                "prefix": before * slot[name],
                "additive": additive,
            }
            weights[name] = before, by_kind
        return found["opens"].to_numpy(float), weights


def gather_slates(checked: Checked) -> Slates:
    columns = "".join(
        f""", coalesce(product(w{i}) OVER earlier, 1) AS before{i},
            product(w{i}) OVER every AS whole{i}, 1 + sum(w{i} - 1) OVER every AS additive{i}"""
        for i in range(len(checked.plan.policies))
    )
    sql = f"""
        SELECT row, count(*) OVER earlier = 0 AS opens {columns} FROM slots WINDOW
        earlier AS (PARTITION BY slate ORDER BY place
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
        every AS (PARTITION BY slate ORDER BY place
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
    """
    totals = OnDisk.from_query(sql, checked.scratch, slots=_slots(checked))
    return Slates(totals, list(checked.plan.policies))


def _slots(checked: Checked) -> Iterator[pd.DataFrame]:
    plan, sources = checked.plan, checked.plan.policies.values()
    for decisions in plan.decisions(list(chain(*checked.jobs)), sources, width=checked.width):
        weights = {
            f"w{place}": Play.of(source, decisions, checked.actions).logged / decisions.propensity
            for place, source in enumerate(sources)
        }
        slate = to_keys(decisions.column(plan.study.slate))
        place = np.asarray(decisions.batch.numbers(str(plan.study.position)))
        yield pd.DataFrame({"row": decisions.batch.rows, "slate": slate, "place": place, **weights})
