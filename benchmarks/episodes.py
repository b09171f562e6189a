"""Episodes: error and coverage on worlds with known truth, and agreement and speed beside scope-rl.

python -m benchmarks.episodes accuracy [--logs 100] [--given] [WORLD ...]
python -m benchmarks.episodes peer PYTHON [--record]

PYTHON is that of an environment with scope-rl 0.2.1. With --given, ope gets the true Q.
"""

import argparse
import json
import resource
import subprocess
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit

import ope_lib
from ope_lib.simulate.processes import Process
from ope_lib.simulate.worlds import explore, softmax

FIXTURE = Path(__file__).parents[1] / "tests/fixtures/scope-rl.json"
PEER = """
import json, resource, sys, time
import numpy as np
from scope_rl.ope import discrete as d
data = {key: value[()] for key, value in np.load(sys.argv[1]).items()}
data |= {"step_per_trajectory": int(data["step_per_trajectory"]), "gamma": float(data["gamma"])}
kinds = {"fqe": d.DirectMethod, "pdis": d.PerDecisionImportanceSampling, "dr": d.DoublyRobust,
         "wpdis": d.SelfNormalizedPDIS, "wdr": d.SelfNormalizedDR}
def timed(method, **more):
    start = time.process_time()
    found = {name: getattr(kind(), method)(**data, **more) for name, kind in kinds.items()}
    return found, time.process_time() - start
points, seconds = timed("estimate_policy_value")
seconds = {"points": seconds, "t intervals": timed("estimate_interval", ci="ttest")[1]}
if sys.argv[2:]:
    seconds["default intervals"] = timed("estimate_interval", random_state=0)[1]
print(json.dumps([points, seconds]))
"""


def tabular(states=12, actions=3, steps=6, tables=1, shift=0.6, coded=str, seed=0, **more):
    """Random tables. With several `tables`, each step has its own."""
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.full(states, 0.3), (tables, states, actions))
    rewards = rng.beta(1.5, 3, (tables, states, 1)) * rng.uniform(0.3, 1, (tables, states, actions))
    liking = rng.normal(0, 0.5, (states, actions))
    labels = pd.DataFrame({"x": [f"s{s}" if coded is str else s for s in range(states)]})
    start, logger = np.full(states, 1 / states), softmax(liking)
    world = Process(labels, start, moves, rewards, logger, steps, **more)
    return world, softmax(liking + shift * rng.normal(size=liking.shape))


def continuous(steps=8, churn=False, level=0.0, at_end=False, shift=0.8, **more):
    """Two measurements on a fine grid. Actions move one of them, and may end the episode."""
    grid = np.linspace(-3, 3, 25)
    x, y = (each.ravel()[:, None] for each in np.meshgrid(grid, grid, indexing="ij"))
    push = np.array([-0.4, 0.0, 0.4])

    def near(centre, spread):
        return softmax(-(((grid - centre.reshape(-1, 1)) / spread) ** 2) / 2)

    moves = near(0.8 * x + push + 0.2 * np.tanh(y), 0.4)[:, :, None]
    moves = (moves * near(0.7 * y + 0 * push, 0.6)[:, None]).reshape(1, len(x), 3, -1)
    if churn:
        moves = moves * expit(1.3 + 0.7 * x + 1.5 * push)[..., None]
    rewards = np.sin(x) + 0.3 * x * y - push * (1 + y) + level
    rewards = (rewards if more.get("noise") else expit(rewards))[None]
    if at_end:
        rewards = rewards * (np.arange(steps) == steps - 1)[:, None, None]
    start = np.exp(-(x**2 + y**2) / 2).ravel()
    states, liking = pd.DataFrame({"x": x[:, 0], "y": y[:, 0]}), push * y
    world = Process(states, start / start.sum(), moves, rewards, softmax(liking), steps, **more)
    return world, softmax(liking + shift * push * (1 - x))


def greedy():
    world, candidate = tabular(actions=2, steps=4, noise=0.3, seed=3)
    return world, explore(candidate, 0).round()


