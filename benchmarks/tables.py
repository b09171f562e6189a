"""Measure the default estimate on labelled tables, against SNIPS, which needs no model.

    python benchmarks/tables.py [FOLDER] [--logs 20]

FOLDER holds CSV files of numbers, each with a column `label`. Without it, scikit-learn's bundled
tables are used. A class is an action, and the right one earns 1 (Dudík, Langford and Li, 2011).
Policies are fitted on half the rows, and logs are drawn on the rest, where the truth is known.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean, norm
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier

import ope_lib

BUNDLED = "breast_cancer", "digits", "wine"


def bundled(name):
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def from_file(path):
    table = pd.read_csv(path)
    return table.drop(columns="label").to_numpy(float), pd.factorize(table["label"])[0]


def problems(x, label):
    """By kind of logger: features, every action's reward, and the two policies' probabilities."""
    x, pays = scale(x), np.eye(label.max() + 1)
    known, rest = np.array_split(np.random.default_rng(0).permutation(len(x)), 2)
    soft = LogisticRegression(max_iter=500).fit(x[known], label[known]).predict_proba(x[rest])
    stump = DecisionTreeClassifier(max_depth=4, random_state=0).fit(x[known], label[known])
    even, world = np.full_like(soft, 1 / len(pays)), (x[rest], pays[label[rest]])
    return {
        "uniform": (*world, even, pays[soft.argmax(1)]),
        "greedy": (*world, (even + pays[stump.predict(x[rest])]) / 2, soft),
    }


def measure(x, rewards, logger, candidate, logs):
    """`rows` is the share of SNIPS's rows that gives an interval as narrow, by its variance in
    large samples. `paired` is the same by its own intervals on these logs."""
    truth, every, values = np.vecdot(candidate, rewards).mean(), np.arange(len(x)), []
    for seed in range(logs):
        action = np.random.default_rng(seed).multinomial(1, logger).argmax(1)
        log = pd.DataFrame(x).add_prefix("x")
        log = log.assign(
            action=action, propensity=logger[every, action], reward=rewards[every, action]
        )
        result = ope_lib.evaluate(log, policies={"new": candidate}, features=["x*"])
        new = result.policy("new")
        values.append([*new.value.ends, np.ptp(new.estimates["snips"].ends)])
    low, high, rival = np.transpose(values)
    snips = np.sum(candidate**2 / logger * (rewards - truth) ** 2) / len(x) ** 2
    return {
        "rows": (np.mean(high - low) / (2 * norm.ppf(0.975))) ** 2 / snips,
        "paired": (np.mean(high - low) / rival.mean()) ** 2,
        "coverage": np.mean((low <= truth) & (truth <= high)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--logs", type=int, default=20)
    options = parser.parse_args()
    if options.folder is None:
        tables = {name: bundled(name) for name in BUNDLED}
    elif not (tables := {p.name: from_file(p) for p in sorted(options.folder.glob("*.csv*"))}):
        parser.error(f"{options.folder} holds no CSV file")
    found = pd.DataFrame.from_dict(
        {
            (name, kind): measure(*problem, options.logs)
            for name, table in tables.items()
            for kind, problem in problems(*table).items()
        },
        orient="index",
    )
    print(found.round(2).to_string())
    print(f"rows {gmean(found['rows']):.2f}, coverage {found['coverage'].mean():.0%}")


if __name__ == "__main__":
    main()
