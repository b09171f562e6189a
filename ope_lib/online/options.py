"""What a replay takes beside the study. No Study holds a learner, so no file or form names one."""

from __future__ import annotations

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ope_lib.errors import DataError, listing
from ope_lib.study import Study
from ope_lib.study.spellings import Input

# Any other option is refused, so that a new one is never ignored.
HONOURED = frozenset(
    {"name", "log", "action", "reward", "metrics", "propensity", "propensity_of", "features", "id"}
    | {"unit", "position", "time", "eligible", "actions", "action_features", "pair_features"}
    | {"feature_file", "feature_key", "feature_time", "reward_file", "missing_reward", "logger"}
    | {"query", "sheet", "encoding", "decimal", "time_format", "timezone", "start", "end", "suite"}
    | {"drop_invalid", "reward_model", "predictions", "folds", "split", "train_rows", "seed"}
    | {"known_before", "level", "reward_range", "min_lift", "lower_is_better", "jobs", "scratch"}
)


class Replaying(BaseModel):
    """Which learner to replay, and how."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    learner: Input = Field(description="epsilon-greedy:SHARE, thompson, or MODULE:OBJECT.")
    runs: int = Field(
        10, ge=1, le=100, description="Fresh learners, each replayed on its own share of the log."
    )
    steps: int | None = Field(
        None, ge=1, description="Start a learner afresh after so many steps; by default never."
    )
    max_capped: float = Field(
        0.05, ge=0, le=0.5, description="The share of due rows to forgo for a longer replay."
    )

    @classmethod
    def build(cls, **options: Any) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            raise DataError("\n".join(map(Study._explain, error.errors()))) from None


def check_study(study: Study) -> None:
    for option, field in Study.of_a_run(learning=True).items():
        if option not in HONOURED and getattr(study, option) != field.default:
            raise DataError(
                f"A replay cannot honour the option {option!r}. It compares one learner with "
                "production, on single decisions whose reward is known at once. Leave it out."
            )
    if study.propensity == "estimate":
        raise DataError("A replay keeps rows by their true propensities. Log or state them.")
    if len(study.expressions) > 1 or any(each.aggregates for each in study.expressions.values()):
        raise DataError(
            f"A learner is given one reward in each row, which {listing(study.metric_names)} is "
            "not. Name one column, or one expression without sum()."
        )
