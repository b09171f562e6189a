"""Which estimators a study reports, and which decides each verdict."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ope_lib.errors import DataError, nearest
from ope_lib.estimators import formulas
from ope_lib.estimators.estimator import Estimator, Estimators
from ope_lib.estimators.rows import Rows
from ope_lib.gate.gate import Checked
from ope_lib.inference.score import Score, mean
from ope_lib.policies.source import Source
from ope_lib.redact import private
from ope_lib.settings import SETTINGS
from ope_lib.settings.setting import Setting
from ope_lib.study import Study, describe

OWNERS = {name: setting for setting in SETTINGS for name in setting.catalogue}
EVERY = "all"  # asks for each estimator that suits the log


def choose_estimators(
    setting: type[Setting], study: Study, policies: dict[str, Source]
) -> Estimators:
    own = {describe(given).strip("<>"): given for given in study.estimators if callable(given)}
    names = [_spelled(str(given)) for given in study.estimators if not callable(given)]
    if clash := own.keys() & OWNERS.keys():
        raise DataError(f"The name {clash.pop()!r} is taken. Give your estimator another.")
    if len(own) + len(names) < len(study.estimators):
        raise DataError("Two of your estimator functions have the same name. Rename one.")
    if EVERY in names:
        names += [n for n, e in setting.catalogue.items() if not e.needs or getattr(study, e.needs)]
    deciding = {
        name: _spelled(study.estimator or setting.default_estimator(study, source.logged_only))
        for name, source in policies.items()
    }
    names = [name for name in [*names, *deciding.values()] if name not in (EVERY, *own)]
    fixed = {name.partition(":")[0] for name in names if ":" in name}  # and so not tuned as well
    standard = [name for name in setting.standard if name not in fixed]
    reported = {name: _named(name, setting, study) for name in [*standard, *names]}
    reported |= {name: _users_own(name, function) for name, function in own.items()}
    for policy, name in deciding.items():
        if name == EVERY:
            raise DataError("One estimator decides. To report all, pass --estimators all.")
        if reported[name].formula is formulas.dm or (
            name in own and _ignores_rewards(reported[name])
        ):
            raise DataError(
                f"{name} cannot decide a verdict: it reads only the model, whose error is unknown. "
                "Choose dr."
            )
        if study.interval == "bound" and name != "ips":
            raise DataError(
                "The finite-sample bound is built on ips, for single, discrete actions."
            )
        if policies[policy].logged_only and not reported[name].needs_only_weights:
            raise DataError(
                f"Candidate {policy!r} gives only the logged action's probability, which is too "
                f"little for {name}. Decide by {setting.default_estimator(study, True)}."
            )
    if study.predictions is not None and len(policies) > 1:
        reported.pop("fqe", None)  # a given Q is at most one candidate's, and nothing corrects this
    return Estimators(reported, {policy: reported[name] for policy, name in deciding.items()})


def suited(estimators: Estimators, checked: Checked) -> Estimators:
    """Replay takes no account of the propensities, so they must all be the same."""
    study, stated = checked.study, checked.schema.stated_propensity
    span = checked.profile.propensity
    even = span.high <= 1.01 * span.low if stated is None else stated != "estimate"
    even &= not isinstance(stated, dict) or max(stated.values()) <= 1.01 * min(stated.values())
    if even and not (stated == "uniform" and study.eligible):
        return estimators
    kept = {name: each for name, each in estimators.reported.items() if not each.needs_uniform}
    for name in estimators.reported.keys() - kept.keys():
        if name in (_spelled(str(asked)) for asked in [*study.estimators, study.estimator]):
            raise DataError(
                f"The estimator {name} is right only if the logger chose uniformly, and this log's "
                "propensities differ from row to row. Use snips, which allows for that."
            )
    return replace(estimators, reported=kept)


def _spelled(name: str) -> str:
    plain = name.strip().lower().replace("_", "-")
    return plain if plain.partition(":")[0] in (EVERY, *OWNERS) else name


def _named(name: str, setting: type[Setting], study: Study) -> Estimator:
    family, colon, written = name.partition(":")
    if family not in OWNERS:
        close = nearest(family, OWNERS)
        raise DataError(
            f"There is no estimator {family!r}. {f'Did you mean {close!r}? ' if close else ''}"
            f"The estimators are {', '.join(setting.catalogue)}."
        )
    estimator = setting.catalogue.get(family)
    needs = estimator.needs if estimator else OWNERS[family].option
    if needs and not getattr(study, needs):
        raise DataError(f"The estimator {family} needs the option --{needs}.")
    if estimator is None:
        raise DataError(f"{family} is not for {setting.name}. Use {', '.join(setting.catalogue)}.")
    if colon and not estimator.grid:
        raise DataError(f"The estimator {family} takes no parameter. Write it as {family}.")
    return replace(estimator, name=name, parameter=_parameter(family, written) if colon else None)


def _parameter(family: str, written: str) -> float:
    try:
        value = float(written)
    except ValueError:
        value = math.nan
    if family.startswith("subgaussian"):
        fits, demand = 0 <= value <= 1, "from 0 to 1"
    elif family.startswith(("kernel", "log")):
        fits, demand = 0 < value < math.inf, "above 0"
    else:
        fits, demand = value >= 0, "of at least 0"
    if not fits:
        raise DataError(
            f"The parameter of {family} is {written!r}. Give a number {demand}, or leave it "
            "out to have it tuned."
        )
    return value


def _ignores_rewards(estimator: Estimator) -> bool:
    reward, other, *rest = np.random.default_rng(0).random((5, 100))
    one, two = (estimator.formula(Rows(each, *rest)).value for each in (reward, other))
    return bool(one == two)


def _users_own(name: str, function: Callable[[Rows], Any]) -> Estimator:
    def formula(rows: Rows) -> Score:
        try:
            answer = function(rows)
        except Exception as error:
            cause = f"{type(error).__name__}: {private(error, 400)}"
            raise DataError(f"The estimator {name} raised {cause}") from error
        if isinstance(answer, Score):
            return answer
        if np.shape(answer) != rows.reward.shape:
            raise DataError(
                f"The estimator {name} must return a number for each row, or a Score built with "
                "ope_lib.estimators.mean and ratio: it sees one batch of the log at a time."
            )
        if not np.isfinite(answer := np.asarray(answer, float)).all():
            raise DataError(f"The estimator {name} returned a number that is not finite.")
        return mean(answer)

    caveat = "It is your own estimator: its interval leaves out any bias."
    return Estimator(
        formula, uses_model=True, caveat=caveat, name=name, reweighs=True, users_own=True
    )
