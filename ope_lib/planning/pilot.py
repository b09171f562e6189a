"""What a plan rests on: a pilot log, or a rate and a number of actions."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtri

from ope_lib.arrays import Floats
from ope_lib.audit.diagnostic import ALARM, ROUNDING
from ope_lib.audit.sample_size import FEWEST_EFFECTIVE_ROWS, effective_rows
from ope_lib.conclude.candidate import ScoredLog
from ope_lib.conclude.verdict import Goal
from ope_lib.errors import DataError, listing
from ope_lib.inference.intervals import bounds, standard_error
from ope_lib.inference.joint import joint_level
from ope_lib.inference.score import ratio
from ope_lib.log.found_unit import DAY
from ope_lib.log.labels import scramble
from ope_lib.log.merge import merge_all
from ope_lib.log.table import Job
from ope_lib.planning.mixtures import Mixtures
from ope_lib.planning.power import TINY, Hurdle, Traffic, amount
from ope_lib.policies.simple import Uniform
from ope_lib.result import Result
from ope_lib.scoring.batch import ScoredBatch
from ope_lib.scoring.contrasts import Arm
from ope_lib.scoring.statistics import Counts, Overlap, Production, effective
from ope_lib.scoring.totals import Case
from ope_lib.study import Study

SAMPLED_VALUES = 6_000_000
CLEAR_DRIFT = 0.01  # the chance of seeing it where the lift is steady
SHARED_DRAW = 1.5  # weights whose unit totals vary this much more than chance were drawn together
TICK, STRAY = 600, 0.005  # seconds; the share of rows at each end whose times are passed over


@dataclass(frozen=True, eq=False)
class Pilot:
    study: Study
    metric: str
    value: float | None  # production's, unless it could be 0
    lift: float  # the size to detect
    hurdles: list[Hurdle]  # under the pilot's own logger; the goal's comes first
    weight_square: float
    traffic: Traffic
    live_variance: float  # of a row's reward in one arm of an A/B test, plus that in the other
    mixtures: Mixtures | None
    error: float = 0  # the relative standard error of the goal's variance
    drawn_by_unit: bool = False


def from_rate(study: Study) -> Pilot:
    """Production and one candidate each pick one action, and the logger picks evenly."""
    names, rate, differ = study.actions, study.rate, study.disagreement
    metric = study.metric_names[0]
    count = int(names[0]) if len(names) == 1 and names[0].isdecimal() else len(names)
    if rate is None or count < 2 or study.policies or study.guardrails:
        raise DataError(
            "Give a pilot log and its candidates. Or give no log, candidate or guardrail, but a "
            "rate and two actions or more, as in --rate 0.05 --actions 10."
        )
    goal = Goal.of(study, metric, 1)
    lift = _lift(study, goal, rate, rate, (rate - differ * rate, rate + differ * (1 - rate)))
    there, after = rate + goal.sign * lift / differ, rate + goal.sign * lift
    # Where the two differ, each one's action with an event and without; then where they agree.
    logged = np.c_[[1, 1, 0, 0, 1], [0, 0, 1, 1, 1], np.full(5, 1 / count)]
    weight = np.r_[differ * np.clip([rate, 1 - rate, there, 1 - there], 0, 1), 1 - differ]
    terms = goal.sign * np.sqrt(weight) * [rate - 1, rate, 1 - rate, -rate, 0]
    worst = rate if goal.sign > 0 else 1 - rate
    loss = np.array([[0, np.nan, np.nan], [0, differ * worst, (1 - 1 / count) * worst]])
    mixtures = Mixtures(logged, weight, terms[None, None], np.array([[-(lift**2)]]), loss)
    blank = Hurdle(lift - goal.margin, np.zeros(1), np.zeros(1), np.zeros(1), study.level)
    hurdles = mixtures.hurdles([blank], np.r_[0, 0, 1], study.level)
    traffic = Traffic(study.daily_rows, min(rate, 1 - rate))
    live = rate - rate**2 + after - after**2
    return Pilot(study, metric, rate, lift, hurdles, count, traffic, live, mixtures)


def from_log(scored: ScoredLog, result: Result, log: Job) -> Pilot:
    study, profile = scored.scorer.checked.study, scored.scorer.checked.profile
    goal, *_ = goals = _goals(study, result)
    arms = [[scored.arm(name, g.metric) for name in study.contenders] for g in goals]
    first, rows, base = arms[0][0], profile.rows, result.metrics[goal.metric].baseline
    value = base.point if base.ends[0] > 0 or base.ends[1] < 0 else None
    lift = _lift(study, goal, value, base.point or 0, scored.range(first))
    hurdles = [_hurdle(each, g, lift) for each, g in zip(arms, goals, strict=True)]
    for name, variance in zip(study.contenders, hurdles[0].variance, strict=True):
        if math.sqrt(variance) <= 1e3 * goal.noise:
            raise DataError(f"Candidate {name!r} does as {goal.against} does, so it has no lift.")
    logger = replace(first, production=True).score()
    live = np.full(2, standard_error(logger) ** 2 * rows)
    if scored.range(first) == (0, 1):  # a rate's variance follows from its size
        rates = np.r_[base.point, (base.point or 0) + goal.sign * lift]
        live *= rates * (1 - rates) / (logger.value * (1 - logger.value))
    events = min(_event_share(part.case) for each in arms for part in each[0].parts)
    daily = study.daily_rows or (_daily_rows(scored, log) if study.time else None)
    traffic = Traffic(daily, events, rows / result.rows.units)
    square = max(profile.used / effective_rows(arm.case) for arm in arms[0])
    error = _variance_error(arms[0][hurdles[0].variance.argmax()])
    by_unit = any(map(_drawn_by_unit, arms[0]))
    mixtures = None
    if _one_plain_draw(scored, goals):
        mixtures = _mixtures(arms, hurdles, goals, by_unit, log)
    return Pilot(
        study,
        goal.metric,
        value,
        lift,
        hurdles,
        square,
        traffic,
        live.sum(),
        mixtures,
        error,
        by_unit,
    )


def _event_share(case: Case) -> float:
    if case.study.trials:  # one piece of a row of counts may hold many
        return float(0.5 - abs(case[Production].value.value - 0.5))
    return float(case[Production].events[None].min() / case.scorer.checked.profile.used)


def _daily_rows(scored: ScoredLog, log: Job) -> float | None:
    """From the first rows' time to the last ones', which is right for dates alone too, and which
    no stray time moves. Less than a day says little of a day's traffic."""
    checked = scored.scorer.checked
    counts = merge_all(
        pd.Series(rows.sizes, rows.time // TICK).groupby(level=0).sum().to_dict()
        for rows in checked.schema.decisions(log)
    )
    ticks, sizes = np.array(sorted(counts.items())).T
    first, last = (sizes.cumsum() / sizes.sum()).searchsorted([STRAY, 1 - STRAY])
    days = (ticks[last] - ticks[first]) * TICK / DAY
    share = sizes[first:last].sum() / sizes.sum()
    return float(checked.profile.rows * share / days) if days > 0.85 else None


def _goals(study: Study, result: Result) -> list[Goal]:
    """The goal, then the guardrails that must be shown to keep within a limit."""
    largest = {m: abs(outcome.baseline.point or 0) for m, outcome in result.metrics.items()}
    every = [Goal.of(study, metric, size) for metric, size in largest.items()]
    goals = [goal for goal in every if not goal.guardrail]
    if len(goals) != 1:
        raise DataError(f"A plan is for one goal. Choose among {listing(result.metrics)}.")
    if study.interval == "bound":
        raise DataError("A plan is for the usual intervals. Leave out --interval bound.")
    for metric, outcome in result.metrics.items():
        for name, policy in outcome.policies.items():
            if policy.verdict == "unreliable":
                raise DataError(
                    f"The pilot cannot judge {name!r} on {metric!r}, so a plan from it would be "
                    f"wrong. {policy.reasons[0]} To size a first log, use --rate and --actions."
                )
    if exact := [goal.metric for goal in every if goal.tolerated == 0 or goal.limit is not None]:
        raise DataError(f"Give the guardrail {exact[0]!r} as the loss above 0 that it may take.")
    return goals + [goal for goal in every if goal.tolerated]


def _lift(
    study: Study, goal: Goal, value: float | None, start: float, span: tuple[float, float]
) -> float:
    assert study.detect is not None
    lift = amount("detect", study.detect, value)
    if not span[0] <= start + goal.sign * lift <= span[1]:
        raise DataError(
            f"{goal.metric!r} is at {start:.4g}, and cannot improve by {lift:.4g}. Give a smaller "
            "lift to detect, as a number or as a share such as 5%."
        )
    if lift <= goal.margin:
        raise DataError(f"The lift to detect, {lift:.4g}, must exceed min_lift, {goal.margin:.4g}.")
    return lift


def _hurdle(arms: list[Arm], goal: Goal, lift: float) -> Hurdle:
    study, rows = arms[0].case.study, arms[0].case.scorer.checked.profile.rows
    influence = np.array([arm.influence - arm.baseline.influence for arm in arms])
    floors = [min(arm.least_variance(arm.baseline)) for arm in arms]
    variance = np.maximum(influence.var(1, ddof=1) * influence.shape[1], floors)
    drift = np.zeros(len(arms))
    for place, arm in enumerate(arms):
        if varied := arm.shocks(arm.baseline):
            total, degrees = varied[0].variance, varied[0].degrees
            if total * degrees > variance[place] * chdtri(degrees, CLEAR_DRIFT):
                drift[place] = total - variance[place]
    third, level = goal.sign * (influence**3).sum(1) * rows**2, joint_level(influence, study.level)
    distance = goal.tolerated or lift - goal.margin
    return Hurdle(distance, variance * rows, third, drift * rows, level, 1 + goal.either_way)


def _variance_error(arm: Arm) -> float:
    squares = (arm.influence - arm.baseline.influence) ** 2
    return float(np.linalg.norm(squares - squares.mean()) / (squares.sum() + TINY))


def _drawn_by_unit(arm: Arm) -> bool:
    weights, counts = arm.case[Overlap], arm.case[Counts]
    excess = weights.by_bucket - counts.by_bucket
    alone = weights.squares - 2 * weights.total + counts.total
    schema = arm.case.scorer.checked.schema
    has_units = schema.unit_name is not None and not schema.groups  # whose weights multiply
    return has_units and bool(excess @ excess > SHARED_DRAW * alone)


def _one_plain_draw(scored: ScoredLog, goals: list[Goal]) -> bool:
    """Whether the pilot shows what its rows would have been worth under another logger."""
    checked, study = scored.scorer.checked, scored.scorer.checked.study
    deciding = {estimator.name for estimator in scored.scorer.estimators.deciding.values()}
    return (
        deciding <= {"dr", "sndr", "ips", "snips"}
        and not (checked.schema.groups or study.position)
        and not (checked.schema.estimates_propensity or checked.profile.gaps)
        and not (study.row_weight or study.trials)
        and all(type(scored.arm(study.contenders[0], goal.metric)) is Arm for goal in goals)
    )


def _mixtures(
    arms: list[list[Arm]], hurdles: list[Hurdle], goals: list[Goal], by_unit: bool, log: Job
) -> Mixtures:
    first = arms[0][0]
    scorer, rows = first.case.scorer, first.case.scorer.checked.profile.used
    kept = SAMPLED_VALUES / rows / ((len(arms) + 1) * len(arms[0]) + 3)
    sums, uniform, parts = merge_all(_measure(batch, arms, kept) for batch in scorer.batches(log))
    propensity, logged, terms = (np.concatenate(each, -1) for each in zip(*parts, strict=True))
    weight, (mean, square, noise) = 1 / (propensity * len(propensity)), sums / rows
    rest, terms = square - mean**2 - noise, terms * np.sqrt(weight)
    # A unit's rows may share their lift, which no logger changes, or their draw, which multiplies.
    variance = np.array([hurdle.variance for hurdle in hurdles])
    shared = variance - (square - mean**2)
    error = np.array([list(map(_variance_error, each)) for each in arms])
    clear = bool(scorer.checked.schema.unit_name and not by_unit) & (shared > error * variance)
    scale = (variance - shared * clear) / (rest + terms**2 @ (1 / propensity) + TINY)
    lifts = [arm.less(arm.baseline, hurdles[0].level) for arm in arms[0]]
    ends = [[0, 0, 0], *([each.point, *each.ends] for each in lifts), _uniform(first, *uniform)]
    losses = -goals[0].sign * np.array(ends, float).T
    loss = np.array([losses[0], losses[1:].max(0)])
    fixed = shared * clear + scale * rest
    terms *= (np.sqrt(abs(scale)) * [[goal.sign] for goal in goals])[..., None]
    return Mixtures(logged.T, weight, terms, fixed, loss)


def _measure(
    batch: ScoredBatch, arms: list[list[Arm]], kept: float
) -> tuple[Floats, tuple[Floats, Floats, float], list[tuple[Floats, Floats, Floats]]]:
    """Moments of the rows' contrasts, uniform exploration's sums, and a sample of the rows."""
    p, study, decisions = batch.propensity, batch.study, batch.decisions
    keep = scramble(decisions.row_keys, study.seed) < kept * 2.0**64

    def split(arm: Arm) -> Floats:
        """A row's score is the first of these, plus the second over the logger's probability."""
        rows = batch.rows(arm.case.policy, arm.case.metric)
        q_logged, q_target = rows.q_logged, rows.q_target
        if not arm.estimator.uses_model:
            q_logged = q_target = np.full(len(p), arm.score().value * (arm.estimator.name != "ips"))
        if arm.production:
            return np.array([q_logged, p * (rows.reward - q_logged)])
        return np.array([q_target, p * rows.weight * (rows.reward - q_logged)])

    both = np.array([[split(arm) - split(arm.baseline) for arm in each] for each in arms])
    terms = both[:, :, 1]
    contrast = both[:, :, 0] + terms / p
    sums = np.array([contrast.sum(-1), np.vecdot(contrast, contrast), terms**2 @ p**-2])
    even = Uniform().choose(decisions).of(decisions.action)
    production = batch.dists[study.baseline].logged if study.baseline else p
    logged = np.array([production, *(batch.dists[n].logged for n in study.contenders), even])
    weight, reward = even / p, decisions.rewards[arms[0][0].case.metric]
    uniform = batch.by_bucket(weight * reward), batch.by_bucket(weight), float(weight @ weight)
    batch.forget()
    return sums, uniform, [(p[keep], logged[:, keep], terms[..., keep])]


def _uniform(arm: Arm, rewards: Floats, weights: Floats, squares: float) -> tuple[float, ...]:
    """Its lift, with the interval's ends; NaN unless the pilot tried every action."""
    covered = bounds(ratio(weights, arm.case[Counts].by_bucket), 1 - ALARM)[2] > 1 - ROUNDING
    if not covered or effective(weights.sum(), squares) < FEWEST_EFFECTIVE_ROWS:
        return (math.nan,) * 3
    return bounds(ratio(rewards, weights) - arm.baseline.score(), arm.case.study.level)
