"""The rules that a log must keep, declared once for every judge."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.check.candidate_rules import candidate_rules, prediction_rules
from ope_lib.check.rule import LARGEST, Rule, must, shown
from ope_lib.data.labels import Labels, label_names, to_keys
from ope_lib.data.table import Cells
from ope_lib.decisions import Decisions
from ope_lib.errors import listing
from ope_lib.plan import Plan

LEAST_PROPENSITY = 1e-15


def rules_for(plan: Plan) -> list[Rule]:
    rules = [*_log_rules(plan), *_id_rules(plan)]
    for metric in plan.study.metrics:
        rules.append(_reward_rule(plan, metric))
    if plan.study.continuous:
        return [*rules, *_amount_rules(plan)]
    rules += [*_slate_rules(plan), *_logger_rules(plan)]
    for name, source in plan.policies.items():
        rules += candidate_rules(plan, f"candidate {name!r}", source)
    for metric, source in plan.predictions.items():
        rules += prediction_rules(metric, source)
    return rules


def _log_rules(plan: Plan) -> Iterator[Rule]:
    study = plan.study
    yield must(
        "actions present",
        f"Column {study.action!r} must name an action",
        "Give 'no action' a label of its own, such as 'none'.",
        lambda rows: rows.action.codes >= 0,
        study.action,
    )
    if plan.stated_propensity is None and not study.continuous:
        yield Rule(
            "propensities in (0, 1]",
            f"Column {study.propensity!r} must lie in (0, 1]",
            "Log the probability with which the action was drawn, unrounded. If these are "
            "percentages, divide by 100.",
            lambda rows: rows.propensity,
            LEAST_PROPENSITY,
            1 + 1e-6,  # single precision can round a sum of shares to just over 1
            study.propensity,
        )
    if study.row_weight:
        yield Rule(
            "row weights positive",
            f"Column {study.row_weight!r} must be a number above 0",
            "Give each row the inverse of its chance of being kept in the log.",
            lambda rows: rows.batch.numbers(str(study.row_weight)),
            sys.float_info.min,
            LARGEST,
            study.row_weight,
        )
    if study.time:
        yield must(
            "times readable",
            f"Column {study.time!r} must hold a time",
            "Spell times alike, such as 2026-03-01 14:30, or pass --time-format.",
            lambda rows: np.isfinite(rows.time),
            study.time,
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


def _id_rules(plan: Plan) -> Iterator[Rule]:
    if (column := plan.study.id) is None:
        return
    yield must(
        "ids present",
        f"Column {column!r} must hold an id",
        "Give every decision an id.",
        lambda rows: to_keys(rows.column(column)) != 0,
        column,
    )
    yield must(
        "ids unique",
        f"Column {column!r} must hold a new id",
        "Remove events that were logged twice; --drop-invalid keeps the first of each. If the "
        "column names a user, pass it as --unit instead.",
        lambda rows: ~rows.among(plan.repeats),
        column,
    )
    if plan.reward_file:
        yield must(
            "one reward per decision",
            "A decision must have at most one row in the reward file",
            "Sum, or otherwise combine, the rewards of each id first.",
            lambda rows: np.bincount(rows.reward_matches[0], minlength=len(rows)) <= 1,
            column,
        )


def _reward_rule(plan: Plan, metric: str) -> Rule:
    declared, joined = plan.study.reward_range, metric in plan.joined_metrics
    low, high = declared or (-LARGEST, LARGEST)
    demand = f"lie from {low:g} to {high:g}" if declared else "be a finite number"
    remedy = (
        "Correct the value. If an empty reward means that nothing happened, pass "
        "--missing-reward 0; if a number such as 1,234 is ambiguous, pass --decimal."
    )

    def show_joined(rows: Decisions, place: int) -> str:
        absent = rows.given_rewards[metric][1][place]
        value = "no reward" if absent else f"a reward read as {rows.rewards[metric][place]:g}"
        return f"{value} for the id {shown(rows.cell(plan.study.id, place))}"

    return Rule(
        f"reward {metric!r} {'in range' if declared else 'finite'}",
        f"Column {metric!r} must {demand}",
        remedy,
        lambda rows: rows.rewards[metric],
        low,
        high,
        metric,
        show_joined if joined else None,
        Cells(plan.reward_table, [metric]) if joined and plan.reward_table else None,
    )


def _amount_rules(plan: Plan) -> Iterator[Rule]:
    study = plan.study
    yield Rule(
        "amounts finite",
        f"Column {study.action!r} must be a finite number",
        "Log the amount that was chosen, or leave out --continuous.",
        lambda rows: rows.amount,
        -LARGEST,
        LARGEST,
        study.action,
    )
    if plan.stated_propensity is None:
        yield Rule(
            "densities positive",
            f"Column {study.propensity!r} must be a density above 0",
            "Log the density of the distribution that the amount was drawn from; it may exceed 1.",
            lambda rows: rows.propensity,
            LEAST_PROPENSITY,
            LARGEST,
            study.propensity,
        )
    owners = {f"candidate {name!r}": source for name, source in plan.policies.items()}
    owners |= {f"predictions of {name!r}": source for name, source in plan.predictions.items()}
    for owner, source in owners.items():
        yield Rule(
            f"{owner} finite",
            f"The {owner} must give a finite number",
            "Give one number for every row.",
            source.amounts,
            -LARGEST,
            LARGEST,
            show=lambda rows, place: "no finite number",
        )


def _slate_rules(plan: Plan) -> Iterator[Rule]:
    if (slate := plan.study.slate) is None:
        return
    position = str(plan.study.position)
    yield must(
        "slates named",
        f"Column {slate!r} must name a slate",
        "Give the rows of each slate its id.",
        lambda rows: to_keys(rows.column(slate)) != 0,
        slate,
    )
    yield must(
        "one row per slot",
        f"Column {position!r} must number a slot that its slate has not yet filled",
        "Number the slots of each slate in the order they were filled, one row for each.",
        lambda rows: np.isfinite(rows.batch.numbers(position)) & ~rows.among(plan.repeated_slots),
        position,
    )


def _logger_rules(plan: Plan) -> Iterator[Rule]:
    if not (plan.study.logger or plan.loggers):
        return
    study, names = plan.study, pd.Index(label_names(plan.loggers), dtype="str")

    def place_of(rows: Decisions) -> Ints:
        if study.logger is None:
            return np.zeros(len(rows), np.int64)
        return rows.logger.codes_in(names) if plan.loggers else rows.logger.codes

    def own_chance(rows: Decisions) -> Floats:
        chances = [
            rows.propensity if source.explores else rows.ask(source).of(rows.action)
            for source in plan.loggers.values()
        ]
        return np.array(chances)[place_of(rows), np.arange(len(rows))]

    if study.logger:
        yield must(
            "loggers known",
            f"Column {study.logger!r} must name {listing(names) or 'a logger'}",
            "Give every logger in the log with --loggers NAME=SPEC, or none of them.",
            lambda rows: place_of(rows) >= 0,
            study.logger,
        )
    for name, source in plan.loggers.items():
        yield from candidate_rules(plan, f"logger {name!r}", source)
    if plan.loggers and plan.stated_propensity is None:
        yield must(
            "loggers agree with the propensities",
            f"Column {study.propensity!r} must be the probability that the row's logger gives",
            "Check that each logger is the policy that was live.",
            lambda rows: np.isclose(own_chance(rows), rows.propensity, rtol=0.03, atol=1e-4),
            study.propensity,
            lambda rows, i: f"{rows.propensity[i]:.6g} against {own_chance(rows)[i]:.6g}",
        )
