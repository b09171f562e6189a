"""One pass over the log: hold every row to the rules, and learn what later stages must know."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.check.rule import Judge, Rule
from ope_lib.check.rules import rules_for
from ope_lib.data.labels import Labels
from ope_lib.data.merge import Span, merge, merge_all
from ope_lib.decisions import Decisions
from ope_lib.errors import DataError
from ope_lib.inference.buckets import BUCKETS
from ope_lib.limits import MAX_ACTIONS, MAX_GROUPS
from ope_lib.plan import LARGEST_JOB, Job, Plan
from ope_lib.policies.choices import Choices


@dataclass(frozen=True)
class Example:
    """The first row that broke a rule; merging keeps the earlier one."""

    row: int = field(compare=False)
    value: str = field(compare=False)


@dataclass
class Survey:
    seen: int = 0  # rows in the window
    broken: dict[str, int] = field(default_factory=dict)  # by rule, as the judge counted
    examples: dict[str, Example] = field(default_factory=dict)
    dropped: list[Ints] = field(default_factory=list)
    dropped_by: dict[str, int] = field(default_factory=dict)  # the first rule that each broke
    # Of the rows that broke no rule:
    used: int = 0
    logged: set[str] = field(default_factory=set)
    eligible: set[str] = field(default_factory=set)
    named: dict[str, set[str]] = field(default_factory=dict)  # the actions that a candidate lists
    played: dict[str, set[str]] = field(default_factory=dict)  # those to which it gives mass
    rescaled: dict[str, int] = field(default_factory=dict)
    inexact: set[str] = field(default_factory=set)  # candidates with a sum that is off at all
    filled: dict[str, int] = field(default_factory=dict)
    rewarded: int = 0  # rows found in the reward file
    rewards: dict[str, Span] = field(default_factory=dict)
    time: Span = Span()
    eligible_width: Span = Span(0, 0)
    loggers: dict[str, float] = field(default_factory=dict)  # the rows that each logged
    positions: set[float] = field(default_factory=set)  # of slates
    many_units: int = 0  # not 0 once there are more than BUCKETS, and their keys are let go
    unit_keys: set[int] = field(default_factory=set)


def survey_job(plan: Plan, judge: Judge, job: Job) -> Survey:
    rules = rules_for(plan)
    total, held = Survey(), []
    for decisions in _decisions(plan, job):
        measures = {rule.name: rule.measure(decisions) for rule in rules}
        total = add(total, _survey_batch(decisions, rules, measures))
        # The judge has a fixed cost per call, so it sees many batches at once.
        held.append(measures)
        if sum(len(batch[rules[0].name]) for batch in held) * len(rules) >= 8 * LARGEST_JOB:
            total.broken = merge(total.broken, _judged(judge, rules, held))
            held = []
    if held:
        total.broken = merge(total.broken, _judged(judge, rules, held))
    return total


def add(total: Survey, more: Survey) -> Survey:
    merged: Survey = merge(total, more)
    if merged.many_units or len(merged.unit_keys) > BUCKETS:
        merged.many_units, merged.unit_keys = 1, set()
    if max(len(merged.loggers), len(merged.positions)) > MAX_GROUPS:
        raise DataError(
            f"There are more than {MAX_GROUPS} loggers, or positions in a slate, which is the "
            "limit. Check that --logger and --position name the right columns."
        )
    actions = merged.logged.union(merged.eligible, *merged.named.values())
    if len(actions) > MAX_ACTIONS:
        raise DataError(
            f"There are more than {MAX_ACTIONS:,} different actions, which is the limit. Check "
            "that --action names the right column. For prices and doses, pass --continuous."
        )
    return merged


def _decisions(plan: Plan, job: Job) -> Iterator[Decisions]:
    sources = [*plan.policies.values(), *plan.loggers.values(), *plan.predictions.values()]
    columns = [plan.study.id] if plan.study.id else []
    return plan.decisions(job, [source for source in sources if not source.always_valid], columns)


def _judged(judge: Judge, rules: list[Rule], held: list[dict[str, Floats]]) -> dict[str, int]:
    measures = {rule.name: np.concatenate([batch[rule.name] for batch in held]) for rule in rules}
    return judge.count_broken(rules, measures)


def _survey_batch(decisions: Decisions, rules: list[Rule], measures: dict[str, Floats]) -> Survey:
    found, bad = Survey(seen=len(decisions)), np.zeros(len(decisions), bool)
    for rule in rules:
        if (broken := rule.broken(measures[rule.name])).any():
            place = int(broken.argmax())
            example = Example(int(decisions.batch.rows[place]), rule.example(decisions, place))
            found.examples[rule.name] = example
            found.dropped_by[rule.name] = int((broken & ~bad).sum())
            bad |= broken
    if bad.any() and decisions.plan.study.drop_invalid:
        found.dropped = [decisions.batch.rows[bad]]
    return found if bad.all() else merge_all([found, _describe(decisions.where(~bad))])


def _describe(decisions: Decisions) -> Survey:
    plan = decisions.plan
    found = Survey(used=len(decisions), logged=set(decisions.action.names.tolist()))
    if decisions.eligible is not None:
        found.eligible = set(decisions.eligible.names.tolist())
        found.eligible_width = Span(0, decisions.eligible.codes.shape[1])
    for name, source in plan.policies.items():
        if not (source.always_valid or source.logged_only or plan.study.continuous):
            choices = decisions.ask(source)
            found.named[name], found.played[name] = _actions_of(choices)
            error = np.abs(choices.sums - 1)
            found.rescaled[name] = int(np.count_nonzero(error > 1e-6))
            found.inexact |= {name} if error.max() > 1e-14 else set()
    for metric, (_, absent) in decisions.given_rewards.items():
        found.filled[metric] = int(absent.sum())
        found.rewards[metric] = Span.of(decisions.rewards[metric])
    if plan.reward_file:
        found.rewarded = len(decisions.reward_matches[0])
    if plan.study.time:
        found.time = Span.of(decisions.time)
    if plan.study.logger:
        logger = decisions.logger
        sizes = np.bincount(logger.codes, decisions.row_weight).tolist()
        found.loggers = dict(zip(logger.names, sizes, strict=True))
    if plan.study.slate:
        found.positions = set(np.unique(decisions.batch.numbers(str(plan.study.position))).tolist())
    keys = pd.unique(decisions.unit_keys) if plan.study.unit else decisions.unit_keys
    found.many_units = len(keys) > BUCKETS
    found.unit_keys = set() if found.many_units else set(keys.tolist())
    return found


def _actions_of(choices: Choices) -> tuple[set[str], set[str]]:
    actions, values = choices.actions, choices.values
    if not choices.shared:
        return _names(actions, actions.codes), _names(actions, actions.codes[values > 0])
    played = values[:64].any(0)  # most dense candidates show all their actions at once
    played = played if played.all() else values.any(0)
    return set(actions.names.tolist()), set(actions.names[played].tolist())


def _names(actions: Labels, codes: Ints) -> set[str]:
    used = np.bincount(codes.ravel() + 1, minlength=len(actions.names) + 1)[1:] > 0
    return set(actions.names[used].tolist())
