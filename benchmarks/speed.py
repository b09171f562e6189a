"""Time ope beside obp on the same work, warm and from memory.

python -m benchmarks.speed OBP_PYTHON [--rows N] [--actions K] [--only models|families]
"""

import argparse
import subprocess
import time

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import ope_lib
from benchmarks import peer_cases
from ope_lib.simulate.worlds import World

SLATE_ROWS = 60_000  # obp's time for slates grows with the square of the rows


def peer_seconds(python, *task):
    command = [python, "-m", "benchmarks.peers", *map(str, task)]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def our_seconds(study, repeats):
    """The median after one run to warm up, and the result."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = ope_lib.evaluate(**study)
        seconds.append(time.perf_counter() - start)
    return sorted(seconds[1:])[repeats // 2], result


def show(name, theirs, ours, target, extra=""):
    print(
        f"{name:<34} obp {theirs:7.2f} s  ope {ours:6.3f} s  "
        f"{theirs / ours:5.1f}× (target {target}×){extra}",
        flush=True,
    )


def models(python, rows, actions):
    draw = World(rows, actions).draw(0)
    study = {"log": draw.log, "policies": {"new": draw.candidate}}
    fitted = {**study, "features": ["x*"]}
    paths = {
        "HistGradientBoostingClassifier": (
            "boosting",
            20,
            {**fitted, "reward_model": HistGradientBoostingClassifier(), "folds": 3},
        ),
        "LogisticRegression": (
            "logistic",
            10,
            {**fitted, "reward_model": LogisticRegression(), "folds": 3},
        ),
        "defaults, against obp's boosting": ("boosting", 15, fitted),
        "predictions given": ("given", 30, {**study, "predictions": draw.expected_reward}),
    }
    theirs = {}
    for name, (model, target, options) in paths.items():
        if model not in theirs:
            theirs[model] = peer_seconds(python, "evaluation", model, rows, actions)
        ours, result = our_seconds(options, 9 if model == "given" else 3)
        value = result.metrics["reward"].policies["new"].value
        show(name, theirs[model], ours, target, f"  interval width {value.high - value.low:.5f}")


def families(python, rows):
    for name, family in peer_cases.FAMILIES.items():
        size = min(rows, SLATE_ROWS) if name == "slates" else rows
        show(
            f"{name}, {size:,} rows",
            peer_seconds(python, "family", name, size),
            our_seconds(family(size), 5)[0],
            10,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that has obp")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--actions", type=int, default=80)
    parser.add_argument("--only", choices=["models", "families"])
    args = parser.parse_args()
    if args.only != "families":
        models(args.python, args.rows, args.actions)
    if args.only != "models":
        families(args.python, args.rows)
