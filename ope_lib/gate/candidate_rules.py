"""The rules that candidates and given predictions must keep."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ope_lib.arrays import Bools, Floats
from ope_lib.gate.rule import Rule, must, shown
from ope_lib.limits import LARGEST
from ope_lib.log.decisions import Decisions
from ope_lib.policies.scores import FromScores
from ope_lib.policies.source import ActionValues, Source
from ope_lib.study import Study

SUM_TOLERANCE = 0.02 + 1e-9


def candidate_rules(study: Study, owner: str, source: Source) -> Iterator[Rule]:
    if source.always_valid:
        return
    column = source.columns[0] if len(source.columns) == 1 else None
    yield from _match_rules(owner, source)

    def measure(of: Callable[[ActionValues], Floats], fine: float) -> Callable[[Decisions], Floats]:
        return lambda rows: _where_matched(rows.ask(source), of(rows.ask(source)), fine)

    def worst(rows: Decisions, place: int) -> str:
        return _entry(rows.ask(source), place, -rows.ask(source).values)

    yield Rule(
        f"{owner} probabilities valid",
        f"Each probability of {owner} must be a number from 0 to 1",
        "Give every open action a finite score."
        if isinstance(source, FromScores)
        else "Fill empty cells. For scores, use greedy:, epsilon-greedy: or softmax:.",
        measure(_least, 0),
        column,
        (0, 1 + SUM_TOLERANCE),
        derived=True,
        show=worst,
        origin=source.table,
    )
    if not source.logged_only:
        yield Rule(
            f"{owner} probabilities sum to 1",
            f"The probabilities of {owner} must sum to 1, within 0.02",
            "Include every action, with enough decimals. For scores, use greedy:, "
            "epsilon-greedy: or softmax:.",
            measure(lambda answer: np.where(np.isnan(answer.sums), 1, answer.sums), 1),
            column,
            (1 - SUM_TOLERANCE, 1 + SUM_TOLERANCE),
            derived=True,
            show=lambda rows, place: f"a sum of {rows.ask(source).sums[place]:.6g}",
        )
    if study.eligible:

        def closed(rows: Decisions) -> Bools:
            return (rows.ask(source).values > 0) & ~rows.allows(rows.ask(source).actions)

        yield must(
            f"{owner} keeps to eligible actions",
            f"The {owner} must pick only eligible actions",
            "Set its other probabilities to 0, or give it as scores, which are limited to the "
            "eligible actions.",
            lambda rows: rows.ask(source).total(closed(rows)) == 0,
            study.eligible,
            lambda rows, place: _entry(rows.ask(source), place, closed(rows)),
        )


def prediction_rules(metric: str, source: Source) -> Iterator[Rule]:
    owner = f"predictions of {metric!r}"
    yield from _match_rules(owner, source)

    def worst(rows: Decisions, place: int) -> str:
        return _entry(rows.ask(source), place, np.abs(rows.ask(source).values))

    yield Rule(
        f"{owner} finite",
        f"The {owner} must be finite numbers",
        "Predict a reward for every action in every row.",
        lambda rows: _where_matched(rows.ask(source), rows.ask(source).sums, 0),
        bounds=(-LARGEST, LARGEST),
        derived=True,
        show=worst,
        origin=source.table,
    )


def _match_rules(owner: str, source: Source) -> Iterator[Rule]:
    if not source.keys:
        return

    def show(rows: Decisions, place: int) -> str:
        matches = rows.ask(source).matches
        found = "nothing" if matches is None or matches[place] == 0 else "repeated entries"
        key = ", ".join(f"{name} {shown(rows.cell(name, place))}" for name in source.keys)
        return f"{found} for {key}"

    yield must(
        f"{owner} covers the log",
        f"The table of {owner} must have one entry for the row",
        "Export it for the same rows as the log, once each.",
        lambda rows: np.asarray(rows.ask(source).matches == 1),
        source.keys[0],
        show,
    )


def _least(action_values: ActionValues) -> Floats:
    """A row's lowest value, or its only one. Usually it is enough to know that none is negative."""
    if action_values.nonnegative and action_values.values.size > len(action_values.sums):
        return np.zeros(len(action_values.sums))
    least = -action_values.largest(-action_values.values)
    return np.where(action_values.lists.sizes, least, 0) if action_values.lists else least


def _where_matched(action_values: ActionValues, measures: Floats, fine: float) -> Floats:
    """A row without its entry breaks that rule alone."""
    matches = action_values.matches
    return measures if matches is None else np.where(matches == 1, measures, fine)


def _entry(action_values: ActionValues, place: int, faults: Floats | Bools) -> str:
    """The row's worst. `faults` are laid out as the values are."""
    codes, values = action_values.padded(action_values.actions.codes, np.array([place]), -1)
    slot = faults[action_values.rows.ravel() == place].argmax()
    if (code := codes[0, slot]) < 0:
        return "no action"
    value = values[0, slot]
    number = "no number" if np.isnan(value) else f"{value:.6g}"
    return f"{number} for {action_values.actions.names[code]!r}"
