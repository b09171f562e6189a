"""What a replay needs beyond the shared audit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ope_lib.audit.diagnostic import ALARM, found, passed
from ope_lib.gate.draws import Draws, chained, sharing
from ope_lib.online.sampler import Sampler
from ope_lib.result_fields import Check
from ope_lib.words.formatting import number, percent
from ope_lib.words.text import counted

FEWEST_STEPS = 10
SHARED_DRAWS = 0.1  # of a unit's pairs of rows
STARVED, FEWEST_DUE = 0.6, 20  # the share of an action's rows, and how many it takes to tell


def replay_checks(sampler: Sampler, steps: int) -> Iterator[Check]:
    yield from _own_draws(sampler)
    name, runs, wanted = "enough steps", sampler.how.runs, sampler.how.steps or FEWEST_STEPS
    said = f"The log takes each of {counted(runs, 'run')} to {counted(steps, 'step')}"
    short = f"{said}, and {wanted:,} are needed."
    remedy = "Log more rows, or ask for fewer --runs or --steps."
    yield found(name, True, short, remedy) if steps < wanted else passed(name, f"{said}.")
    if sampler.familiarity.sum() > -ndtri(ALARM) * np.linalg.norm(sampler.familiarity):
        said = "The learner remembers units, and a run meets its few more often than it would live."
        remedy = "Leave out the features that single out a unit, or pass --runs 1."
        yield found("no unit remembered", True, said, remedy)
    if sampler.capping.share:
        yield from _capping(sampler)


def _capping(sampler: Sampler) -> Iterator[Check]:
    capping, actions, remedy = sampler.capping, sampler.actions, "Lower --max-capped."
    name, lost = "no action starved", capping.lost[0] / np.maximum(capping.due[0], FEWEST_DUE)
    said = (
        f"Capping withheld {percent(lost.max())} of the rows that were due for the action "
        f"{actions[lost.argmax()]!r}, and no more for any other."
    )
    yield found(name, True, said, remedy) if lost.max() > STARVED else passed(name, said)
    name, (shift, error, noise) = "kept rows like live ones", capping.shifts(sampler.runs)
    excess = np.abs(shift) - np.maximum(-ndtri(ALARM / 2 / len(actions)) * error, noise)
    if excess[worst := excess.argmax()] > 0:
        said = f"Capping moves the mean reward of {actions[worst]!r} by {number(shift[worst], 2)}"
        yield found(name, True, f"{said}, which is enough to mislead the learner.", remedy)
    else:
        yield passed(name, "Capping moves no action's mean reward beyond a run's own noise.")


def _own_draws(sampler: Sampler) -> Iterator[Check]:
    """A learner that has seen one of a unit's rows knows the draw in its others, and would be
    scored on what it was trained on."""
    checked, parts = sampler.stream.scorer.checked, sampler.stream.log.placed_parts
    if unit := checked.schema.unit_name:
        draws = Draws.of(checked.schema, parts, checked.profile.used, [])
        shared = sharing(draws.action, draws.propensity, chained(pd.factorize(draws.unit)[0]))
        if shared.clear and shared.share > SHARED_DRAWS:
            said = f"Rows with the same {unit!r} share one draw, and the learner would know it."
            remedy = f"Keep one row for each {unit!r}, or have the logger draw afresh each time."
            yield found("a draw for each row", True, said, remedy)
