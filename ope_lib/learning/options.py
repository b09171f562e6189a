"""What a study asks to be learned, checked before any model is fitted."""

from __future__ import annotations

import math
import re
from typing import Any

import pandas as pd

from ope_lib.errors import DataError, listing, suggest
from ope_lib.learning.trees.fitting import MAX_DEPTH
from ope_lib.log.labels import label_names
from ope_lib.log.table import Table
from ope_lib.models.reward import check_choice
from ope_lib.settings import choose_setting
from ope_lib.settings.single import Single
from ope_lib.study import Study
from ope_lib.study.specs import Spec

LEARNED, BEST_ACTION, RANDOM = "learned", "best action", "random"


def checked_options(study: Study) -> Study:
    """Without the candidates that were learned before, which may have seen any of these rows."""
    if (setting := choose_setting(study)) is not Single:
        raise DataError(f"Policies are learned for single decisions, and not for {setting.name}.")
    if study.select:
        raise DataError("--select is not for learning, which chooses among classes by itself.")
    if goals := [name for name in study.goal_columns if name not in study.guardrails]:
        study = study if goals == study.goal_columns else study.but(reward=goals)
    if (goal := next(iter(study.expressions.values()))).aggregates:
        raise DataError(
            f"A policy is learned for a value of each row, and {goal} is one of the whole log. "
            "Name a reward first, or a metric such as 'spend - cost'."
        )
    if not isinstance(choice := study.policy_class, str):
        check_choice(choice, "policy class")
    elif not re.fullmatch(rf"auto|greedy|tree:[0-{MAX_DEPTH}]|score:.+", choice):
        raise DataError(
            f"There is no policy class {choice!r}. Give auto, greedy, tree:DEPTH with a depth of "
            f"up to {MAX_DEPTH}, or score:COLUMN."
        )
    if not study.cost and (study.budget is not None or score_column(study)):
        raise DataError("A budget, or a score, needs the actions' costs, as in --cost mail=0.10.")
    earlier = {
        name
        for name, given in study.policies.items()
        if isinstance(given, str) and Spec.parse(given).innermost.kind == "learned"
    }
    if study.baseline in earlier:
        raise DataError(
            f"The baseline {study.baseline!r} may have been learned from these rows. Leave it out, "
            "and compare the two with evaluate on a later log."
        )
    policies = {name: given for name, given in study.policies.items() if name not in earlier}
    if taken := policies.keys() & {LEARNED, BEST_ACTION, RANDOM}:
        raise DataError(f"The name {taken.pop()!r} is taken. Give your candidate another.")
    kept = {name: time for name, time in study.trained_until.items() if name not in earlier}
    # The gate sees a stand-in for the policy to come.
    return study.but(policies=policies | {LEARNED: "uniform"}, trained_until=kept)


def score_column(study: Study) -> str | None:
    choice = study.policy_class
    return choice[6:] if isinstance(choice, str) and choice.startswith("score:") else None


def costs_of(study: Study, log: Table, actions: pd.Index) -> dict[str, float | str]:
    """By action: an amount, or the column that holds one."""
    given: Any = study.cost
    if isinstance(given, str):
        columns = {action: log.find(given + action) for action in actions}
        if not (given := {action: name for action, name in columns.items() if name}):
            raise DataError(
                f"No column is {study.cost!r} and then an action, such as "
                f"{listing(actions, 3)}. Give a prefix, or each cost as ACTION=COST."
            )
    costs: dict[str, float | str] = {}
    for action, cost in zip(label_names(given), given.values(), strict=True):
        if action not in actions:
            raise DataError(f"{action!r} has a cost, but is no action. {suggest(action, actions)}")
        try:
            costs[action] = amount = float(cost)
        except ValueError:
            costs[action] = known_before(cost, study, log)
            continue
        if not 0 <= amount < math.inf:
            raise DataError(f"The cost of {action!r} is {cost}. Give an amount of 0 or more.")
    return costs


def known_before(name: str, study: Study, log: Table) -> str:
    if (column := log.require(name)) in study.outcomes:
        raise DataError(
            f"A policy cannot read {column!r}, which is not known until the action is taken. "
            "Name a column that is known before."
        )
    return column
