"""A learner run live in a simulated world: the truth that a replay estimates."""

from __future__ import annotations

from typing import Any

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.online.copies import fresh, prototype
from ope_lib.online.learners import Context
from ope_lib.simulate.examples import Simulation
from ope_lib.simulate.worlds import Draw, World

DEMO_LEARNER = "thompson"


def demo_draw(rows: int, seed: int) -> Draw:
    return World(rows, 5, logger_sharpness=0.7, exploration=0.02).draw(seed)


def demo_log(rows: int, seed: int) -> Simulation:
    """Five offers, from a logger that has some idea, and that seldom tries some of them."""
    log = demo_draw(rows, seed).log
    return Simulation(
        log.assign(time=np.datetime64("2026-03-02T00:00:00") + 20 * log.index.values), {}
    )


def run_live(
    learner: Any, x: Floats, expected: Floats, rewards: Floats, offered: Any, seed: int
) -> Floats:
    """Each step's expected reward. `x` is standardised, and the others are rows × actions."""
    random, actions = np.random.default_rng([seed, 1]), tuple(range(expected.shape[1]))
    playing, context = fresh(prototype(learner, False), actions, seed), Context()
    values, levels = np.empty(len(x)), random.random(len(x))
    for step, context.vector in enumerate(np.column_stack([np.ones(len(x)), x])):
        menu = actions if offered is None else tuple(np.flatnonzero(offered[step]).tolist())
        dist = np.asarray(playing.probabilities(context, menu))
        values[step] = dist @ expected[step].take(menu)
        slot = min(int(dist.cumsum().searchsorted(levels[step], "right")), len(menu) - 1)
        playing.update(context, menu[slot], rewards[step, menu[slot]], dist[slot])
    return values


def demo_truth(steps: int, runs: int) -> float:
    values = []
    for seed in range(1, runs + 1):
        draw = demo_draw(steps, seed)
        x, expected = draw.log.filter(like="x").to_numpy(), draw.expected_reward
        clicks = np.random.default_rng(seed).random(expected.shape) < expected
        values.append(run_live(DEMO_LEARNER, x, expected, clicks.astype(float), None, seed).mean())
    return float(np.mean(values))
