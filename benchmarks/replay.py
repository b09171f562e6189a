"""A replay's coverage, bias and rows kept, against the same learner run live; and its speed.

python -m benchmarks.replay [--logs 60] [--runs 10] [--max-capped 0.05] [CASE ...]
python -m benchmarks.replay --speed [--obp PYTHON]
"""

import argparse
import resource
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import ope_lib
from ope_lib.simulate.online import run_live
from ope_lib.simulate.worlds import act, explore, softmax

GREEDY = "epsilon-greedy:0.1"
LIVE_STEPS = 250_000  # in all, for each case's truth


@dataclass(frozen=True)
class Case:
    logger: str
    learner: str
    features: int = 3
    actions: int = 5
    reward: str = "click"
    rows_per_user: int = 1
    steps: int | None = None

    def draw(self, rows, seed, rows_per_user=1):
        """Features, then rows × actions: expected rewards, rewards, the logger, what is open."""
        fixed, random = np.random.default_rng(1), np.random.default_rng([seed, 7])
        shape, user = (rows, self.actions), np.arange(rows) // rows_per_user
        taste, error = fixed.normal(0, 0.5, (2, 3, self.actions))
        x = random.normal(size=(rows, 3))
        appeal = np.linspace(-0.4, 0.4, self.actions) + (
            x @ taste if self.features else 0 * x[:, :1]
        )
        mood = random.normal(size=(rows, 1))[user] * (self.rows_per_user > 1)
        expected = expit(appeal - 1 + mood + x[:, :1] * (self.logger == "confounded"))
        rewards = (random.random(shape) < expected) * 1.0
        if self.reward == "revenue":
            rewards *= random.lognormal(-0.5, 1, shape)
        offered = np.ones(shape, bool)
        if self.logger == "eligible":
            offered[:, 1:] = random.random((rows, self.actions - 1)) < 0.6
        belief = np.where(offered, 0.5 * appeal + x @ error, -np.inf)
        if self.logger == "uniform":
            logger = np.full(shape, 1 / self.actions)
        elif self.logger == "greedy":
            logger = explore(softmax(belief, np.inf), 0.2)
        elif self.logger == "changing":  # from uniform to sharp
            logger = softmax(belief * np.linspace(0, 1.5, rows)[:, None])
        elif self.logger == "confounded":  # tries the better actions on those who seldom click
            logger = softmax(-2 * x[:, :1] * appeal)
        elif self.logger == "shuns the best":
            logger = softmax(x @ error - 2.5 * (np.arange(self.actions) == self.actions - 1), 0.8)
        else:
            logger = softmax(belief)
        return x[:, : self.features], expected, rewards, logger, offered

    def log(self, rows, seed):
        x, _, rewards, logger, offered = self.draw(rows, seed, self.rows_per_user)
        action, propensity = act(np.random.default_rng([seed, 8]), logger)
        log = pd.DataFrame(x).add_prefix("x").assign(action=action, propensity=propensity)
        log = log.assign(reward=rewards[log.index, action], time=1.7e9 + log.index)
        if self.logger == "eligible":
            log["eligible"] = ["|".join(map(str, np.flatnonzero(row))) for row in offered]
        if self.rows_per_user > 1:  # who come back throughout the log
            log["unit"] = log.index // self.rows_per_user
            log["time"] = np.random.default_rng(seed).permutation(log["time"])
        return log

    def options(self, log):
        named = {name: name for name in ("time", "eligible", "unit") if name in log}
        return named | {
            "features": list(log.filter(like="x")),
            "steps": self.steps,
            "folds": 2,
            "reward_model": "linear",
        }

    def truth(self, steps):
        """The mean over the first 1, 2, ... steps of live runs, and the last one's error."""
        runs = []
        for seed in range(10**6, 10**6 + LIVE_STEPS // steps):
            x, expected, rewards, _, offered = self.draw(steps, seed)
            offered = None if offered.all() else offered
            runs.append(run_live(self.learner, x, expected, rewards, offered, seed))
        error = np.mean(runs, 1).std() / np.sqrt(len(runs))
        return np.mean(runs, 0).cumsum() / np.arange(1, steps + 1), error


CASES = {
    "uniform": Case("uniform", GREEDY),
    "softmax, greedy": Case("softmax", GREEDY),
    "softmax, thompson": Case("softmax", "thompson"),
    "greedy logger": Case("greedy", "thompson"),
    "changing": Case("changing", "thompson"),
    "eligible": Case("eligible", GREEDY),
    "no features": Case("softmax", GREEDY, features=0),
    "shuns the best": Case("shuns the best", "thompson", features=0),
    "confounded": Case("confounded", "thompson", features=0),
    "revenue": Case("softmax", "thompson", reward="revenue"),
    "users": Case("softmax", GREEDY, rows_per_user=10),
    "20 actions": Case("softmax", "thompson", actions=20),
    "never explores": Case("uniform", "epsilon-greedy:0", features=0, actions=2),
    "25 steps": Case("softmax", GREEDY, steps=25),
    "confounded, 50 steps": Case("confounded", "thompson", features=0, steps=50),
}


def measure(name, logs, rows, **how):
    case, found = CASES[name], []
    for seed in range(logs):
        log = case.log(rows, seed)
        found.append(ope_lib.replay(log, case.learner, seed=seed, **how, **case.options(log)))
    steps = np.array([each.steps for each in found])
    truth, doubt = case.truth(steps.max())
    _, expected, _, logger, _ = case.draw(LIVE_STEPS, 10**7)
    truth, production = truth[steps - 1], np.vecdot(expected, logger).mean()
    value, lift = (
        np.array([[end for _, end in getattr(each, kind)] for each in found], float).T
        for kind in ("value", "lift")
    )
    gain, error = truth - production, value[0] - truth
    kept, plain = (np.array([getattr(e, kind) for e in found]) for kind in ("kept", "plain_kept"))
    print(
        f"| {name} | {np.median(steps):.0f} | {np.median(kept):,.0f} | {np.median(plain):,.0f} "
        f"| {np.mean([each.capped for each in found]):.1%} | {gain.mean():+.3f} "
        f"| {error.mean():+.4f} ± {np.hypot(error.std() / np.sqrt(logs), doubt):.4f} "
        f"| {np.median([each.bias_bound for each in found]):.4f} "
        f"| {np.median(lift[2] - lift[1]) / 2:.3f} "
        f"| {np.mean((value[1] <= truth) & (truth <= value[2])):.1%} "
        f"| {np.mean((lift[1] <= gain) & (gain <= lift[2])):.1%} "
        f"| {np.mean([each.verdict == 'unreliable' for each in found]):.1%} |",
        flush=True,
    )


OBP = """
import sys, time, numpy as np, pandas as pd
from obp.ope import OffPolicyEvaluation, ReplayMethod
from obp.policy import EpsilonGreedy, LinEpsilonGreedy, LinTS
from obp.simulator import replay
replay.tqdm = lambda rows, total: rows  # 0.5.7 calls the module, and raises
log = pd.read_csv(sys.argv[1])
feedback = dict(n_rounds=len(log), n_actions=5, action=log.action.values, reward=log.reward.values,
    pscore=log.propensity.values, position=np.zeros(len(log), int),
    context=log.filter(like="x").values)
for policy in (EpsilonGreedy(5, epsilon=0.1), LinEpsilonGreedy(3, 5, epsilon=0.1), LinTS(3, 5)):
    start = time.process_time()
    dist = replay.run_bandit_replay(feedback, policy)
    OffPolicyEvaluation(feedback, [ReplayMethod()]).estimate_policy_values(dist)
    print(f"obp, {type(policy).__name__}: {time.process_time() - start:.1f} s")
"""


def speed(rows, obp):
    """On a uniform log, the only kind that obp replays. Times are of the CPU."""
    case = CASES["uniform"]
    log = case.log(rows, 0)
    for learner, features in (GREEDY, []), (GREEDY, ["x*"]), ("thompson", ["x*"]):
        ope_lib.replay(log[:1000], learner, features=features)  # compiles
        start = time.process_time()
        ope_lib.replay(log, learner, features=features, time="time")
        print(f"ope, {learner}, {features}: {time.process_time() - start:.1f} s", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
    if obp:
        with tempfile.TemporaryDirectory() as folder:
            log.to_csv(path := Path(folder, "log.csv"), index=False)
            subprocess.run([obp, "-c", OBP, path], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    for flag, default in {"logs": 60, "rows": 20_000, "runs": 10, "max-capped": 0.05}.items():
        parser.add_argument(f"--{flag}", type=type(default), default=default)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--obp", help="A Python that has obp.")
    args = parser.parse_args()
    if args.speed:
        speed(args.rows, args.obp)
    for name in [] if args.speed else args.cases:
        measure(name, args.logs, args.rows, runs=args.runs, max_capped=args.max_capped)
