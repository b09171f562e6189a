"""One pass over the log: hold every row to the rules, and learn what later steps must know."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.errors import DataError
from ope_lib.gate.rule import MOST_EXAMPLES, Column, Rule, Validator
from ope_lib.limits import MAX_ACTIONS, MAX_GROUPS
from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.found_unit import DAY
from ope_lib.log.labels import Labels, in_order, label_names
from ope_lib.log.merge import Span, merge
from ope_lib.log.table import Job, jobs, require_one_currency
from ope_lib.log.trials import piece_counts
from ope_lib.parallel import run
from ope_lib.policies.inputs import Inputs
from ope_lib.policies.source import ActionValues, decisions_for

STRAY = 0.02  # of the rows, at either end
FEW_ACTIONS = 16
YEAR = 365 * DAY


@dataclass(frozen=True)
class Example:
    """One of the first rows that broke a rule."""

    row: int
    value: str
    remedy: str


@dataclass
class LogProfile:
    seen: int = 0  # rows in the window
    broken: dict[str, int] = field(default_factory=dict)  # by rule, as the validator counted
    examples: dict[str, list[Example]] = field(default_factory=dict)
    dropped: list[Ints] = field(default_factory=list)
    lost: list[Ints] = field(default_factory=list)  # those of them that are no repeats
    dropped_by: dict[str, int] = field(default_factory=dict)  # the first rule that each broke
    currencies: dict[str, set[str]] = field(default_factory=dict)  # by column read as numbers
    # Of the rows that broke no rule:
    used: int = 0
    trials: int = 0  # that rows of counts stand for, and the pieces that they are read as
    pieces: int = 0
    logged: set[str] = field(default_factory=set)
    few_actions: dict[str, int] = field(default_factory=dict)  # rows, in batches that have few
    compared: dict[tuple[str, str], set[str]] = field(default_factory=dict)  # labels' spellings
    eligible: set[str] = field(default_factory=set)
    named: dict[str, set[str]] = field(default_factory=dict)  # the actions that a candidate lists
    support: dict[str, set[str]] = field(default_factory=dict)  # those to which it gives mass
    rescaled: dict[str, int] = field(default_factory=dict)
    inexact: set[str] = field(default_factory=set)  # candidates with a sum that is off at all
    gaps: dict[str, int] = field(default_factory=dict)  # rows that serve other metrics only
    filled: dict[str, int] = field(default_factory=dict)
    rewarded: int = 0  # rows found in the reward file
    rewards: dict[str, Span] = field(default_factory=dict)
    propensity: Span = Span()  # if it is a column
    time: Span = Span()
    days: dict[float, tuple[int, Span]] = field(default_factory=dict)  # rows and times, by UTC day
    eligible_width: Span = Span(0, 0)
    loggers: dict[str, float] = field(default_factory=dict)  # the rows that each logged
    places: set[float] = field(default_factory=set)  # that rows have in their slates
    groups: int = 0  # slates or episodes
    spoiled: int = 0  # more of them, dropped for a bad row
    rank: Span = Span(0, 0)  # of a row in its group, from 0

    @property
    def rows(self) -> int:
        """Those that are used, as users count them: a row of counts is all its trials."""
        return self.trials or self.used

    @property
    def two_actions(self) -> list[str]:
        """If all rows but for a few strays have one of them."""
        pair = sorted(self.few_actions, key=self.few_actions.__getitem__)[-2:]
        rows = [self.few_actions[name] for name in pair]
        most = sum(self.few_actions.values()) if self.trials else self.used
        alone = len(pair) == 2 and most - sum(rows) <= min(rows[0] / 100, most / 500)
        return list(in_order(pair)) if alone and len(self.logged) <= FEW_ACTIONS else []

    @property
    def usual_time(self) -> Span:
        """Without the few rows, such as those dated 1970, that lie far from all the others."""
        days, rows = np.array(sorted((day, rows) for day, (rows, _) in self.days.items())).T
        rows = rows * (abs(days) > DAY) if days[-1] > YEAR else rows  # an empty time, saved as 0
        first, last = days[rows.cumsum().searchsorted(np.array([STRAY, 1 - STRAY]) * rows.sum())]
        near = days[np.abs(days - (first + last) / 2) <= 1.5 * (last - first) + DAY]
        return Span(self.days[near[0]][1].low, self.days[near[-1]][1].high)


def profile_log(
    title: str, schema: Schema, inputs: Inputs, rules: list[Rule], validator: Validator, log: Job
) -> LogProfile:
    work = partial(_profile_job, schema, inputs, rules, validator)
    return reduce(_add, run(title, work, jobs(log), schema.study))


def _profile_job(
    schema: Schema, inputs: Inputs, rules: list[Rule], validator: Validator, job: Job
) -> LogProfile:
    total, waiting = LogProfile(), 0
    held: list[list[Column]] = []

    def validate() -> None:
        counts = validator.count_broken(rules, held)
        total.broken = merge(total.broken, {r.name: n for r, n in zip(rules, counts, strict=True)})
        held.clear()

    for decisions in decisions_for(schema, job, (s for s in inputs.gated if not s.always_valid)):
        held.append([rule.values(decisions) for rule in rules])
        total = _add(total, _profile(decisions, inputs, rules, held[-1]))
        if (waiting := waiting + len(decisions) * len(rules)) >= validator.batch_values:
            waiting = 0
            validate()
    if held:
        validate()
    return total


def _add(total: LogProfile, more: LogProfile) -> LogProfile:
    merged: LogProfile = merge(total, more)
    merged.examples = {name: found[:MOST_EXAMPLES] for name, found in merged.examples.items()}
    require_one_currency(merged.currencies)
    if max(len(merged.loggers), len(merged.places)) > MAX_GROUPS:
        raise DataError(
            f"There are more than {MAX_GROUPS} loggers, or positions in a slate, which is the "
            "limit. Check that --logger and --position name the right columns."
        )
    if len(merged.logged.union(merged.eligible, *merged.named.values())) > MAX_ACTIONS:
        raise DataError(
            f"There are more than {MAX_ACTIONS:,} different actions, which is the limit. Check "
            "that --action names the right column. For prices and doses, pass --continuous."
        )
    return merged


def _profile(
    rows: Decisions, inputs: Inputs, rules: list[Rule], values: list[Column]
) -> LogProfile:
    found = LogProfile(len(rows), currencies=rows.batch.currencies)
    bad, repeated = np.zeros((2, len(rows)), bool)
    unrewarded = rows.study.drop_invalid and (bool(rows.schema.groups) | _serve_no_metric(rows))
    for rule, column in zip(rules, values, strict=True):
        if (broken := rule.broken(column)).any():
            remedy = rule.remedy if isinstance(rule.remedy, str) else rule.remedy(rows)
            found.examples[rule.name] = [
                Example(int(rows.batch.rows[place]), rule.example(rows, place), remedy)
                for place in np.flatnonzero(broken)[:MOST_EXAMPLES].tolist()
            ]
            broken = broken & unrewarded if rule.metric and rows.study.drop_invalid else broken
            repeated |= broken & rule.unique
            found.dropped_by[rule.name] = int((broken & ~bad).sum())
            bad |= broken
    if bad.any() and rows.study.drop_invalid:
        found.dropped = [rows.batch.rows[bad]]
        found.lost = [rows.batch.rows[bad & ~repeated]] if (bad & ~repeated).any() else []
    if not bad.all():
        _describe(found, rows.where(~bad), inputs)
    return found


def _serve_no_metric(rows: Decisions) -> Bools:
    parts = rows.study.metric_parts.values()
    gaps = [np.isnan([rows.rewards[name] for name in each]).any(0) for each in parts]
    return np.asarray(np.all(gaps, 0))


def _describe(found: LogProfile, rows: Decisions, inputs: Inputs) -> None:
    schema = rows.schema
    found.used, found.logged = len(rows), set(rows.action.names.tolist())
    if len(found.logged) <= FEW_ACTIONS:
        counts = np.bincount(rows.action.codes, minlength=len(found.logged)).tolist()
        found.few_actions = dict(zip(rows.action.names, counts, strict=True))
    for column, label in (pair for e in rows.study.expressions.values() for pair in e.labels):
        names, (wanted,) = rows.labels(column).names, label_names([label])
        found.compared[column, wanted] = set(names[names.str.lower() == wanted.lower()])
    if rows.eligible is not None:
        found.eligible = set(rows.eligible.names.tolist())
        found.eligible_width = Span(0, len(rows.eligible.codes) / len(rows))
    for name, source in inputs.policies.items():
        if not (source.always_valid or source.logged_only or schema.amounts):
            action_values = rows.ask(source)
            found.named[name], found.support[name] = _actions_of(action_values)
            error = np.abs(action_values.sums - 1)
            found.rescaled[name] = int(np.count_nonzero(error > 1e-6))
            found.inexact |= {name} if error.max() > 1e-14 else set()
    for column, (_, absent) in sorted(rows.given_rewards.items()):
        found.filled[column] = int(absent.sum()) if schema.fills(column) else 0
    if rows.study.trials:
        trials = rows.sizes if schema.pieces else rows.batch.numbers(rows.study.trials)
        found.trials = int(np.sum(trials))
        found.pieces = int(piece_counts(rows).sum())
    for metric, reward in rows.rewards.items():
        if rows.study.drop_invalid and (gaps := np.isnan(reward)).any():
            found.gaps[metric], reward = int(gaps.sum()), reward[~gaps]
        found.rewards[metric] = Span.of(reward)
    if schema.stated_propensity is None:
        found.propensity = Span.of(rows.propensity)
    if schema.reward_file:
        found.rewarded = len(rows.reward_matches[0])
    if rows.study.time:
        found.time = Span.of(rows.time)
        found.days = _by_day(rows.time)
    if rows.study.logger:
        sizes = np.bincount(rows.logger.codes, rows.row_weight).tolist()
        found.loggers = dict(zip(rows.logger.names, sizes, strict=True))
    if schema.groups:
        found.groups = int(rows.group["opens"].sum())
        found.rank = Span(0, rows.group["rank"].max())
    if rows.study.slate:
        found.places = set(rows.group["place"].unique().tolist())


def _by_day(time: Floats) -> dict[float, tuple[int, Span]]:
    codes, days = pd.factorize(np.floor(time / DAY) * DAY)
    first, last = days + DAY, days.copy()
    np.minimum.at(first, codes, time)
    np.maximum.at(last, codes, time)
    spans = map(Span, first.tolist(), last.tolist())
    return dict(
        zip(days.tolist(), zip(np.bincount(codes).tolist(), spans, strict=True), strict=True)
    )


def _actions_of(action_values: ActionValues) -> tuple[set[str], set[str]]:
    actions, values = action_values.actions, action_values.values
    if action_values.lists:
        return _names(actions, actions.codes), _names(actions, actions.codes[values > 0])
    support = values[:64].any(0)  # most dense candidates show all their actions at once
    support = support if support.all() else values.any(0)
    return set(actions.names.tolist()), set(actions.names[support].tolist())


def _names(actions: Labels, codes: Ints) -> set[str]:
    used = np.bincount(codes.ravel() + 1, minlength=len(actions.names) + 1)[1:] > 0
    return set(actions.names[used].tolist())
