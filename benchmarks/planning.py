"""How often a log of the planned size gets the verdict `better`, when the lift is the planned one.

python -m benchmarks.planning [--pilots 10] [--logs 30] [CASE ...]
"""

import argparse

import numpy as np
import pandas as pd

import ope_lib

ACTIONS, RATE, LIFT, DIFFER, PILOT_ROWS = 8, 0.3, 0.03, 0.2, 20_000
POLICIES = {"old": "column:old", "new": "column:new"}
EVEN = {"uniform": 1.0}
CASES = {
    "as the pilot": {},
    "recommended": {"logger": "recommended"},
    "three candidates": {"logger": "recommended", "rivals": 2},
    "users": {"logger": "recommended", "unit": "user"},
    "days": {"logger": "recommended", "time": "time", "daily_rows": 500},
    "no baseline": {"pilot": {"old": 0.5, "uniform": 0.5}, "baseline": None},
    "no pilot": {"rate": RATE},
}


def draw(rows, shares, seed, unit=False, harmful=False, daily=500):
    """Production's pick earns RATE, and any third action less. Each candidate changes a fifth of
    the picks, its own fifth, for a lift of LIFT. Users have 20 rows, and differ in that lift.
    A `harmful` candidate's picks earn as little as any."""
    random = np.random.default_rng(seed)
    old, fifth = random.integers(ACTIONS, size=rows), random.integers(5, size=rows)
    names = ["new", "rival1", "rival2"]
    picks = {"old": old} | {name: (old + (fifth == n)) % ACTIONS for n, name in enumerate(names)}
    chances = np.full((rows, ACTIONS), shares.get("uniform", 0) / ACTIONS)
    for name in shares.keys() - {"uniform"}:
        chances[np.arange(rows), picks[name]] += shares[name]
    action = (chances.cumsum(1) < random.random((rows, 1))).sum(1).clip(max=ACTIONS - 1)
    user = np.arange(rows) // 20
    taste = random.choice([-0.4, 0.4], rows)[user] * unit
    gain = np.where(
        (action == (old + 1) % ACTIONS) & (fifth < 3 * (not harmful)), LIFT / DIFFER + taste, -0.1
    )
    reward = random.random(rows) < RATE + np.where(action == old, 0, gain)
    log = pd.DataFrame(picks).assign(action=action, reward=reward * 1.0)
    log["propensity"] = chances[np.arange(rows), action].clip(max=1)
    log["time"] = pd.Timestamp("2026-03-02") + pd.to_timedelta(np.arange(rows) / daily, "D")
    return log.assign(user=user) if unit else log


def measure(pilots, logs, logger=None, rivals=0, pilot=EVEN, rate=None, **options):
    policies = POLICIES | {f"rival{n + 1}": f"column:rival{n + 1}" for n in range(rivals)}
    options = {"policies": policies, "baseline": "old"} | options
    world, detect = {"unit": "unit" in options}, LIFT
    if options["baseline"] is None:  # the logger loses what it explores
        options["policies"] = {"new": "column:new"}
        detect += 0.5 * (0.1 * (ACTIONS - 1.6) - 0.6 * LIFT / DIFFER) / ACTIONS
    found = []
    for seed in range(pilots):
        if rate:
            plan = ope_lib.plan(rate=rate, actions=ACTIONS, disagreement=DIFFER, detect=detect)
        else:
            plan = ope_lib.plan(draw(PILOT_ROWS, pilot, seed, **world), detect=detect, **options)
        size = getattr(plan, logger) if logger else plan
        fresh = (
            draw(size.rows, size.shares if logger else pilot, [seed, n, 1], **world)
            for n in range(logs)
        )
        better = [
            ope_lib.evaluate(log, **options).policy("new").verdict == "better" for log in fresh
        ]
        saving = plan.epsilon_greedy.rows / plan.recommended.rows
        found.append((size.rows, np.mean(better), saving))
    rows, power, saving = np.array(found).T
    return rows.mean(), power.mean(), saving.min()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--pilots", type=int, default=10)
    parser.add_argument("--logs", type=int, default=30)
    args = parser.parse_args()
    print("Planned rows; their power; and how many more epsilon-greedy needs at the same cost")
    for name in args.cases:
        rows, power, saving = measure(args.pilots, args.logs, **CASES[name])
        print(f"{name:18}{rows:8,.0f} rows{power:8.1%}  at least {saving:.1f} times", flush=True)
    pilot = draw(PILOT_ROWS, EVEN, 0, harmful=True)
    plan = ope_lib.plan(pilot, POLICIES, baseline="old", detect=LIFT)
    print(f"A harmful candidate: {plan.epsilon_greedy.rows / plan.recommended.rows:.1f} times")
