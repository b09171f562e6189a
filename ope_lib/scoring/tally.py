"""The totals that a run keeps. Their size does not depend on the number of rows."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.data.merge import Span
from ope_lib.estimators.estimator import Variants
from ope_lib.inference.score import Score

# Weights are binned by powers of two. Bin 0 holds the weight 0, and bin k those up to edge k.
WEIGHT_EDGES = np.array([0.0, *2.0 ** np.arange(-4, 27)])
CALIBRATION_BINS = 1024
PERIODS = ""  # the key of the cut by time, beside the segments' columns


@dataclass(frozen=True)
class ActionOverlap:
    """A candidate's weights, for each action."""

    mass: Floats  # Σ π(a|x)
    weight: Floats  # actions × groups of buckets
    squares: Floats
    span: Span


@dataclass(frozen=True)
class Overlap:
    """A candidate's weights, as its deciding estimator uses them."""

    weight: Floats  # by bucket
    squares: float
    span: Span
    bin_rows: Floats
    bin_weight: Floats
    slice_weight: dict[str, tuple[Floats, Floats]]  # by cut: each slice's Σw and Σw²
    features: Floats  # Σ w x: feature indicators × coarse buckets
    features_matched: Floats  # Σ π(a|x) x, for each of them
    matched: float  # Σ π(a|x)
    barred: float  # Σ (1 − π(a|x)) over rows whose action was certain
    actions: ActionOverlap | None  # None where the candidate's traffic to each is unknown


@dataclass(frozen=True)
class Outcome:
    """A candidate on a metric."""

    scores: dict[str, Variants]  # by estimator
    slices: dict[str, Variants]  # the deciding estimator by cut: slices × coarse buckets
    correction: Floats  # Σ w (r − q), by bucket
    weighted_reward: Floats
    # With weights binned, bins × coarse buckets, any cap at a bin's edge can be applied later.
    binned: tuple[Floats, Floats]  # Σ w (r − q) and Σ (r − q); without a model, q is 0
    q_target: Floats  # by bucket
    by_action: Floats | None  # the doubly robust total, split by action
    exposure: Floats  # Σ (w − π) |r − q| over negative residuals, and over positive ones


@dataclass(frozen=True)
class MetricTally:
    reward: Floats  # by bucket
    logged: Score  # the logging policy's value
    logged_slices: dict[str, Score]
    events: dict[str | None, Floats]  # rows above the lowest reward, and below the highest
    action_reward: Floats
    residual: Floats  # by bucket
    errors: Floats  # Σ (r − q)², Σ (r − lowest)², Σ (r − lowest) and Σ v(q)
    # Over the logger and then each candidate: Σ w w' v(q), and Σ w w' (r − q)².
    expected_noise: Floats
    observed_noise: Floats
    upward_noise: Floats  # the part of the first one's diagonal that is from rewards above q
    calibration: Floats  # rows, Σ q and Σ r in each bin of q
    outcomes: dict[str, Outcome]


@dataclass(frozen=True)
class Tally:
    count: Floats  # by bucket, each row with its row weight
    opens: float  # the count of slates, or of rows
    checksum: int
    action_rows: Floats
    action_count: Floats  # with row weights
    slice_rows: dict[str, Floats]
    features: Floats  # Σ x: feature indicators × coarse buckets
    feature_squares: Floats
    overlap: dict[str, Overlap] = field(default_factory=dict)
    metrics: dict[str, MetricTally] = field(default_factory=dict)
