"""Each family's error and coverage, on its example study.

python -m benchmarks.families [--logs 200] [--rows 6000] [EXAMPLE ...]
"""

import argparse
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import ope_lib
from ope_lib.simulate.examples import EXAMPLES, true_values

STUDIES = Path(str(files("ope_lib.deployments") / "examples"))
# Variations that an example's own study file does not cover, and the estimates to show of them.
VARIATIONS = {
    "large-weights": {
        "dr": [{"fitting": "iw", "estimators": []}, {"fitting": "mrdr", "estimators": []}]
    },
    "embeddings": {"mips": [{"loggers": {}}], "mdr": [{"loggers": {}}]},
}


def estimates(example, simulation, **options):
    table = next(iter(simulation.tables.values()), None)
    result = ope_lib.evaluate(
        simulation.log, study=STUDIES / f"{example}.yaml", action_features=table, jobs=1, **options
    )
    return result.to_frame().set_index("estimator")


def trial(example, rows, seed):
    simulation = EXAMPLES[example](rows, seed)
    frames = [estimates(example, simulation)]
    for estimator, variations in VARIATIONS.get(example, {}).items():
        for options in variations:
            label = f"{estimator}, {options.get('fitting', 'fitted weights')}"
            frames.append(
                estimates(example, simulation, **options).loc[[estimator]].set_axis([label])
            )
    return pd.concat(frames)


def score(example, rows, logs):
    runs = pd.concat(Parallel(-1)(delayed(trial)(example, rows, seed) for seed in range(logs)))
    truth = runs["policy"].map(true_values(example))
    errors = pd.DataFrame(
        {
            "bias %": 100 * (runs["value"] / truth - 1),
            "rmse %": (100 * (runs["value"] / truth - 1)) ** 2,
            "coverage %": 100 * truth.between(runs["value_low"], runs["value_high"]),
        }
    )
    table = errors.groupby(level=0, sort=False).mean()
    table.loc["dm", "coverage %"] = np.nan
    return table.assign(**{"rmse %": np.sqrt(table["rmse %"])})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="EXAMPLE", default=list(EXAMPLES)[1:])
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--rows", type=int, default=6_000)
    args = parser.parse_args()
    for name in args.names:
        print(f"\n{name}\n{score(name, args.rows, args.logs).round(1).to_string()}", flush=True)
