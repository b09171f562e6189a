"""Worlds of single decisions, each hard for an estimator in its own way."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from ope_lib.arrays import Floats, Ints

FEATURES = 8


@dataclass(frozen=True, eq=False)
class Draw:
    """A log, and the matrices (rows × actions) behind it."""

    log: pd.DataFrame  # x0 to x7, action, propensity, reward, and user where users repeat
    candidate: Floats
    logger: Floats
    expected_reward: Floats


@dataclass(frozen=True)
class World:
    rows: int
    actions: int
    reward: str = "click"  # or "revenue", or "gaussian"
    intercept: float = -1.0
    curvature: float = 0.5  # the size of the part that no linear model fits
    logger_sharpness: float = 1.0
    exploration: float = 0.2
    candidate_sharpness: float = 2.0  # infinity always picks the top score
    candidate_shift: float = 1.0  # how far the candidate's scores are from the logger's
    rows_per_user: int = 1
    offset: float = 0.0
    world_seed: int = 0

    def draw(self, seed: int) -> Draw:
        rng = np.random.default_rng([self.world_seed, seed, 1])
        x, mood = self._contexts(rng, self.rows)
        logger, candidate, expected = self._matrices(x, mood)
        action, propensity = act(rng, logger)
        reward = self._rewards(rng, expected[np.arange(self.rows), action])
        log = features(x).assign(action=action, propensity=propensity, reward=reward)
        if self.rows_per_user > 1:
            log["user"] = np.arange(self.rows) // self.rows_per_user
        return Draw(log, candidate, logger, expected)

    @cached_property
    def truth(self) -> tuple[float, float]:
        """The candidate's value, and its lift over the logger, in the population."""
        rng, values = np.random.default_rng([self.world_seed, 2]), []
        for _ in range(20):
            logger, candidate, expected = self._matrices(
                *self._contexts(rng, 1_000_000 // self.actions)
            )
            values.append([np.vecdot(policy, expected).mean() for policy in (candidate, logger)])
        value, logged = np.mean(values, 0)
        return float(value), float(value - logged)

    def _contexts(self, rng: np.random.Generator, rows: int) -> tuple[Floats, Floats]:
        """The features, and each user's mood, which is not logged."""
        x = rng.normal(size=(rows, FEATURES))
        if self.rows_per_user == 1:
            return x, np.zeros((rows, 1))
        user = np.arange(rows) // self.rows_per_user
        traits = rng.normal(size=(user[-1] + 1, 5))[user]
        x[:, :4] = traits[:, :4]
        return x, 1.5 * traits[:, 4:]

    def _matrices(self, x: Floats, mood: Floats) -> tuple[Floats, Floats, Floats]:
        rng = np.random.default_rng([self.world_seed, 0])
        taste, error, shift = rng.normal(size=(3, FEATURES, self.actions)) / np.sqrt(FEATURES)
        appeal, phase = rng.normal(size=(2, self.actions))
        linear = x @ taste + 0.5 * appeal
        curved = np.sin(2 * x[:, :1] + phase) + x[:, 1:2] * x[:, 2:3] + (x[:, 3:4] > 0.5)
        score = self.intercept + linear + 0.7 * x[:, 4:5] + self.curvature * curved + mood
        expected = score + self.offset if self.reward == "gaussian" else self._scale * expit(score)
        belief = 0.5 * linear + x @ error
        logger = explore(softmax(belief, self.logger_sharpness), self.exploration)
        insight = belief + self.candidate_shift * (linear + 0.5 * x @ shift - 0.5 * belief)
        return logger, softmax(insight, self.candidate_sharpness), expected

    @property
    def _scale(self) -> float:
        return 50.0 if self.reward == "revenue" else 1.0

    def _rewards(self, rng: np.random.Generator, mean: Floats) -> Floats:
        if self.reward == "gaussian":
            return mean + rng.normal(size=len(mean))
        bought = (rng.random(len(mean)) < mean / self._scale).astype(float)
        if self.reward == "click":
            return bought
        spent: Floats = bought * self._scale * rng.lognormal(-0.5, 1.0, len(mean))
        return spent


def features(x: Floats) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("x")


def softmax(scores: Floats, sharpness: float = 1.0) -> Floats:
    gap = scores - scores.max(-1, keepdims=True)
    odds = (gap == 0).astype(float) if np.isinf(sharpness) else np.exp(sharpness * gap)
    shares: Floats = odds / odds.sum(-1, keepdims=True)
    return shares


def explore(policy: Floats, share: float) -> Floats:
    mixed: Floats = (1 - share) * policy + share / policy.shape[-1]
    return mixed


def act(rng: np.random.Generator, policy: Floats) -> tuple[Ints, Floats]:
    """An action drawn for each row, and its probability."""
    action = (policy.cumsum(1) < rng.random((len(policy), 1))).sum(1).clip(max=policy.shape[1] - 1)
    return action, policy[np.arange(len(policy)), action]


WORLDS = {
    "clicks": World(5_000, 10),
    "small": World(400, 4, candidate_sharpness=np.inf),
    "rare-clicks": World(20_000, 10, intercept=-6.5),
    "heavy-weights": World(
        4_000, 20, logger_sharpness=np.inf, exploration=0.05, candidate_sharpness=np.inf
    ),
    "revenue": World(8_000, 8, reward="revenue", intercept=-3.5),
    "repeat-users": World(6_000, 6, rows_per_user=20, candidate_shift=0.5),
    "offset": World(3_000, 10, reward="gaussian", offset=100.0),
    "curved": World(10_000, 10, reward="gaussian", curvature=2.0),
    "many-actions": World(15_000, 100, reward="gaussian"),
    "near-tie": World(3_000, 10, candidate_shift=0.02, candidate_sharpness=1.0, exploration=0.01),
}
