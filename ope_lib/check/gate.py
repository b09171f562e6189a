"""The gate: from a log and a study to rows that can be used, or to the reasons why not."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Ints
from ope_lib.check.mismatch import check_actions, check_spellings
from ope_lib.check.prepare import (
    count_units,
    make_plan,
    metrics_in,
    read_action_features,
    read_rewards,
)
from ope_lib.check.roles import assign_roles, required_columns
from ope_lib.check.rule import Judge, NumpyJudge, Rule
from ope_lib.check.rules import rules_for
from ope_lib.check.survey import Survey, add, survey_job
from ope_lib.data.labels import in_order, label_names
from ope_lib.data.table import Table
from ope_lib.errors import GateError, listing
from ope_lib.inference.buckets import Buckets
from ope_lib.parallel import run
from ope_lib.plan import Job, Plan, jobs
from ope_lib.provenance import provenance
from ope_lib.result import Check, Gate, Result, RowCounts
from ope_lib.study import Study
from ope_lib.words.text import counted

ROWS_PRESENT = "rows present"


@dataclass(frozen=True, eq=False)
class Checked:
    """A log that passed the gate."""

    plan: Plan
    jobs: list[Job]
    survey: Survey
    actions: pd.Index  # all that the log or a candidate names
    action_features: Table | None
    buckets: Buckets
    scratch: Path
    result: Result  # so far: the gate, the row counts and the notes

    @property
    def width(self) -> int:
        """The values that a row needs in memory for its eligible actions."""
        return 4 * int(self.survey.eligible_width.high)


def check(
    study: Study, log: Table, scratch: Path, judge: Judge | None = None, repeats: Ints | None = None
) -> Checked:
    """Raises GateError, with every check in its result, if the log cannot be used.

    `repeats` are rows whose id was met before, outside this log.
    """
    judge = judge or NumpyJudge()
    result = Result(
        name=study.name,
        gate=Gate.of([]),
        rows=RowCounts(read=log.rows + sum(log.skipped.values()), left_out=dict(log.skipped)),
        level=study.level,
        notes=list(log.notes),
        provenance=provenance(study),
    )
    study = study.with_defaults(log.defaults)
    rewards = read_rewards(study, scratch)
    study, notes = assign_roles(study, log, rewards)
    result.notes += notes
    result.unit = study.unit
    required = required_columns(study, log, metrics_in(rewards, study))
    record_checks(result, _column_checks(required, log, judge))
    if not judge.has_rows(log.rows):
        record_checks(result, [_empty(study, log)])

    action_features = read_action_features(study, scratch)
    plan = make_plan(study, log, rewards, action_features, scratch)
    if repeats is not None:
        plan = replace(plan, repeats=np.union1d(plan.repeats, repeats))
    work = jobs(log)
    survey = reduce(add, run("Checking", partial(survey_job, plan, judge), work, study))
    _count_rows(result.rows, log, survey, study)
    rule_checks = [_rule_check(rule, survey, log, study) for rule in rules_for(plan)]
    record_checks(result, [_rows_check(survey, study, log, judge), *rule_checks])

    listed = survey.logged | survey.eligible | set(label_names(study.actions))
    record_checks(
        result, [*_action_checks(plan, survey, listed), *_reward_checks(survey, rewards, study)]
    )
    dropped = np.concatenate([plan.dropped, *survey.dropped])
    plan = replace(plan, dropped=dropped, open_actions=in_order(listed))
    if study.suite is not None:
        record_checks(result, judge.suite_checks(plan, log, survey.used))
    actions = in_order(listed.union(*survey.played.values()))
    few = not survey.many_units
    buckets = Buckets.for_units(np.fromiter(survey.unit_keys, np.uint64) if few else None)
    if few or study.unit is None:
        result.rows.units = buckets.count if few else survey.used
    else:
        result.rows.units = count_units(plan, work, scratch)
    result.action_count = len(actions)
    result.notes += _notes(plan, survey, rewards)
    return Checked(plan, work, survey, actions, action_features, buckets, scratch, result)


def record_checks(result: Result, checks: list[Check]) -> None:
    """Raises GateError if any has failed."""
    result.gate = Gate.of([*result.gate.checks, *checks])
    if not result.gate.passed:
        result.rows.used = 0
        raise GateError(result)


def _column_checks(required: dict[str, str], log: Table, judge: Judge) -> list[Check]:
    failed = [
        Check(
            name="columns present",
            status="fail",
            message=f"There is no column {column!r} in {log.name}.",
            remedy=required[column],
            column=column,
        )
        for column in judge.missing(list(required), log.columns)
    ]
    found = f"The log has {listing(required, 8)}."
    return failed or [Check(name="columns present", status="pass", message=found)]


def _no_rows(message: str, remedy: str) -> Check:
    return Check(name=ROWS_PRESENT, status="fail", message=message, remedy=remedy, rows=0)


def _empty(study: Study, log: Table) -> Check:
    if not (study.start or study.end):
        return _no_rows(f"{log.name} has no rows.", "Check the export.")
    window = f"from {study.start or 'the start'} to {study.end or 'the end'}"
    return _no_rows(f"The window {window} is empty.", "Check that its rows have arrived.")


def _rows_check(survey: Survey, study: Study, log: Table, judge: Judge) -> Check:
    if not judge.has_rows(survey.seen):
        return _empty(study, log)
    if study.drop_invalid and not survey.used:
        return _no_rows("No row is left once the bad ones are dropped.", "Mend the log.")
    return Check(name=ROWS_PRESENT, status="pass", message=f"There are {survey.seen:,} rows.")


def _rule_check(rule: Rule, survey: Survey, log: Table, study: Study) -> Check:
    broken = survey.broken.get(rule.name, 0)
    if not broken:
        message = f"{rule.demand}: true of every row."
        return Check(name=rule.name, status="pass", message=message, column=rule.column)
    first = survey.examples[rule.name]
    example = f"{log.locate(first.row)}: {first.value}"
    unread = rule.origin and rule.origin.first_unread()
    return Check(
        name=rule.name,
        status="warn" if study.drop_invalid else "fail",
        message=f"{rule.demand}, but {broken:,} of {survey.seen:,} rows "
        f"{'breaks' if broken == 1 else 'break'} this (first: {example})."
        + (" They were dropped." if study.drop_invalid else ""),
        remedy=f"{unread} {rule.remedy}" if unread else rule.remedy,
        column=rule.column,
        rows=broken,
        example=example,
    )


def _count_rows(rows: RowCounts, log: Table, survey: Survey, study: Study) -> None:
    rows.used = survey.used
    if survey.seen < log.rows:
        rows.left_out["outside the window"] = log.rows - survey.seen
    if study.drop_invalid:
        rows.left_out |= {f"failed: {name}": n for name, n in survey.dropped_by.items() if n}


def _action_checks(plan: Plan, survey: Survey, listed: set[str]) -> list[Check]:
    checks = [
        check_actions(name, named, listed, plan.policies[name].lists_every_action)
        for name, named in survey.named.items()
    ]
    checks += check_spellings(listed, plan.study.action)
    if plan.study.actions and (extra := survey.logged - set(label_names(plan.study.actions))):
        checks.append(
            Check(
                name="actions declared",
                status="fail",
                message=f"The log has {listing(in_order(extra), 5)}, "
                "which the study's actions lack.",
                remedy="List every action, spelled as in the log.",
                column=plan.study.action,
            )
        )
    return checks


def _reward_checks(survey: Survey, rewards: Table | None, study: Study) -> list[Check]:
    if rewards is None or survey.rewarded or study.start or study.end:
        return []
    return [
        Check(
            name="rewards match the log",
            status="fail",
            message=f"None of the {rewards.rows:,} rows of {rewards.name} has an id of the log.",
            remedy="Check that both files spell their ids alike and cover the same period.",
            column=study.id,
        )
    ]


def _notes(plan: Plan, survey: Survey, rewards: Table | None) -> list[str]:
    study = plan.study
    notes = [
        f"The probabilities of {name!r} were rounded in {counted(count, 'row')}, "
        "and were rescaled to sum to 1."
        for name, count in survey.rescaled.items()
        if count
    ]
    notes += [
        f"{counted(count, 'row')} had no {metric!r}, which counts as {study.missing_reward:g}."
        for metric, count in survey.filled.items()
        if count
    ]
    notes += [
        f"Candidate {name!r} is matched to the log on {listing(source.keys)}."
        for name, source in plan.policies.items()
        if source.keys and list(source.keys) != [study.id]
    ]
    notes += [
        f"Candidate {name!r} has no column for {listing(in_order(lacking), 5)}, "
        "so it never picks that."
        for name, named in survey.named.items()
        if plan.policies[name].lists_every_action and (lacking := survey.logged - named)
    ]
    if rewards and (orphans := rewards.rows - survey.rewarded):
        notes.append(f"{counted(orphans, 'row')} of {rewards.name} had no decision that was used.")
    if dropped := survey.seen - survey.used:
        notes.append(
            f"Dropped as bad: {dropped:,} of {survey.seen:,} rows. The result holds "
            "for the whole log only if they were like the rest."
        )
    return notes
