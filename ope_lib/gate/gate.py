"""The gate's checks, in order. Each group stops the run if it fails, with all found so far."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Ints
from ope_lib.errors import listing
from ope_lib.gate.metric_checks import metric_checks
from ope_lib.gate.mismatch import action_checks
from ope_lib.gate.profile import LogProfile, profile_log
from ope_lib.gate.reward_events import YOUNG, sum_events
from ope_lib.gate.reward_file import unmatched_rewards
from ope_lib.gate.rule import Rule, Validator, must, suite_of
from ope_lib.gate.time_range import time_range
from ope_lib.gate.unit_search import find_unit
from ope_lib.gate.units import count_units, first_units, unit_notes
from ope_lib.inference.buckets import Buckets
from ope_lib.log.decisions import Schema
from ope_lib.log.labels import in_order, label_names
from ope_lib.log.merge import Span
from ope_lib.log.table import Table
from ope_lib.log.trials import as_pieces
from ope_lib.policies.inputs import Inputs
from ope_lib.provenance import provenance
from ope_lib.result import GateError, Result
from ope_lib.result_fields import Check, Gate, RowCounts
from ope_lib.study import Study
from ope_lib.words.text import counted

ROWS_PRESENT = "rows present"


@dataclass(frozen=True, eq=False)
class Checked:
    """What is known of a log that passed the gate."""

    schema: Schema
    inputs: Inputs
    profile: LogProfile
    actions: pd.Index  # all that the log or a candidate names
    buckets: Buckets

    @property
    def study(self) -> Study:
        return self.schema.study


class Inspection:
    """One log's way through the gate. A failure raises GateError, with the result so far."""

    def __init__(self, study: Study, log: Table, validator: Validator, scratch: Path) -> None:
        self.log, self.validator, self.scratch = log, validator, scratch
        self._columns: list[str] = []
        self._asked_unit = study.unit
        self.result = Result(
            name=study.name,
            gate=Gate(passed=True, checks=[]),
            rows=RowCounts(read=log.rows + sum(log.skipped.values()), left_out=dict(log.skipped)),
            level=study.level,
            notes=list(log.notes),
            provenance=provenance(study),
        )

    def check_columns(self, study: Study, remedies: dict[str, str]) -> None:
        log, self._columns, self.result.unit = self.log, list(remedies), study.unit
        self.result.gate.suite = suite_of(study.name, self._columns, [])
        failed = [
            Check(
                name="columns present",
                status="fail",
                message=f"There is no column {column!r} in {log.name}.",
                remedy=remedies[column],
                column=column,
            )
            for column in self.validator.missing(self._columns, log.columns)
        ]
        message = f"The log has {listing(remedies, 8)}."
        passed = Check(name="columns present", status="pass", message=message)
        record_checks(self.result, failed or [passed])
        if not log.rows:
            record_checks(self.result, [_rows_check(LogProfile(), study, log)])

    def check_events(self, schema: Schema, events: Table) -> Schema:
        summed = sum_events(schema, self.log, events, self.scratch)
        self.result.rows.left_out |= {YOUNG: summed.young} if summed.young else {}
        record_checks(self.result, summed.checks)
        self.result.notes.append(summed.note)
        return summed.schema

    def check_rows(
        self, schema: Schema, inputs: Inputs, rules: list[Rule], rewards: Table | None
    ) -> Checked:
        study, log, result = schema.study, self.log, self.result
        result.gate.suite = suite_of(study.name, self._columns, rules)
        check = partial(profile_log, "Checking", schema, inputs)
        profile = check(rules, self.validator, log.placed_parts)
        if schema.groups and profile.dropped:
            rule, spoiled = _whole_episodes(schema, log, np.concatenate(profile.dropped))
            whole = check(rules := [*rules, rule], self.validator, log.placed_parts)
            profile = replace(whole, lost=profile.lost, spoiled=spoiled)
        _count_rows(result.rows, log, profile, study)
        result.time = time_range(profile, study)
        rule_checks = [_rule_check(rule, profile, log, study) for rule in rules]
        record_checks(result, [_rows_check(profile, study, log), *rule_checks])

        listed = profile.logged | profile.eligible | set(label_names(study.actions))
        checks = list(action_checks(study, inputs.policies, profile, listed))
        checks += metric_checks(study, profile, listed)
        filled = study.horizon or study.missing_reward is not None
        if rewards and filled and profile.rewarded < rewards.rows:
            checks += unmatched_rewards(log, rewards, study, self.scratch)
        record_checks(result, checks)
        schema = replace(
            schema,
            dropped=np.concatenate([schema.dropped, *profile.dropped]),
            open_actions=in_order(listed),
            eligible_width=int(profile.eligible_width.high),
        )
        if study.suite is not None:
            record_checks(result, self.validator.suite_checks(schema, log, profile.used))
        actions = in_order(listed.union(*profile.support.values()))
        result.action_count = len(actions)
        result.notes += _notes(study, profile, inputs, rewards)
        if study.trials:
            schema, profile = self._in_pieces(schema, profile)
        if (self._asked_unit or "").lower() != "none":
            schema = replace(schema, found_unit=find_unit(schema, inputs, log, profile.used))
        if schema.groups and schema.found_unit:
            schema = replace(schema, first_units=first_units(schema, log, self.scratch))
        result.unit = schema.unit_name
        result.notes += unit_notes(schema, self._asked_unit)
        units, buckets = count_units(schema, log.placed_parts, profile.used, self.scratch)
        result.rows.units = units if result.unit else result.rows.used
        return Checked(schema, inputs, profile, actions, buckets)

    def _in_pieces(self, schema: Schema, profile: LogProfile) -> tuple[Schema, LogProfile]:
        """From here on, the log is the rows that its counts stand for."""
        if not profile.trials:
            record_checks(self.result, [_rows_check(LogProfile(), schema.study, self.log)])
        self.result.rows.used = profile.trials
        weighted = profile.trials > profile.pieces or schema.study.row_weight is not None
        rates = dict.fromkeys(profile.rewards, Span(0, 1))
        pieces = partial(as_pieces, weighted)
        return replace(schema, pieces=pieces), replace(profile, used=profile.pieces, rewards=rates)


