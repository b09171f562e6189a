"""A formula, with the weights that it uses and, if it has one, its parameter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ope_lib.estimators.rows import Rows, Weighting
from ope_lib.inference.intervals import standard_error
from ope_lib.inference.score import Score

Variants = dict[float | None, Score]  # by parameter, least biased first


@dataclass(frozen=True)
class Estimator:
    formula: Callable[..., Score]  # of Rows, and of the parameter if there is a grid
    weighting: Weighting = "plain"
    uses_model: bool = False
    caveat: str | None = None  # its bias, or an assumption beyond right propensities
    needs: str | None = None  # the Study option without which it makes no sense
    grid: tuple[float, ...] = ()  # the parameters to tune over, least biased first
    parameter: float | None = None  # if the user fixed it
    name: str = ""
    reweighs: bool = False  # gives rewards other weights than those of its weighting

    @property
    def audited(self) -> Weighting:
        """The weights to hold to the audit, which wants some that are positive and average 1."""
        substitutes: dict[Weighting, Weighting] = {"match": "plain", "additive": "slot"}
        return substitutes.get(self.weighting, self.weighting)

    @property
    def needs_only_weights(self) -> bool:
        """So the candidate's probability of the logged action is enough."""
        return not self.uses_model and self.weighting != "ratio"

    def variants(self, rows: Rows, scale: float = 1.0) -> Variants:
        """`scale` is the unit in which the grid is given."""
        rows = rows.weighted(rows.weights.get(self.weighting, rows.weight))
        if not self.grid:
            return {None: self.formula(rows)}
        grid = [scale * step for step in self.grid] if self.parameter is None else [self.parameter]
        return {parameter: self.formula(rows, parameter) for parameter in grid}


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
