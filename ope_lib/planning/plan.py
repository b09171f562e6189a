"""From a pilot to the Plan, and the files that it is saved as."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtri

from ope_lib.arrays import Floats
from ope_lib.errors import DataError
from ope_lib.outputs import LOGGER, PLAN, PLAN_FILES, PLAN_PAGE, OutputFolder
from ope_lib.planning.mixtures import Mixtures
from ope_lib.planning.pilot import Pilot
from ope_lib.planning.power import MOST_ROWS, amount
from ope_lib.report.pages import render_html
from ope_lib.report.plan import plan_document, plan_lines
from ope_lib.result_fields import Logging, LogSize, PlanFields

SHARES = 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0

_LOGGER = '''\
"""The logging policy that `ope plan` recommends. ope replaces this file: edit a copy."""

import random

SHARES = {shares!r}
SPEC = {spec!r}  # the same, for --loggers or --policy


def probabilities(answers):
    """`answers` has, for each name in SHARES, that policy's action or its dict of probabilities."""
    mixed = {{}}
    for name, share in SHARES.items():
        answer = answers[name]
        for action, chance in answer.items() if hasattr(answer, "items") else [(answer, 1)]:
            mixed[action] = min(mixed.get(action, 0) + share * chance, 1)
    return mixed


def choose(answers, generator=random):
    """The action to take, and the propensity to log."""
    mixed = probabilities(answers)
    (action,) = generator.choices(list(mixed), list(mixed.values()))
    return action, mixed[action]
'''


class Plan(PlanFields):
    def __str__(self) -> str:
        return "\n".join(plan_lines(self))

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    def save(self, folder: str | Path) -> None:
        """Write plan.json, plan.html and, if one is recommended, logger.py."""
        files = {PLAN: self.to_json(), PLAN_PAGE: render_html(plan_document(self))}
        if best := self.recommended:
            spec = "mix:" + ",".join(f"{name}={share}" for name, share in best.shares.items())
            files[LOGGER] = _LOGGER.format(shares=best.shares, spec=spec)
        OutputFolder.claim(folder, PLAN_FILES).write(files)


def make_plan(pilot: Pilot) -> PlanFields:
    study, traffic = pilot.study, pilot.traffic
    rows = traffic.rows(pilot.hurdles, pilot.weight_square, study)
    if rows == MOST_ROWS:
        raise DataError("No practical number of rows would detect so small a lift.")
    spread = math.exp(ndtri((1 + study.level) / 2) * pilot.error)
    reach = (ndtri((1 + study.level) / 2) + ndtri(study.power)) / pilot.hurdles[0].distance
    plan = PlanFields(
        name=study.name,
        metric=pilot.metric,
        value=pilot.value,
        lift=pilot.lift,
        power=study.power,
        rows_range=(round(rows / spread), round(rows * spread)) if study.rate is None else None,
        ab_test=LogSize(**_size(pilot, 2 * math.ceil(pilot.live_variance * reach**2))),
        notes=_notes(pilot),
        **_size(pilot, rows),
    )
    if pilot.mixtures:
        _add_loggers(plan, pilot, pilot.mixtures)
    return plan


def _add_loggers(plan: PlanFields, pilot: Pilot, mixtures: Mixtures) -> None:
    study, candidates = pilot.study, pilot.study.contenders or ["candidate"]
    unnamed = "the pilot's logger" if "production" in candidates else "production"
    names = [study.baseline or unnamed, *candidates]
    production, *_, uniform = np.eye(len(names) + 1)

    def logging(shares: Floats) -> Logging:
        hurdles = mixtures.hurdles(pilot.hurdles, shares, study.level)
        rows = pilot.traffic.rows(hurdles, min(mixtures.weight_square(shares), MOST_ROWS), study)
        cost, most = mixtures.cost(shares)
        named = {name: share for name, share in zip(names, shares.tolist(), strict=False) if share}
        size = _size(pilot, rows)
        return Logging(**size, share=round(1 - shares[0], 12), shares=named, cost=cost, most=most)

    plan.uniform = [logging((1 - share) * production + share * uniform) for share in SHARES]
    try:
        plan.allowed_cost = allowed = amount("max_cost", study.max_cost, pilot.value)
    except DataError as error:
        plan.notes.append(f"No logger is recommended. {error}")
        return
    best = mixtures.soonest(pilot.hurdles, allowed, uniform[1:] == 0)
    if (soonest := logging(best)).rows == MOST_ROWS:
        plan.notes.append("No logger is recommended: max_cost allows too little exploring.")
        return
    plan.recommended = soonest
    plan.notes.append(
        f"The other loggers' rows hold if the next log is evaluated with {names[0]!r} among the "
        "candidates, as the baseline. Against the logger itself, the lift is another."
    )
    if explored := best[1:].sum():
        others = np.r_[0, best[1:] / explored]
        plan.targeted = [
            logging((1 - share) * production + share * others) for share in SHARES[:-1]
        ]
    if np.isfinite(mixtures.loss[1, -1]):
        plan.epsilon_greedy = logging(mixtures.soonest(pilot.hurdles, allowed, uniform[1:] == 1))


def _size(pilot: Pilot, rows: int) -> dict[str, Any]:
    daily, unit_rows = pilot.traffic.daily, pilot.traffic.unit_rows
    units = math.ceil(rows / unit_rows) if unit_rows > 1 else None
    return {"rows": rows, "days": daily and rows / daily, "units": units}


def _notes(pilot: Pilot) -> list[str]:
    study, (_, *guardrails) = pilot.study, pilot.hurdles
    notes = {
        "With no pilot, the rows are for a logger that picks evenly, and a candidate that differs "
        f"from production in {100 * study.disagreement:.3g}% of decisions.": study.rate,
        f"The next log must have more units, each with about {pilot.traffic.unit_rows:.3g} rows as "
        "in the pilot.": pilot.traffic.unit_rows > 1,
        "The pilot's actions were drawn once for each unit, and the plan assumes that this goes "
        "on: give logger.py a generator seeded with the unit's id.": pilot.drawn_by_unit,
        f"Days are for {pilot.traffic.daily or 0:,.0f} rows a day.": pilot.traffic.daily,
        "The lift varies between periods, so it is the time that counts: the same rows in less "
        "time would not do.": any(hurdle.drift.any() for hurdle in pilot.hurdles),
        "The rows also show each guardrail within its limit, if it does not move.": guardrails,
        "Other loggers are planned only for single decisions with known propensities, and a mean "
        "reward in every unweighted row.": not pilot.mixtures,
    }
    return [note for note, applies in notes.items() if applies]
