"""Every estimator by name, and which of them a study uses."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.errors import DataError, nearest
from ope_lib.estimators import formulas as f
from ope_lib.estimators.estimator import Estimator
from ope_lib.estimators.rows import Rows, Weighting
from ope_lib.inference.score import Score, mean
from ope_lib.study import Study, describe

Formula = Callable[[Rows], Score]

_CAPS = (1e12, 1000.0, 300.0, 100.0, 50.0, 20.0, 10.0, 5.0, 2.0)
_SQUARED_CAPS = tuple(cap**2 for cap in _CAPS)
_STRENGTHS = tuple(1 / cap for cap in _CAPS)
_BANDWIDTHS = tuple(2 ** (step / 2) for step in range(-3, 4))  # times the rule of thumb

_SHRUNK = "It shrinks large weights, a bias that its interval allows for only if it is tuned."
_SMOOTHED = "It smooths over nearby amounts, a bias that its interval leaves out."
_EMBEDDED = (
    "It assumes that an action affects the reward only through its embedding. "
    "Unless the logger is given, its weights are fitted, an error that it leaves out."
)
_INDEPENDENT = "It assumes that a slot's reward depends on that slot's action alone."
_CASCADE = "It assumes that a slot's reward does not depend on later slots."
_MIXED = "It assumes that the loggers shared the same traffic at random, not one after the other."
_PRECISION = f"{_MIXED} It weighs them by variances from the same rows, which biases small logs."


def _shrunk(
    formula: Formula, change: Callable[[Floats, float], Floats], grid: tuple[float, ...]
) -> Estimator:
    return Estimator(
        lambda rows, parameter: formula(rows.weighted(change(rows.weight, parameter))),
        uses_model=formula is f.dr,
        caveat=_SHRUNK,
        grid=grid,
    )


def _smoothed(formula: Formula) -> Estimator:
    def smoothed(rows: Rows, bandwidth: float) -> Score:
        # Against the prediction at the candidate's amount, so that its error there is corrected.
        assert rows.kernel is not None
        return formula(replace(rows, weight=rows.kernel(bandwidth), q_logged=rows.q_target))

    return Estimator(
        smoothed,
        uses_model=formula is f.dr,
        caveat=_SMOOTHED,
        needs="continuous",
        grid=_BANDWIDTHS,
    )


def _with(formula: Formula, weighting: Weighting, needs: str, caveat: str | None) -> Estimator:
    return Estimator(formula, weighting, formula is f.dr, caveat, needs)


CATALOGUE = {
    "dm": Estimator(
        f.dm, uses_model=True, caveat="It is only as right as the model, so it has no interval."
    ),
    "ips": Estimator(f.ips),
    "snips": Estimator(f.snips),
    "dr": Estimator(f.dr, uses_model=True),
    "sndr": Estimator(f.sndr, uses_model=True),
    "clipped-ips": _shrunk(f.ips, f.clip, _CAPS),
    "clipped-dr": _shrunk(f.dr, f.clip, _CAPS),
    "switch-dr": _shrunk(f.dr, f.switch, _CAPS),
    "dros": _shrunk(f.dr, f.shrink, _SQUARED_CAPS),
    "subgaussian-ips": _shrunk(f.ips, f.harmonic, _STRENGTHS),
    "subgaussian-dr": _shrunk(f.dr, f.harmonic, _STRENGTHS),
    "log-smoothing": Estimator(f.log_smoothing, caveat=_SHRUNK, grid=_STRENGTHS),
    "baseline-ips": Estimator(f.optimal_baseline),
    "cressie-read": Estimator(f.cressie_read),
    "replay": Estimator(f.snips, "match", caveat="It assumes that the logger chose uniformly."),
    "density-ratio-ips": Estimator(
        f.snips,
        "ratio",
        caveat="Its weights come from a classifier, whose error its interval leaves out.",
    ),
    "mips": _with(f.ips, "marginal", "embedding", _EMBEDDED),
    "mdr": _with(f.dr, "marginal", "embedding", _EMBEDDED),
    "naive-ips": _with(f.ips, "plain", "logger", None),
    "naive-dr": _with(f.dr, "plain", "logger", None),
    "balanced-ips": _with(f.ips, "mixture", "loggers", _MIXED),
    "balanced-dr": _with(f.dr, "mixture", "loggers", _MIXED),
    "weighted-ips": Estimator(f.weighted_ips, caveat=_PRECISION, needs="logger", reweighs=True),
    "weighted-dr": Estimator(
        f.weighted_dr, uses_model=True, caveat=_PRECISION, needs="logger", reweighs=True
    ),
    "sips": _with(f.ips, "plain", "slate", None),
    "snsips": _with(f.snips, "plain", "slate", None),
    "iips": _with(f.ips, "slot", "slate", _INDEPENDENT),
    "sniips": _with(f.snips_by_position, "slot", "slate", _INDEPENDENT),
    "rips": _with(f.ips, "prefix", "slate", _CASCADE),
    "snrips": _with(f.snips_by_position, "prefix", "slate", _CASCADE),
    "cascade-dr": _with(f.dr, "prefix", "slate", _CASCADE),
    "pseudo-inverse": _with(
        f.ips,
        "additive",
        "slate",
        "It assumes that slots were drawn independently, and that their effects add up.",
    ),
    "kernel-ips": _smoothed(f.ips),
    "kernel-snips": _smoothed(f.snips),
    "kernel-dr": _smoothed(f.dr),
}


def default_estimator(study: Study, logged_only: bool) -> str:
    """The name of the one that decides a verdict."""
    if study.estimator:
        return _spelled(study.estimator)
    if study.continuous:
        return "kernel-dr"
    if study.interval == "bound":
        return "ips"
    return "snips" if logged_only else "dr"


def choose_estimators(study: Study) -> dict[str, Estimator]:
    standard = ["dm", "ips", "snips", "dr", "sndr"]
    own = {describe(given).strip("<>"): given for given in study.estimators if callable(given)}
    names = [_spelled(str(given)) for given in study.estimators if not callable(given)]
    deciding = [default_estimator(study, logged_only) for logged_only in (False, True)]
    if study.continuous:  # those given a bandwidth are not tuned as well
        asked = {name.partition(":")[0] for name in [*names, *deciding] if ":" in name}
        standard = [n for n in ("dm", "kernel-ips", "kernel-snips", "kernel-dr") if n not in asked]
    if clash := own.keys() & CATALOGUE.keys():
        raise DataError(f"The name {clash.pop()!r} is taken. Give your estimator another.")
    if len(own) + len(names) < len(study.estimators):
        raise DataError("Two of your estimator functions have the same name. Rename one.")
    chosen = {name: _custom(name, function) for name, function in own.items()}
    chosen = {n: _named(n, study) for n in [*standard, *names, *deciding] if n not in own} | chosen
    if "dm" in deciding:
        raise DataError("dm cannot decide a verdict: its error is unknown. Choose dr.")
    if study.interval == "bound" and (deciding[0] != "ips" or study.slate):
        raise DataError("The finite-sample bound is built on ips, for single, discrete actions.")
    return chosen


def suitable(study: Study) -> list[str]:
    """Every estimator that the study's log allows."""
    return [family for family in CATALOGUE if not _misfit(family, study)]


