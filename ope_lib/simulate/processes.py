"""Markov decision processes with finitely many states, so that Q and each value are exact."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.simulate.worlds import act


@dataclass(frozen=True, eq=False)
class Process:
    """`moves` and `rewards` have a first axis of steps, or of 1 if they are the same in all."""

    states: pd.DataFrame  # each one's features
    start: Floats
    moves: Floats  # steps × states × actions × next states; with the rest, the episode ends
    rewards: Floats  # steps × states × actions: the means
    logger: Floats  # states × actions
    steps: int
    noise: float | None = None  # the deviation of a reward; without it, rewards are 0 or 1
    discount: float = 1.0

    def q(self, policy: Floats) -> Floats:
        """Steps × states × actions."""
        q = np.zeros((self.steps + 1, *policy.shape))
        for t in reversed(range(self.steps)):
            later = self.moves[t % len(self.moves)] @ np.vecdot(policy, q[t + 1])
            q[t] = self.rewards[t % len(self.rewards)] + self.discount * later
        return q[:-1]

    def value(self, policy: Floats) -> float:
        return float(self.start @ np.vecdot(policy, self.q(policy)[0]))

    def draw(self, episodes: int, seed: int) -> pd.DataFrame:
        """A row for each step, with its `state` and that one's features."""
        rng, count, frames = np.random.default_rng(seed), len(self.start), []
        episode, state = np.arange(episodes), rng.choice(count, episodes, p=self.start)
        cumulative = self.moves.cumsum(-1)
        for t in range(self.steps):
            action, propensity = act(rng, self.logger[state])
            mean = self.rewards[t % len(self.rewards), state, action]
            reward = rng.normal(mean, self.noise) if self.noise else rng.binomial(1, mean)
            columns = {"episode": episode, "step": t + 1, "state": state, "action": action}
            frames.append(pd.DataFrame(columns).assign(propensity=propensity, reward=reward))
            reached = cumulative[t % len(self.moves), state, action]
            state = (reached < rng.random((len(state), 1))).sum(1)
            episode, state = episode[state < count], state[state < count]
        log = pd.concat(frames).sort_values(["episode", "step"], ignore_index=True)
        return log.join(self.states, "state")
