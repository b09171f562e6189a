"""The default reward model: additive, blended with boosted trees if they explain what it left."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ope_lib.models.additive.links import fit_smooth
from ope_lib.models.composite import blend, predict_logged
from ope_lib.models.examples import Examples, Features, RewardModel
from ope_lib.models.screening import has_structure
from ope_lib.models.subsampling import (
    held_out,
    relative_weights,
    sample_for_screening,
    sample_for_trees,
)

FEWEST_ROWS_TO_BOOST = 500
FEWEST_UNITS_TO_BOOST = 50
SMALLEST_GAIN = 0.003  # the share of held-out squared error that trees must remove
LARGEST_CORRECTION = 1.5


def fit_auto(examples: Examples, seed: int) -> RewardModel:
    smooth = fit_smooth(examples, curved=True)
    if (
        len(examples.reward) < FEWEST_ROWS_TO_BOOST
        or np.count_nonzero(np.bincount(examples.group)) < FEWEST_UNITS_TO_BOOST
        or not _leaves_structure(smooth, examples)
    ):
        return smooth
    return _with_trees(smooth, sample_for_trees(examples), seed)


def _leaves_structure(model: RewardModel, examples: Examples) -> bool:
    """Testing first saves the time that trees take, and that of importing scikit-learn."""
    if not (examples.context.levels or examples.actions.levels or examples.pair.size):
        return False
    sample = sample_for_screening(examples)
    residual = relative_weights(sample) * (sample.reward - predict_logged(model, sample))
    logged = sample.actions.where(sample.action).beside(Features.of_numbers(sample.pair))
    return has_structure(sample.context.beside(logged), sample.action, sample.group, residual)


def _with_trees(smooth: RewardModel, examples: Examples, seed: int) -> RewardModel:
    """Trees can correct the additive model or stand in for it; held-out units set the blend.

    Both are needed. Residuals hide the first split of a deep interaction from a greedy tree.
    """
    from scipy.optimize import lsq_linear

    from ope_lib.models.boosting import boost

    held = held_out(examples.group, seed)
    # `smooth` has seen the held rows, so a twin that has not is judged in its place.
    twin = fit_smooth(examples.where(~held), curved=True)
    fitted = predict_logged(twin, examples)
    residuals = replace(examples, reward=examples.reward - fitted)
    correction, rival = boost(residuals, held, seed), boost(examples, held, seed)

    check = residuals.where(held)
    root = np.sqrt(relative_weights(check)) / examples.reward.std()
    moves = [predict_logged(correction, check), predict_logged(rival, check) - fitted[held]]
    wanted = root * check.reward
    best = lsq_linear((root * moves).T, wanted, bounds=(0, [LARGEST_CORRECTION, 1]), method="bvls")
    if best.fun @ best.fun > (1 - SMALLEST_GAIN) * (wanted @ wanted):
        return smooth
    return blend((1 - best.x[1], smooth), (best.x[0], correction), (best.x[1], rival))
