"""The estimators for discrete actions that need only the plain weight. Settings add theirs."""

from __future__ import annotations

from collections.abc import Callable

from ope_lib.arrays import Floats
from ope_lib.estimators import formulas as f
from ope_lib.estimators.estimator import Estimator
from ope_lib.estimators.rows import Rows
from ope_lib.inference.score import Score

Formula = Callable[[Rows], Score]

_CAPS = (1e12, 1000.0, 300.0, 100.0, 50.0, 20.0, 10.0, 5.0, 2.0)
_SQUARED_CAPS = tuple(cap**2 for cap in _CAPS)
_STRENGTHS = tuple(1 / cap for cap in _CAPS)

_SHRUNK = "It shrinks large weights, a bias that its interval allows for only if it is tuned."


def _shrunk(
    formula: Formula, change: Callable[[Floats, float], Floats], grid: tuple[float, ...]
) -> Estimator:
    return Estimator(
        lambda rows, parameter: formula(rows.weighted(change(rows.weight, parameter))),
        uses_model=formula is f.dr,
        caveat=_SHRUNK,
        grid=grid,
    )


def weighted(
    formula: Formula, weighting: str, caveat: str | None = None, needs: str | None = None
) -> Estimator:
    """One of the standard formulas, with another kind of weight."""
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
}
