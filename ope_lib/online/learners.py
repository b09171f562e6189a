"""What a learner is, and two examples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError
from ope_lib.kernels import compiled

Action = str | int  # whole numbers if all of the log's actions are

MOST_CELLS = 5_000_000  # actions × terms², in each copy of an example
SLOPE_PRECISION = 10.0  # the prior, in rows; an intercept's is 1
POSTERIOR_DRAWS = 16


class Context(dict[str, Any]):
    """A row's features by name. `vector` has a 1, then the numbers standardised and an indicator
    for each common label."""

    __slots__ = ("vector",)
    vector: Floats


class Learner(Protocol):
    """It may also have `start(actions, seed)`, which is called before each run."""

    def probabilities(
        self, context: Context, actions: Sequence[Action]
    ) -> Sequence[float] | Mapping[Any, float] | Floats:
        """Of the actions that are open to this row, in their order or by name. Most rows are not
        kept, so this must not count as a step."""

    def update(self, context: Context, action: Action, reward: float, probability: float) -> None:
        """One step: the learner took the action, with its own `probability`."""


class _Linear:
    """A ridge regression for each action, shrunk towards the mean reward so far."""

    def __init__(self, lower_is_better: bool = False) -> None:
        self.sign = -1.0 if lower_is_better else 1.0

    def start(self, actions: Sequence[Action], seed: int) -> None:
        self.actions, self.places = actions, {action: n for n, action in enumerate(actions)}
        self.every, self.random = np.arange(len(actions)), np.random.default_rng(seed)
        self.moments = np.zeros(3)  # of the rewards: their count, mean and squared deviations
        self.covariance = self.fits = np.empty((0, 0, 0))

    def update(self, context: Context, action: Action, reward: float, probability: float) -> None:
        place = self.places[action]
        state = self.covariance[place], self.fits[place], self.moments
        _observe(*state, context.vector, self.sign * reward)

    def _open(self, context: Context, actions: Sequence[Action]) -> Ints:
        if not self.fits.size:
            count, terms = len(self.actions), len(context.vector)
            if count * terms**2 > MOST_CELLS:
                raise DataError(
                    f"{count:,} actions with {terms:,} terms each are too many for this learner. "
                    "Name fewer features, or give a learner of your own."
                )
            prior = np.diag(np.r_[1, np.full(terms - 1, 1 / SLOPE_PRECISION)])
            self.covariance, self.fits = np.tile(prior, (count, 1, 1)), np.zeros((count, 2, terms))
        return self.every if actions is self.actions else np.array([*map(self.places.get, actions)])


class EpsilonGreedy(_Linear):
    """The action with the best prediction or, in a share `epsilon` of decisions, any action."""

    def __init__(self, epsilon: float = 0.1, lower_is_better: bool = False) -> None:
        if not 0 <= epsilon <= 1:
            raise DataError(f"Epsilon is {epsilon}. Give a share from 0 to 1.")
        super().__init__(lower_is_better)
        self.epsilon = float(epsilon)

    def probabilities(self, context: Context, actions: Sequence[Action]) -> Floats:
        places = self._open(context, actions)
        return _mostly_best(self.fits, self.moments, context.vector, places, self.epsilon)


class Thompson(_Linear):
    """Each action as often as it is the best under the Gaussian posterior."""

    def probabilities(self, context: Context, actions: Sequence[Action]) -> Floats:
        """Any number of draws gives the same learner. More of them give steadier weights."""
        places = self._open(context, actions)
        noise = self.random.standard_normal((POSTERIOR_DRAWS, len(places)))
        return _winners(self.covariance, self.fits, self.moments, context.vector, places, noise)


@compiled()
def _observe(covariance: Floats, fits: Floats, moments: Floats, x: Floats, reward: float) -> None:
    """Sherman and Morrison's update. `fits` regress the reward, and the constant 1."""
    gain = (covariance * x).sum(1)
    scale = 1 + (gain * x).sum()
    for side, target in enumerate((reward, 1.0)):
        fits[side] += gain * (target - (fits[side] * x).sum()) / scale
    covariance -= np.outer(gain, gain / scale)
    surprise = reward - moments[1]
    moments[0] += 1
    moments[1] += surprise / moments[0]
    moments[2] += surprise * (reward - moments[1])


@compiled()
def _advantages(fits: Floats, moments: Floats, x: Floats, places: Ints) -> Floats:
    """Each action's prediction, less the mean reward. None has any until rewards differ."""
    found = np.zeros(len(places))
    for slot, place in enumerate(places):
        for term in range(len(x) if moments[2] else 0):
            found[slot] += x[term] * (fits[place, 0, term] - moments[1] * fits[place, 1, term])
    return found


@compiled()
def _mostly_best(fits: Floats, moments: Floats, x: Floats, places: Ints, epsilon: float) -> Floats:
    advantages = _advantages(fits, moments, x, places)
    best = advantages == advantages.max()
    shares: Floats = best * (1 - epsilon) / best.sum() + epsilon / len(places)
    return shares


@compiled(fastmath={"reassoc"})
def _winners(
    covariance: Floats, fits: Floats, moments: Floats, x: Floats, places: Ints, noise: Floats
) -> Floats:
    variance = moments[2] / moments[0] if moments[2] else 1.0
    advantages, shares = _advantages(fits, moments, x, places), np.zeros(len(places))
    for slot, place in enumerate(places):
        doubt = 0.0
        for row in range(len(x)):
            for term in range(len(x)):
                doubt += x[row] * covariance[place, row, term] * x[term]
        for draw in range(len(noise)):
            noise[draw, slot] = advantages[slot] + noise[draw, slot] * np.sqrt(variance * doubt)
    for drawn in noise:
        shares[drawn.argmax()] += 1 / len(noise)
    return shares
