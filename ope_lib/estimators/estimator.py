"""A formula, with the weights that it uses and, if it has one, its parameter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ope_lib.estimators.rows import Rows
from ope_lib.inference.intervals import standard_error
from ope_lib.inference.score import Score

Variants = dict[float | None, Score]  # by parameter, least biased first


@dataclass(frozen=True)
class Estimator:
    formula: Callable[..., Score]  # of Rows, and of the parameter if there is a grid
    weighting: str = "plain"  # the kind of weight, which the setting works out
    uses_model: bool = False
    caveat: str | None = None  # its bias, or an assumption beyond right propensities
    needs: str | None = None  # the Study option without which it makes no sense
    grid: tuple[float, ...] = ()  # the parameters to tune over, least biased first
    parameter: float | None = None  # if the user fixed it
    name: str = ""
    reweighs: bool = False  # gives rewards other weights than those of its weighting
    audited_as: str | None = None  # the audit wants weights that are positive and average 1
    warier: int = 100  # steps back along its grid, to a variant whose interval it must also hold
    borrows: bool = False  # from similar actions, so the log need not cover each
    needs_uniform: bool = False  # a logger that chose uniformly
    users_own: bool = False  # so production's value under it may not be the mean reward

    @property
    def audited(self) -> str:
        return self.audited_as or self.weighting

    @property
    def needs_only_weights(self) -> bool:
        """So the candidate's probability of the logged action is enough."""
        return not self.uses_model and self.weighting != "ratio"

    def variants(self, rows: Rows) -> Variants:
        rows = rows.weighted(rows.weights.get(self.weighting, rows.weight))
        if not self.grid:
            return {None: self.formula(rows)}
        tuned = [rows.bandwidth * step for step in self.grid]
        grid = tuned if self.parameter is None else [self.parameter]
        return {parameter: self.formula(rows, parameter) for parameter in grid}


@dataclass(frozen=True)
class Estimators:
    """Those that a study reports, by name, and the one behind each candidate's verdict."""

    reported: dict[str, Estimator]
    deciding: dict[str, Estimator]

    @property
    def weightings(self) -> set[str]:
        return {estimator.weighting for estimator in self.reported.values()}


def select(variants: Variants) -> float | None:
    """SLOPE (Su et al., 2020; Tucker and Lee, 2021) admits more bias while the estimate stays
    within the noise of every less biased one. Of those admitted, take the least estimated error:
    SLOPE's own choice, the last, shrinks too far when all variants share most of their noise."""
    if len(variants) == 1:
        return next(iter(variants))
    admitted: dict[float | None, tuple[float, float]] = {}
    for parameter, score in variants.items():
        value, noise = score.value, standard_error(score)
        if not (np.isfinite(value) and noise > 0):
            continue
        if any(
            abs(value - seen) > noise + (6**0.5 - 1) * error for seen, error in admitted.values()
        ):
            break
        admitted[parameter] = value, noise
    least_biased = next(iter(admitted or variants))

    def squared_error(parameter: float | None) -> float:
        gap = variants[parameter] - variants[least_biased]
        return float(
            max(gap.value**2 - standard_error(gap) ** 2 / 2, 0) + admitted[parameter][1] ** 2
        )

    return min(admitted, key=squared_error, default=least_biased)