def record_checks(result: Result, checks: list[Check]) -> None:
    """Raises GateError if any has failed."""
    result.gate.checks += checks
    if result.gate.failures:
        result.gate.passed, result.rows.used = False, 0
        raise GateError(result)


def _whole_episodes(schema: Schema, log: Table, bad: Ints) -> tuple[Rule, int]:
    """A rule that drops every episode with a `bad` row, and how many those are."""
    batches, column = schema.decisions(log.placed_parts), schema.study.group
    keys = np.unique(np.concatenate([rows.group_keys[rows.among(bad)] for rows in batches]))
    demand = (
        f"Column {column!r} must name none of the {counted(len(keys), 'episode')} with a bad row"
    )
    remedy = "Mend the bad rows: the weights of a step need every step before it."
    rule = must("episodes whole", demand, remedy, lambda r: ~np.isin(r.group_keys, keys), column)
    return rule, len(keys)


def _rows_check(profile: LogProfile, study: Study, log: Table) -> Check:
    empty = [metric for metric, gaps in profile.gaps.items() if gaps == profile.used]
    if (profile.used and not empty) or (profile.seen and not study.drop_invalid):
        return Check(name=ROWS_PRESENT, status="pass", message=f"There are {profile.seen:,} rows.")
    if profile.seen:
        of = f" of {listing(empty)}" if empty else ""
        message, remedy = f"No row is left{of} once the bad ones are dropped.", "Mend the log."
    elif study.start or study.end:
        window = f"from {study.start or 'the start'} to {study.end or 'the end'}"
        message, remedy = f"The window {window} is empty.", "Check that its rows have arrived."
    else:
        message, remedy = f"{log.name} has no rows.", "Check the export."
    return Check(name=ROWS_PRESENT, status="fail", message=message, remedy=remedy, rows=0)


def _rule_check(rule: Rule, profile: LogProfile, log: Table, study: Study) -> Check:
    # A row is located by numpy. Should the two validators ever disagree, the stricter one holds.
    found = profile.examples.get(rule.name, [])
    if not (broken := profile.broken.get(rule.name, 0) or len(found)):
        message = f"{rule.demand}: true of every row."
        return Check(name=rule.name, status="pass", message=message, column=rule.column)
    if not found:
        message = f"{rule.demand}, but Great Expectations finds {counted(broken, 'bad row')}."
        return Check(name=rule.name, status="fail", message=message, column=rule.column)
    example, *more = (f"{log.locate(each.row)}: {each.value}" for each in found)
    alone = " from this metric" if rule.metric in profile.gaps else ""
    unread = rule.origin and rule.origin.first_unread()
    return Check(
        name=rule.name,
        status="warn" if study.drop_invalid else "fail",
        message=f"{rule.demand}, but {broken:,} of {profile.seen:,} rows "
        f"{'breaks' if broken == 1 else 'break'} this (first: {example})."
        + (f" They were dropped{alone}." if study.drop_invalid else ""),
        remedy=f"{unread} {found[0].remedy}" if unread else found[0].remedy,
        column=rule.column,
        rows=broken,
        example=example,
        more_examples=more,
    )


def _count_rows(rows: RowCounts, log: Table, profile: LogProfile, study: Study) -> None:
    rows.used = profile.used
    if outside := log.rows - profile.seen - rows.left_out.get(YOUNG, 0):
        rows.left_out["outside the window"] = outside
    if study.drop_invalid:
        rows.left_out |= {f"failed: {name}": n for name, n in profile.dropped_by.items() if n}


def _notes(study: Study, profile: LogProfile, inputs: Inputs, rewards: Table | None) -> list[str]:
    policies = inputs.policies
    notes = [
        f"The probabilities of {name!r} were rounded in {counted(count, 'row')}, "
        "and were rescaled to sum to 1."
        for name, count in profile.rescaled.items()
        if count
    ]
    notes += [
        f"{counted(count, 'row')} had no {metric!r}, which counts as {study.missing_reward:g}."
        for metric, count in profile.filled.items()
        if count
    ]
    notes += [
        f"Candidate {name!r} is matched to the log on {listing(source.keys)}."
        for name, source in policies.items()
        if source.keys and list(source.keys) != [study.id]
    ]
    notes += [
        f"Candidate {name!r} has no column for {listing(in_order(lacking), 5)}, "
        "so it never picks that."
        for name, named in profile.named.items()
        if policies[name].lists_every_action and (lacking := profile.logged - named)
    ]
    notes += [
        f"{counted(count, 'row')} had no usable {metric!r}, and count for the other metrics only."
        for metric, count in profile.gaps.items()
    ]
    if rewards and not study.horizon and (orphans := rewards.rows - profile.rewarded):
        notes.append(f"{counted(orphans, 'row')} of {rewards.name} had no decision that was used.")
    if dropped := profile.seen - profile.used:
        notes.append(
            f"Dropped as bad: {dropped:,} of {profile.seen:,} rows. The result holds "
            "for the whole log only if they were like the rest."
        )
    return notes