def _spelled(name: str) -> str:
    plain = name.strip().lower().replace("_", "-")
    return plain if plain.partition(":")[0] in CATALOGUE else name


def _named(name: str, study: Study) -> Estimator:
    family, colon, written = name.partition(":")
    if family not in CATALOGUE:
        close = nearest(family, CATALOGUE)
        raise DataError(
            f"There is no estimator {family!r}. {f'Did you mean {close!r}? ' if close else ''}"
            f"The estimators are {', '.join(CATALOGUE)}."
        )
    estimator = replace(CATALOGUE[family], name=name)
    if misfit := _misfit(family, study):
        raise DataError(misfit)
    return replace(estimator, parameter=_parameter(family, written)) if colon else estimator


def _misfit(family: str, study: Study) -> str | None:
    needs, weighting = CATALOGUE[family].needs, CATALOGUE[family].weighting
    if needs and not getattr(study, needs):
        return f"The estimator {family} needs the option --{needs}."
    if study.continuous and needs != "continuous" and family != "dm":
        return f"{family} is for discrete actions. Use kernel-ips, kernel-snips or kernel-dr."
    if study.slate and needs != "slate" and (needs or weighting != "plain"):
        return f"{family} is not for slates. Use sips, iips, rips or cascade-dr."
    return None


def _parameter(family: str, written: str) -> float:
    if not CATALOGUE[family].grid:
        raise DataError(f"The estimator {family} takes no parameter. Write it as {family}.")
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


def _custom(name: str, function: Callable[[Rows], Any]) -> Estimator:
    def formula(rows: Rows) -> Score:
        answer = function(rows)
        if isinstance(answer, Score):
            return answer
        if np.shape(answer) != rows.reward.shape:
            raise DataError(
                f"The estimator {name} must return a number for each row, or a Score built with "
                "ope_lib.estimators.mean and ratio: it sees one batch of the log at a time."
            )
        return mean(np.asarray(answer, float))

    caveat = "It is your own estimator: its interval leaves out any bias."
    return Estimator(formula, uses_model=True, caveat=caveat, name=name, reweighs=True)
