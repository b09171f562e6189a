"""Find the action and its propensity, and the columns that describe a decision."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.draft import names
from ope_lib.draft.columns import Column
from ope_lib.draft.sample import Sample
from ope_lib.errors import DataError
from ope_lib.gate.roles import unit_column
from ope_lib.log.labels import label_names, to_lists
from ope_lib.log.times import likely_formats, time_format, to_times
from ope_lib.study import Study

_NEAR = 25  # columns on each side of a possible action, with which it is compared
_MOST_ARMS = 10  # of an experiment that logs no propensity
_LEAST_SIGNS, _LEAST_LEAD = 3, 2
_SHARED = ("events that vary with it", "its place")  # signs that a feature may show as well


@dataclass(frozen=True)
class Choice:
    """The column for a role, or None if that is left to the user, and others that may fill it."""

    column: str | None
    others: list[str] = field(default_factory=list)
    why: str = ""

    @classmethod
    def first_of(cls, columns: list[str]) -> Choice:
        return cls(next(iter(columns), None), columns[1:])


def find_roles(sample: Sample, given: str | None) -> dict[str, Choice]:
    """All but the reward. `given` is the action, if the user names it."""
    action = Choice(sample.table.require(given)) if given else _action(sample)
    ids = [c for c in sample.named["id"] if len(c.labels.names) == len(sample.batch)]
    dated = (column for column in sample.examined if likely_formats(column.cells))
    times = [c for c in sample.named["time"] if np.isfinite(_seconds(sample, c)).all()]
    times = times or [c for c in dated if (np.diff(_seconds(sample, c)) >= 0).all()]
    unit = unit_column(sample.table, action.column or "")
    found = {
        "id": [column.name for column in ids if column.kind != "list"],
        "unit": [unit] if unit else [],
        "position": [column.name for column in sample.named["position"]],
        "time": [column.name for column in times],
        "eligible": [column.name for column in sample.named["eligible"]],
    }
    found = {role: sample.implied(role) or columns for role, columns in found.items()}
    optional = {role: Choice.first_of(columns) for role, columns in found.items() if columns}
    return {"action": action, "propensity": _propensity(sample, action), **optional}


def find_candidates(sample: Sample, roles: dict[str, Choice]) -> dict[str, list[str]]:
    """Prefixes and columns that may hold a policy, by the form of its spec."""
    found: dict[str, list[str]] = {"probs": [], "greedy": [], "column": []}
    if action := sample.columns.get(roles["action"].column or ""):
        logged = [c for c in sample.chances if c.name == roles["propensity"].column]
        for prefix, sums_to_one in sample.tables(action).items():
            if not sample.is_logger(prefix, action, logged):
                found["probs" if sums_to_one else "greedy"].append(prefix)
        words = (c for c in sample.examined if c is not action and c.is_choice and not c.is_numeric)
        found["column"] = [c.name for c in words if c.labels.names.isin(action.labels.names).all()]
    return found


def _action(sample: Sample) -> Choice:
    certain = sample.certain("action")
    if certain and (sample.implied("action") or not _is_response(sample.columns[certain[0]])):
        return Choice(certain[0])
    choices = [c for c in sample.examined if c.is_choice and c not in sample.named["position"]]
    signs = {c: _signs(sample, c) for c in dict.fromkeys(sample.named["action"] + choices)}
    points = {c: total for c in signs if (total := sum(signs[c].values())) >= 0}
    ranked = sorted(points, key=lambda column: (-points[column], column.is_numeric))
    if not ranked:
        return Choice(None)
    top = ranked[0]
    # An action's name, number and price all tell the same. The price is the worst label.
    alike = [c for c in ranked if c is top or (c.is_fixed_by(top) and top.is_fixed_by(c))]
    best = min(alike, key=lambda column: column.kind == "real")
    own = {c: points[c] - sum(signs[c][sign] for sign in _SHARED) for c in ranked}
    close = (c for c in ranked if points[top] - points[c] < _LEAST_LEAD or own[c] >= own[top])
    rivals = [c.name for c in close if c not in alike]
    if rivals or points[top] < _LEAST_SIGNS or own[top] < _LEAST_LEAD:
        return Choice(None, [best.name, *rivals])
    strongest = sorted(signs[best], key=lambda sign: -signs[best][sign])[:2]
    return Choice(best.name, why=", and ".join(s for s in strongest if signs[best][s] > 0))


def _is_response(column: Column) -> bool:
    return bool(column.labels.names.str.fullmatch(names.RESPONSES, case=False).any())


def _signs(sample: Sample, column: Column) -> dict[str, int]:
    """Of being the action, each with its weight."""
    fitting, tables = sample.fitting(column), sample.tables(column)
    loggers = [prefix for prefix in tables if sample.is_logger(prefix, column, sample.chances)]
    near = (c for c in sample.examined if abs(c.place - column.place) <= _NEAR)
    varying = [c for c in near if c.varies_with(column) and not c.is_fixed_by(column)]
    moved = [c for c in varying if c.is_event and c not in fitting]
    beside = any(abs(c.place - column.place) == 1 for c in fitting)
    # Any column with equal shares fits probabilities that vary without it, if their mean suits.
    balanced = [c for c in varying for p in fitting if c.is_balanced(column, p.weights)]
    linked = bool(balanced) or any(c.varies_with(column) for c in fitting)
    fixed = any(len(c.labels.names) == 1 for c in fitting)
    split = not fitting and len(column.labels.names) <= _MOST_ARMS and column.is_even
    drawn = split and all(c.place > column.place for c in varying)
    lists = (to_lists(c.cells).flatten().unique().to_pylist() for c in sample.named["eligible"])
    listed = any(set(label_names(eligible)) == set(column.labels.names) for eligible in lists)
    sure, weak = (column.labels.names.str.fullmatch(c, case=False).any() for c in names.CONTROLS)
    named = column in sample.named["action"] and not _is_response(column)
    named &= bool(fitting or sample.named["propensity"]) or not column.is_named(names.THING)
    return {
        "its name": 3 * named - 2 * column.is_named(names.BEFORE),
        "a column of probabilities that fits it": bool(fitting) + 2 * fixed + 3 * linked,
        "columns that its weights balance": min(len(balanced), 3),
        "columns named after its values": 2 * bool(tables) + 3 * bool(loggers),
        "the lists of eligible actions": 3 * listed,
        "a value that names a control": 2 if sure else int(weak),
        "an even split that no earlier column explains": int(drawn),
        "events that vary with it": int(bool((fitting or drawn) and moved)),
        "its place": int(beside or any(c.place == column.place + 1 for c in moved)),
    }


def _propensity(sample: Sample, choice: Choice) -> Choice:
    if certain := sample.certain("propensity"):
        return Choice(certain[0])
    named = [column for column in sample.named["propensity"] if column.is_probability]
    if not (action := sample.columns.get(choice.column or "")):
        fit = {c.name for name in choice.others for c in sample.fitting(sample.columns[name])}
        return Choice.first_of([c.name for c in named]) if named else Choice(None, sorted(fit))
    fitting = sample.fitting(action)
    if len(fitting) == 1 or set(fitting) & set(named):
        return Choice(fitting[0].name, why="how often each action comes up")
    if named and not fitting:
        possible = [column.name for column in named if not action.refutes(column.numbers)]
        refuted = Choice(None, why=f"The actions' counts do not fit the column {named[0].name!r}")
        return Choice.first_of(possible) if possible else refuted
    even = action.is_choice and action.is_even
    return Choice(None, [c.name for c in fitting], "The actions have equal shares" if even else "")


def _seconds(sample: Sample, column: Column) -> Floats:
    try:
        spelling = time_format(sample.table, column.name, Study())
    except DataError:
        return np.full(2, np.nan)
    return to_times(column.cells, spelling, "UTC")
