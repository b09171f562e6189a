"""A simulated log for each kind of study. Each has an example study file of the same name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from ope_lib.arrays import Floats
from ope_lib.simulate.processes import Process
from ope_lib.simulate.worlds import World, act, explore, features, softmax

TRUTH_ROWS = 300_000


@dataclass(frozen=True, eq=False)
class Simulation:
    log: pd.DataFrame
    expected: dict[str, float]  # each candidate's expected reward, on this log's contexts
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # other files, by name


def banners(rows: int, seed: int) -> Simulation:
    """Four banners, shown for two weeks to visitors who come back."""
    rng, names = np.random.default_rng(seed), ["sale", "new_in", "free_shipping", "none"]
    visitor = rng.integers(max(rows // 3, 1), size=rows)
    age, mood = rng.integers(18, 75, rows)[visitor], rng.normal(0, 0.4, rows)[visitor]
    device = rng.choice(["phone", "desktop", "tablet"], rows, p=[0.55, 0.35, 0.1])
    basket = rng.gamma(2, 20, rows).round(2)
    young, on_phone, full = (45 - age) / 20, device == "phone", np.log1p(basket) - 3.5
    appeal = np.column_stack(
        [0.5 * on_phone - 0.4 * full, 0.6 * young, 0.6 * full, np.full(rows, -0.7)]
    )
    click = expit(-2.4 + mood[:, None] + appeal)
    logger = explore(softmax(0.4 * appeal + [0.8, 0, 0, -0.4]), 0.15)
    new = explore(softmax(appeal, 5), 0.05)
    action, propensity = act(rng, logger)
    seconds = np.sort(rng.integers(14 * 86_400, size=rows))
    log = pd.DataFrame(
        {
            "time": pd.Timestamp("2026-03-02") + pd.to_timedelta(seconds, "s"),
            "visitor_id": visitor,
            "age": age,
            "device": device,
            "basket": basket,
            "banner": np.array(names)[action],
            "propensity": propensity,
            "click": _events(rng, click[np.arange(rows), action]),
        }
    ).join(pd.DataFrame(new, columns=names).add_prefix("p_"))
    expected = {
        "personal": _value(new, click),
        "always_sale": click[:, 0].mean(),
        "no_banner": click[:, 3].mean(),
    }
    return Simulation(log, expected)


def large_weights(rows: int, seed: int) -> Simulation:
    """A logger that seldom explores, and a candidate that often disagrees with it."""
    world = World(rows, 10, logger_sharpness=4, exploration=0.05, candidate_sharpness=4)
    draw = world.draw(seed)
    log = draw.log.join(pd.DataFrame(draw.candidate).add_prefix("p_"))
    return Simulation(log, {"new": _value(draw.candidate, draw.expected_reward)})


def embeddings(rows: int, seed: int) -> Simulation:
    """A thousand items, of which only the category matters, under a logger that knows neither."""
    fixed, rng, items, kinds = np.random.default_rng(0), np.random.default_rng(seed), 1000, 10
    x = rng.normal(size=(rows, 3))
    click = expit(x @ fixed.normal(0, 0.6, (3, kinds)) - 1)
    item = rng.integers(items, size=rows)
    pick = click.argmax(1) + kinds * rng.integers(items // kinds, size=rows)
    reward = _events(rng, click[np.arange(rows), item % kinds])
    log = features(x).assign(action=item, propensity=1 / items, reward=reward, pick=pick)
    table = pd.DataFrame(
        {"action": range(items), "category": [f"c{i % kinds}" for i in range(items)]}
    )
    return Simulation(log, {"new": click.max(1).mean()}, {"embeddings-items.csv": table})


def loggers(rows: int, seed: int) -> Simulation:
    """Two policies were live: one close to the candidate, and one far from it."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    appeal = x @ fixed.normal(0, 0.6, (3, 5))
    click, new = expit(appeal - 1), softmax(appeal, 3)
    near, far = explore(softmax(appeal, 1.5), 0.1), explore(softmax(-appeal, 2), 0.1)
    is_near = rng.random(rows) < 0.4
    action, propensity = act(rng, np.where(is_near[:, None], near, far))
    reward = _events(rng, click[np.arange(rows), action])
    log = features(x).assign(
        logger=np.where(is_near, "near", "far"), action=action, propensity=propensity, reward=reward
    )
    tables = {"p_": new, "near_": near, "far_": far}
    policies = [pd.DataFrame(table).add_prefix(prefix) for prefix, table in tables.items()]
    return Simulation(pd.concat([log, *policies], axis=1), {"new": _value(new, click)})