WORLDS = {  # with the number of episodes in a log
    "tabular": (lambda: tabular(noise=0.2), 2000),
    "tabular, as numbers, few episodes": (lambda: tabular(coded=int, noise=0.2, seed=1), 500),
    "new tables at each step": (lambda: tabular(6, steps=4, tables=4, noise=0.1, seed=2), 2000),
    "deterministic candidate": (greedy, 2000),
    "continuous": (lambda: continuous(noise=0.5, level=5, discount=0.9), 2000),
    "reward at the end": (lambda: continuous(steps=5, at_end=True), 2000),
    "churn": (lambda: continuous(steps=30, churn=True, shift=0.5), 3000),
    "churn, rare events": (lambda: continuous(steps=10, churn=True, level=-4), 3000),
    "long": (lambda: continuous(steps=50, noise=1, shift=0.3, discount=0.98), 500),
}


@cache
def world(name):
    process, candidate = WORLDS[name][0]()
    return process, candidate, process.q(candidate)


def study(name, seed, episodes=None):
    """The options, and the true Q of each row."""
    process, candidate, q = world(name)
    log = process.draw(episodes or WORLDS[name][1], seed)
    options = {"log": log.drop(columns="state"), "policies": {"new": candidate[log.state]}}
    options |= {"episode": "episode", "step": "step", "discount": process.discount}
    return options | {"features": list(process.states)}, q[log.step - 1, log.state]


def accuracy(name, logs, given):
    process, candidate, _ = world(name)
    value, lines = process.value(candidate), []
    lift = value - process.value(process.logger)
    for seed in range(logs):
        options, q = study(name, seed)
        best = ope_lib.evaluate(**options, predictions=q).policy()
        found = best if given else ope_lib.evaluate(**options).policy()
        lines.append(
            {
                **{key: (each.point - value) ** 2 for key, each in found.estimates.items()},
                "true Q": (best.value.point - value) ** 2,
                "value covered": found.value.low <= value <= found.value.high,
                "lift covered": found.lift.low <= lift <= found.lift.high,
                "unreliable": found.verdict == "unreliable",
            }
        )
    means = pd.DataFrame(lines).mean()
    means[list(found.estimates)] /= means.pop("true Q")
    return means.rename(name)


def beside_peer(python, name, episodes, *more):
    """Ours and scope-rl's, on a Q that is off. Each has its points, and its seconds."""
    options, q = study(name, 0, episodes)
    q = (q + np.random.default_rng(0).normal(0, 0.3, q.shape)).round(3)
    log, options = options["log"], options | {"features": [], "predictions": q}
    with TemporaryDirectory() as folder:
        np.savez(
            file := Path(folder, "log.npz"),
            step_per_trajectory=log.step.max(),
            gamma=options["discount"],
            action=log.action,
            reward=log.reward.astype(float),
            pscore=log.propensity,
            evaluation_policy_action_dist=options["policies"]["new"],
            state_action_value_prediction=q,
        )
        theirs = subprocess.check_output([python, "-c", PEER, file, *more]).splitlines()[-1]
    start = time.process_time()
    ours = {key: e.point for key, e in ope_lib.evaluate(**options).policy().estimates.items()}
    return options, ours, time.process_time() - start, *json.loads(theirs)


def peer(python, record):
    cases = []
    for name, episodes in ("tabular", 10), ("deterministic candidate", 8), ("continuous", 8):
        options, ours, _, theirs, _ = beside_peer(python, name, episodes)
        print(name, "differs by", max(abs(ours[key] - theirs[key]) for key in theirs))
        columns = options["log"][["episode", "step", "action", "propensity", "reward"]]
        arrays = {"candidate": options["policies"]["new"], "q": options["predictions"]}
        case = {"log": columns.to_dict("list"), "discount": options["discount"], "points": theirs}
        cases.append(case | {key: array.tolist() for key, array in arrays.items()})
    if record:
        FIXTURE.write_text(json.dumps(cases) + "\n")
    options, ours, seconds, theirs, their_seconds = beside_peer(python, "tabular", 166_667, "all")
    print("a million steps differ by", max(abs(ours[key] - theirs[key]) for key in theirs))
    print(f"CPU seconds: ours {seconds:.2f}, scope-rl's {their_seconds}")
    start = time.process_time()
    ope_lib.evaluate(**options | {"features": "x", "predictions": None})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"fitting Q: {time.process_time() - start:.1f} CPU seconds; peak of all {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["accuracy", "peer"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--given", action="store_true")
    parser.add_argument("--record", action="store_true")
    args = parser.parse_intermixed_args()
    if args.what == "peer":
        peer(*args.names, args.record)
    for name in (args.names or WORLDS) if args.what == "accuracy" else ():
        print(name, accuracy(name, args.logs, args.given).round(3).to_dict(), flush=True)
