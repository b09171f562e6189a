"""The rules that every kind of log must keep. A setting adds its own."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.errors import listing
from ope_lib.gate.candidate_rules import candidate_rules, prediction_rules
from ope_lib.gate.rule import Rule, must, present, shown
from ope_lib.limits import LARGEST
from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.labels import Labels, label_names
from ope_lib.log.table import Cells, Table
from ope_lib.policies.inputs import Inputs
from ope_lib.policies.source import Source
from ope_lib.study import Study
from ope_lib.study.expressions import Expression

LEAST_PROPENSITY = 1e-15


def log_rules(
    schema: Schema, inputs: Inputs, rewards: Table | None, repeated_ids: Ints
) -> Iterator[Rule]:
    study = schema.study
    if study.row_weight:
        yield Rule(
            "row weights positive",
            f"Column {study.row_weight!r} must be a number above 0",
            f"Give each row the inverse of its chance of being kept in the log, up to {LARGEST:g}.",
            lambda rows: rows.batch.numbers(str(study.row_weight)),
            study.row_weight,
            (sys.float_info.min, LARGEST),
        )
    if study.time:
        yield Rule(
            "times readable",
            f"Column {study.time!r} must hold a time",
            "Spell times alike, such as 2026-03-01 14:30, or pass --time-format.",
            lambda rows: (rows.time * 1e3).astype("datetime64[ms]"),
            study.time,
        )
    if study.id:
        yield from _id_rules(schema, study.id, repeated_ids)
    for metric, expression in study.row_expressions.items():
        if expression.kind == "column" and expression.value not in schema.by_action:
            yield _reward_rule(schema, metric, str(expression.value), rewards)
        else:
            yield _expression_rule(schema, metric, expression)
    if study.trials:
        yield from _count_rules(study, study.trials)
    if study.logger or inputs.loggers:
        yield from _logger_rules(schema, inputs.loggers)


def discrete_rules(schema: Schema, inputs: Inputs) -> Iterator[Rule]:
    """For the settings whose actions are labels."""
    study = schema.study
    yield present(
        "actions present",
        study.action,
        "name an action",
        "Give 'no action' a label of its own, such as 'none'.",
        lambda rows: rows.action.codes < 0,
    )
    if isinstance(schema.stated_propensity, dict):
        yield must(
            "shares stated",
            f"Column {study.action!r} must name one of {listing(schema.stated_propensity)}",
            "Give every action its share in --propensity, spelled as in the log.",
            lambda rows: (rows.propensity > 0) | (rows.action.codes < 0),
            study.action,
        )
    if schema.stated_propensity is None:
        leaves = " leave the action taken a probability in" if study.propensity_of else " lie in"
        yield Rule(
            "propensities in (0, 1]",
            f"Column {study.propensity!r} must{leaves} (0, 1]",
            _propensity_remedy,
            lambda rows: rows.propensity,
            study.propensity,
            (LEAST_PROPENSITY, 1 + 1e-6),  # single precision can round a sum to just over 1
            derived=study.propensity_of is not None,
        )
    if study.eligible:
        yield must(
            "logged actions eligible",
            f"Column {study.eligible!r} must list the logged action",
            "List every action that was open to the row, as in A|B|C.",
            lambda rows: rows.allows(Labels(rows.action.codes[:, None], rows.action.names))[:, 0],
            study.eligible,
            lambda rows, i: (
                f"{shown(rows.cell(study.eligible, i))} lacks {shown(rows.cell(study.action, i))}"
            ),
        )
    for name, source in inputs.policies.items():
        yield from candidate_rules(study, f"candidate {name!r}", source)
    for metric, source in inputs.predictions.items():
        yield from prediction_rules(metric, source)


def _propensity_remedy(rows: Decisions) -> str:
    values = rows.propensity[np.isfinite(rows.propensity)]
    hint = "If a cell is empty or holds text, mend it or pass --drop-invalid."
    if len(values) and (values > 1 + 1e-6).mean() > 0.5 and values.min() > 0:
        # The mean of 1 / p is the number of actions, whatever the logger.
        actions = max(len(rows.action.names), 2)
        as_inverse, as_percent = np.abs(
            np.log([values.mean(), (100 / values).mean()] / np.array(actions))
        )
        hints = {
            "These look like inverse propensities, or weights: give 1 over each.": (
                values.min() >= 1 and (as_inverse < as_percent + 0.1 or values.max() > 100)
            ),
            "If these are percentages, divide by 100.": (
                values.max() <= 100 and (as_percent < as_inverse + 0.1 or values.min() < 1)
            ),
        }
        hint = " ".join(text for text, fits in hints.items() if fits) or "These are no shares."
    elif (values < 0).any():
        logs = values.max() <= 0
        hint = "These look like logarithms: give exp of each." if logs else "None can be negative."
    elif (values == 0).any():
        hint = "An action that was taken cannot have had the probability 0: it was rounded."
    elif (values < LEAST_PROPENSITY).any():
        hint = f"The least that can be used is {LEAST_PROPENSITY:g}."
    elif (values > 1 + 1e-6).any():
        hint = "A score or a density will not do; for amounts, pass --continuous."
    return f"Log the probability with which the action was drawn, unrounded. {hint}"


def _id_rules(schema: Schema, column: str, repeated: Ints) -> Iterator[Rule]:
    remedy = "Give every decision an id."
    yield present("ids present", column, "hold an id", remedy, lambda rows: rows.row_keys == 0)
    new = must(
        "ids unique",
        f"Column {column!r} must hold a new id",
        "Remove events that were logged twice; --drop-invalid keeps the first of each. If the "
        "column names a user, pass it as --unit instead.",
        lambda rows: ~rows.among(repeated),
        column,
    )
    yield replace(new, unique=True)
    if schema.reward_file and not schema.study.horizon:
        yield must(
            "one reward per decision",
            "A decision must have at most one row in the reward file",
            "Combine the rewards of each id first. If they are events in time, pass --horizon.",
            lambda rows: np.bincount(rows.reward_matches[0], minlength=len(rows)) <= 1,
            column,
        )


def _expression_rule(schema: Schema, metric: str, expression: Expression) -> Rule:
    columns, (low, high) = expression.numeric_columns, schema.reward_range

    def show(rows: Decisions, place: int) -> str:
        read = {name: rows.given_rewards[name][0][place] for name in columns}
        gaps = [name for name, value in read.items() if not np.isfinite(value)]
        return f"no number in the column {gaps[0]}" if gaps else f"{rows.rewards[metric][place]:g}"

    demand = f"lie from {low:g} to {high:g}" if schema.study.reward_range else "be a finite number"
    return Rule(
        f"metric {metric!r} finite",
        f"In each row, {expression} must {demand}",
        "Mend the cell, or fill it as in coalesce(cost, 0). Divide totals: sum(a) / sum(b).",
        lambda rows: rows.rewards[metric],
        bounds=(low, high),
        derived=True,
        show=show,
        metric=metric,
    )


def _count_rules(study: Study, trials: str) -> Iterator[Rule]:
    def counted(values: Floats, most: Floats | float) -> Bools:
        return np.asarray(~((values < 0) | (values > most) | (values % 1 > 0)))

    yield must(
        "trials counted",
        f"Column {trials!r} must be a whole number from 0 to 1e15",
        "Give the number of trials, such as impressions. For sampling weights, use --row-weight.",
        lambda rows: counted(np.nan_to_num(rows.batch.numbers(trials), nan=-1), 1e15),
        trials,
    )
    for metric in study.row_metrics:
        yield must(
            f"events of {metric!r} counted",
            f"Column {metric!r} must be a whole number of events, at most {trials!r}",
            "Give the count, and not the rate. Amounts, such as revenue, need a row a trial.",
            partial(lambda m, rows: counted(rows.rewards[m], rows.batch.numbers(trials)), metric),
            metric,
            partial(lambda m, rows, place: f"{rows.rewards[m][place]:g}", metric),
        )


def _reward_rule(schema: Schema, metric: str, column: str, rewards: Table | None) -> Rule:
    study, joined, (low, high) = schema.study, column in schema.joined_metrics, schema.reward_range
    demand = f"lie from {low:g} to {high:g}" if study.reward_range else "be a finite number"

    def remedy(rows: Decisions) -> str:
        values, absent = rows.rewards[metric], rows.given_rewards[column][1]
        if (np.isnan(values) & absent).any():
            if replace(schema, study=study.but(missing_reward=0)).fills(column):
                return "If an empty reward means that nothing happened, pass --missing-reward 0."
            return "Fill the empty cells with what they stand for, or pass --drop-invalid."
        if np.isnan(values).any():
            return "Correct the value. If a number such as 1,234 is ambiguous, pass --decimal."
        if study.reward_range:
            return "Correct the value, or the range."
        return f"Correct the value. The largest size that can be used is {LARGEST:g}."

    def show_joined(rows: Decisions, place: int) -> str:
        absent = rows.given_rewards[column][1][place]
        value = "no reward" if absent else f"a reward read as {rows.rewards[metric][place]:g}"
        return f"{value} for the id {shown(rows.cell(study.id, place))}"

    return Rule(
        f"reward {metric!r} {'in range' if study.reward_range else 'finite'}",
        f"Column {column!r} must {demand}",
        remedy,
        lambda rows: rows.rewards[metric],
        column,
        (low, high),
        derived=joined,
        show=show_joined if joined else None,
        origin=Cells(rewards, [column]) if joined and rewards else None,
        filled=schema.fills(column),
        metric=metric,
    )


def _logger_rules(schema: Schema, loggers: dict[str, Source]) -> Iterator[Rule]:
    study, names = schema.study, pd.Index(label_names(loggers), dtype="str")

    def place_of(rows: Decisions) -> Ints:
        if study.logger is None:
            return np.zeros(len(rows), np.int64)
        return rows.logger.codes_in(names) if loggers else rows.logger.codes

    def own_probability(rows: Decisions) -> Floats:
        each = [
            rows.propensity if source.explores else rows.ask(source).of(rows.action)
            for source in loggers.values()
        ]
        return np.array(each)[place_of(rows), np.arange(len(rows))]

    if study.logger:
        yield present(
            "loggers known",
            study.logger,
            f"name {listing(names) or 'a logger'}",
            "Give every logger in the log with --loggers NAME=SPEC, or none of them.",
            lambda rows: place_of(rows) < 0,
        )
    for name, source in loggers.items():
        yield from candidate_rules(study, f"logger {name!r}", source)
    if loggers and schema.stated_propensity is None:
        yield must(
            "loggers agree with the propensities",
            f"Column {study.propensity!r} must be the probability that the row's logger gives",
            "Check that each logger is the policy that was live.",
            lambda rows: np.isclose(own_probability(rows), rows.propensity, rtol=0.03, atol=1e-4),
            study.propensity,
            lambda rows, i: f"{rows.propensity[i]:.6g} against {own_probability(rows)[i]:.6g}",
        )