def slates(rows: int, seed: int) -> Simulation:
    """Three slots, each filled from six items. A good item draws clicks from the slot below."""
    fixed, rng, count, slots = np.random.default_rng(0), np.random.default_rng(seed), rows // 3, 3
    x = rng.normal(size=(count, 3))
    appeal = x @ fixed.normal(0, 0.6, (3, 6))
    click, logger, new = expit(appeal - 1), explore(softmax(appeal, 0.3), 0.2), softmax(appeal, 1.5)
    frames, expected = [], np.zeros(count)
    above, usual_above, usual = np.zeros(count), np.zeros(count), np.vecdot(new, click)
    for slot in range(slots):
        action, propensity = act(rng, logger)
        own = click[np.arange(count), action]
        reward = _events(rng, 0.8**slot * own * (1 - 0.3 * above))
        frame = features(x).assign(slate=range(count), position=slot + 1)
        frame = frame.assign(action=action, propensity=propensity, reward=reward)
        frames.append(frame.join(pd.DataFrame(new).add_prefix("p_")))
        expected += 0.8**slot * usual * (1 - 0.3 * usual_above)
        above, usual_above = own, usual
    log = pd.concat(frames).sort_values(["slate", "position"], ignore_index=True)
    return Simulation(log, {"new": expected.mean()})


def prices(rows: int, seed: int) -> Simulation:
    """Prices drawn around 20, and a candidate that charges by willingness to pay."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    worth = 22 + 3 * x[:, 0] + 2 * x[:, 1]

    def demand(price: Floats) -> Floats:
        return np.asarray(expit((worth - price) / 4))

    price, proposed = rng.normal(20, 4, rows), 18 + 0.6 * (worth - 22)
    density = np.exp(-(((price - 20) / 4) ** 2) / 2) / (4 * np.sqrt(2 * np.pi))
    revenue = price * _events(rng, demand(price))
    log = features(x).assign(price=price, density=density, revenue=revenue, proposed=proposed)
    return Simulation(log, {"new": (proposed * demand(proposed)).mean()})


def journeys(rows: int, seed: int) -> Simulation:
    """Up to six visits of a customer. A coupon sells now, but teaches people to wait for one."""
    habit, keen = (each.reshape(-1, 1) for each in np.indices((4, 3)))
    coupon, state = np.array([0, 1]), np.arange(12)[:, None]
    buys = expit(-0.8 + 0.5 * keen + 0.7 * coupon - 0.7 * habit)
    moves = np.zeros((12, 2, 12))
    after = 3 * np.minimum(habit + coupon, 3) + keen
    moves[state, coupon, after] = expit(1.6 + 0.3 * keen + 0.2 * coupon - 0.3 * habit)
    states = pd.DataFrame({"coupons_had": habit[:, 0], "keenness": keen[:, 0]})
    logger = softmax((0.2 - 0.3 * keen) * coupon)
    process = Process(states, (habit[:, 0] == 0) / 3, moves[None], buys[None], logger, 6)
    offers = {"generous": np.tile([0.2, 0.8], (12, 1)), "never": np.tile([1.0, 0], (12, 1))}
    log = process.draw(rows // 4, seed).drop(columns="state")
    log["action"] = np.array(["none", "coupon"])[log["action"]]
    log = log.rename(columns={"episode": "customer", "step": "visit", "reward": "order"})
    expected = {name: process.value(policy) for name, policy in offers.items()}
    return Simulation(log.assign(p_none=0.2, p_coupon=0.8), expected)


EXAMPLES: dict[str, Callable[[int, int], Simulation]] = {
    "banners": banners,
    "large-weights": large_weights,
    "embeddings": embeddings,
    "loggers": loggers,
    "slates": slates,
    "journeys": journeys,
    "prices": prices,
}


@cache
def true_values(example: str) -> dict[str, float]:
    return EXAMPLES[example](TRUTH_ROWS, 2**31).expected


def _events(rng: np.random.Generator, chance: Floats) -> np.ndarray:
    return (rng.random(len(chance)) < chance).astype(int)


def _value(policy: Floats, expected: Floats) -> float:
    return float(np.vecdot(policy, expected).mean())
