"""Time best_tree beside pystreed on the same grid, in CPU seconds, and alone on large inputs.

python -m benchmarks.trees PYSTREED_PYTHON
"""

import subprocess
import sys
import time

import numpy as np

# Rows, features, actions, bins, depth.
BESIDE = [
    (20_000, 10, 5, 32, 2),
    (20_000, 10, 5, 8, 3),
    (2_000, 20, 2, 16, 2),
    (100_000, 5, 10, 16, 2),
    (5_000, 6, 3, 16, 3),
]
ALONE = [
    (20_000, 10, 5, 256, 2),
    (20_000, 10, 5, 256, 3),
    (20_000, 10, 5, 256, 6),
    (250_000, 50, 10, 256, 2),
    (250_000, 50, 10, 256, 3),
    (20_000, 2_000, 5, 256, 2),
    (20_000, 10, 1_000, 256, 2),
]


def task(rows, features, actions):
    """Noisy scores whose best policy is a tree of depth 2, and that policy."""
    rng = np.random.default_rng(0)
    x = rng.random((rows, features))
    best = np.where(x[:, 0] < 0.4, x[:, 1] < 0.6, 2 + (x[:, 2] < 0.5)) % actions
    scores = rng.normal(size=(rows, actions))
    scores[np.arange(rows), best] += 0.5
    return x, scores, best


def peer(rows, features, actions, bins, depth):
    """Only its search is timed: not the binning, nor the making of its rows."""
    from pystreed import STreeDPrescriptivePolicyGenerator
    from pystreed.data import PPGData

    x, scores, _ = task(rows, features, actions)
    ranks = x.argsort(0).argsort(0) * bins // rows
    cuts = (ranks[:, :, None] < np.arange(1, bins)).reshape(rows, -1).astype(np.intc)
    data = [PPGData(row % actions, 0, 1, list(scores[row] - scores.min())) for row in range(rows)]
    model = STreeDPrescriptivePolicyGenerator(max_depth=depth, teacher_method="DM")
    start = time.process_time()
    model.fit(cuts, data)
    print(time.process_time() - start, scores[np.arange(rows), model.predict(cuts, data)].mean())


def ours(rows, features, actions, bins, depth, repeats):
    from ope_lib import best_tree

    x, scores, best = task(rows, features, actions)
    best_tree(x[:50, :3], scores[:50, :3], 3)  # compiles
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        tree = best_tree(x, scores, depth, bins=bins)
        seconds.append(time.process_time() - start)
    chosen = tree.predict(x)
    return np.median(seconds), scores[np.arange(rows), chosen].mean(), np.mean(chosen == best), tree


def main(python):
    for shape in BESIDE:
        command = [python, "-c", f"from benchmarks.trees import peer; peer{shape}"]
        theirs, their_value = map(float, subprocess.check_output(command).split()[-2:])
        seconds, value, _, _ = ours(*shape, repeats=5)
        print(
            f"{shape!s:<28} pystreed {theirs:5.2f} s  ope {seconds:.3f} s  {theirs / seconds:4.0f}×"
            f"  mean score {their_value:.9f} and {value:.9f}",
            flush=True,
        )
    for shape in ALONE:
        seconds, _, right, tree = ours(*shape, repeats=1)
        print(f"{shape!s:<28} {seconds:5.2f} s  {right:.1%} right", *tree.shortcuts, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
