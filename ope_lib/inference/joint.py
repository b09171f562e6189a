"""Hold many intervals together by the correlation of their estimates (max-t)."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from ope_lib.arrays import Floats
from ope_lib.inference.intervals import simultaneous

MOST_DRAWS, MOST_VALUES, ROUNDS = 16_384, 2_000_000, 4


def joint_level(influence: Floats, level: float, pairs: bool = False) -> float:
    """The level at which to take each interval, so that all hold with probability `level`.

    `influence` is estimates × buckets. With `pairs`, the intervals are of their differences.
    The chance that any misses is Bonferroni's sum, times the mean of 1 / misses where a given one
    does (Owen, Maximov and Chertkov, 2019). That is as accurate at 99.9% as at 90%.
    """
    known = np.isfinite(influence).all(1, keepdims=True)
    loadings = _loadings(np.where(known, influence, 0))
    own = np.linalg.norm(loadings, axis=1)
    if pairs:
        first, second = np.triu_indices(len(loadings), 1)
        loadings, own = loadings[first] - loadings[second], own[first]
    sizes = np.linalg.norm(loadings, axis=1, keepdims=True)
    varies = sizes[:, 0] > 1e-6 * own
    loadings, count = loadings[varies] / sizes[varies], int(varies.sum())
    if count < 2:
        return level
    draws, random = min(MOST_DRAWS, MOST_VALUES // count), np.random.default_rng(0)
    forced = np.linspace(0, count, draws, endpoint=False).astype(int)
    normal, depth = random.normal(size=(draws, loadings.shape[1])), 1 - random.random(draws)
    normal -= np.vecdot(normal, loadings[forced])[:, None] * loadings[forced]
    rest, pull = normal @ loadings.T, loadings[forced] @ loadings.T
    each = simultaneous(level, count)
    for _ in range(ROUNDS):
        tail = (1 - each) / 2
        misses = (abs(rest - pull * ndtri(tail * depth)[:, None]) > -ndtri(tail)).sum(1)
        each = 1 - (1 - level) / max(count * np.mean(1 / np.maximum(misses, 1)), 1)
    return float(each)


def _loadings(influence: Floats) -> Floats:
    """On independent normals; in order of size, so that names and their order play no part."""
    centred = influence - influence.mean(1, keepdims=True)
    centred = centred[np.linalg.norm(centred, axis=1).argsort(kind="stable")]
    sizes = np.linalg.norm(centred, axis=1, keepdims=True)
    centred /= np.where(sizes > 0, sizes, 1)
    variances, axes = np.linalg.eigh(centred @ centred.T)
    return np.asarray(sizes * axes * np.sqrt(np.maximum(variances, 0)) @ axes.T)
