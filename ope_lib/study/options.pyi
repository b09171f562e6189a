"""Written from the Study by scripts/write_options.py."""

from collections.abc import Iterable, Mapping
from datetime import date
from os import PathLike
from typing import Any, Literal, TypedDict

from ope_lib.study import Study

class Options(TypedDict, total=False):
    study: Study | str | PathLike[str] | None
    name: str
    action: str
    reward: str | Iterable[str | int]
    metrics: Mapping[str, str]
    trials: str | None
    propensity: str | float | Mapping[Any, float]
    propensity_of: str | int | None
    features: str | Iterable[str | int]
    id: str | None
    unit: str | None
    position: str | None
    time: str | None
    segment: str | Iterable[str | int]
    eligible: str | None
    actions: str | Iterable[str | int]
    row_weight: str | None
    action_features: Any
    pair_features: Any
    feature_file: Any
    feature_key: str | None
    feature_time: str | None
    reward_file: Any
    missing_reward: float | None
    horizon: str | None
    reward_time: str | None
    as_of: date | str | None
    slate: str | None
    episode: str | None
    step: str | None
    discount: float
    continuous: bool
    kernel: Literal["gaussian", "epanechnikov", "triangular", "cosine"]
    logger: str | None
    loggers: Mapping[str, Any]
    embedding: str | Iterable[str | int]
    query: str | None
    sheet: str | None
    encoding: str | None
    decimal: Literal[".", ","] | None
    time_format: str | None
    timezone: str
    start: date | str | None
    end: date | str | None
    drop_invalid: bool
    suite: Any
    reward_model: Any
    predictions: Any
    fitting: Literal["plain", "iw", "mrdr"]
    propensity_model: Any
    folds: int
    split: Literal["unit", "time"]
    train_rows: int
    known_before: str | Iterable[str | int]
    seed: int
    estimators: Any
    estimator: str | None
    level: float
    interval: Literal["analytic", "bootstrap", "bound"]
    reward_range: tuple[float, float] | None
    baseline: str | None
    min_lift: float | dict[str, float]
    lower_is_better: str | Iterable[str | int]
    higher_is_better: str | Iterable[str | int]
    guardrails: str | Iterable[str] | Mapping[str, float | str | None]
    trained_until: Mapping[str, date | str]
    select: bool
    detect: float | str | None
    power: float
    max_cost: float | str
    daily_rows: float | None
    rate: float | None
    disagreement: float
    jobs: int | None
    cluster: Any
    scratch: str | PathLike[str] | None

class LearningOptions(Options, total=False):
    policy_class: Any
    cost: str | Mapping[Any, float | str]
    budget: float | None
    explore: float
    holdout: float | None
