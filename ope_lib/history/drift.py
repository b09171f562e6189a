"""Compare a window with those before it: volume, freshness, new actions and drift."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.errors import listing
from ope_lib.history.records import Mean, Profile
from ope_lib.history.windows import Window
from ope_lib.log.decisions import Schema
from ope_lib.log.labels import in_order, label_names
from ope_lib.log.merge import merge_all
from ope_lib.log.table import Job, jobs
from ope_lib.parallel import run
from ope_lib.pipeline import Gated
from ope_lib.result_fields import Check
from ope_lib.study import Study

CHECKS = ("volume", "freshness", "new actions", "reward drift", "propensity drift")
REMEMBERED = 28  # earlier windows
DEVIATIONS = 5  # a change must be this far beyond noise,
SHARE = 0.1  # and at least this share of the usual value, or of the window

Earlier = Sequence[tuple[Window, Profile]]

_PROPENSITY = ""  # its key among the metrics


def profile_of(gated: Gated, window: Window) -> Profile:
    schema, found = gated.checked.schema, gated.checked.profile
    sums = merge_all(
        run("Profiling", partial(_moments, schema), jobs(gated.log.placed_parts), schema.study)
    )
    means = {}
    for name, (total, squares, rows) in sums.items():
        value = total / rows
        means[name] = Mean(value=value, variance=max(squares / rows - value**2, 0) / rows)
    propensity = means.pop(_PROPENSITY, None)
    return Profile(
        rows=found.used,
        silence=window.end.timestamp() - found.time.high,
        actions=list(in_order(found.logged)),
        rewards=means,
        propensity=propensity,
    )


def compare(window: Window, now: Profile, earlier: Earlier, study: Study) -> list[Check]:
    if not (earlier := earlier[-REMEMBERED:]):
        return []
    checks = [_volume(window, now, earlier), _freshness(window, now, earlier)]
    checks += [_new_actions(now, earlier, study), *_drifts(now, [past for _, past in earlier])]
    for check in checks:
        if check.status == "warn" and check.name in study.fail_on:
            check.status = "fail"
            check.remedy = f"{check.remedy} To accept a change, run it without this `fail_on`."
    return checks


def _moments(schema: Schema, job: Job) -> dict[str, Floats]:
    return merge_all(
        {
            name: np.nansum([values, values**2, ~np.isnan(values)], 1)
            for name, values in (
                rows.rewards
                | ({} if schema.estimates_propensity else {_PROPENSITY: rows.propensity})
            ).items()
        }
        for rows in schema.decisions(job)
    )


def _finding(name: str, unusual: bool, message: str, remedy: str) -> Check:
    if unusual:
        return Check(name=name, status="warn", message=message, remedy=remedy)
    return Check(name=name, status="pass", message=message)


def _volume(window: Window, now: Profile, earlier: Earlier) -> Check:
    rows = np.array([profile.rows * window.seconds / then.seconds for then, profile in earlier])
    usual = float(np.median(rows))
    # A quiet day is no fault if earlier ones were as quiet.
    low, high = min(usual / 2, 0.8 * rows.min()), max(2 * usual, 1.25 * rows.max())
    beyond_noise = abs(now.rows - usual) > DEVIATIONS * np.sqrt(now.rows + usual)
    return _finding(
        "volume",
        beyond_noise and not low <= now.rows <= high,
        f"The window has {now.rows:,} rows, against the usual {usual:,.0f}.",
        "Look for a part of the log that is missing, or was delivered twice.",
    )


def _freshness(window: Window, now: Profile, earlier: Earlier) -> Check:
    usual = float(np.median([profile.silence for _, profile in earlier]))
    allowed = max(SHARE * window.seconds, 2 * DEVIATIONS * window.seconds / now.rows)
    return _finding(
        "freshness",
        now.silence > usual + allowed,
        f"The last row is {now.silence / 60:,.0f} minutes before the window's end, "
        f"against the usual {usual / 60:,.0f}.",
        "If the log arrives late, set a longer `delay` and run the window again.",
    )


def _new_actions(now: Profile, earlier: Earlier, study: Study) -> Check:
    known = [label_names(study.actions), *(profile.actions for _, profile in earlier)]
    new = set(now.actions).difference(*known)
    return _finding(
        "new actions",
        bool(new),
        f"Earlier windows lack {listing(in_order(new), 5) if new else 'none of these actions'}.",
        "Check that they are spelled right, and that the candidates know them.",
    )


def _drifts(now: Profile, earlier: list[Profile]) -> Iterator[Check]:
    for metric, mean in now.rewards.items():
        if past := [profile.rewards[metric] for profile in earlier if metric in profile.rewards]:
            remedy = "Check that all rewards have arrived, and are measured as before."
            yield _drift("reward drift", repr(metric), mean, past, remedy)
    if now.propensity and (past := [p.propensity for p in earlier if p.propensity]):
        remedy = "Check whether the logging policy changed, or how its propensities are logged."
        yield _drift("propensity drift", "propensity", now.propensity, past, remedy)


def _drift(name: str, subject: str, now: Mean, past: list[Mean], remedy: str) -> Check:
    values = np.array([mean.value for mean in past])
    usual = float(np.median(values))
    noise = np.sqrt(now.variance + max(values.var(), np.median([mean.variance for mean in past])))
    return _finding(
        name,
        abs(now.value - usual) > max(DEVIATIONS * noise, SHARE * abs(usual)),
        f"The mean {subject} is {now.value:.4g}, against the usual {usual:.4g}.",
        remedy,
    )
