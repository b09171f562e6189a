"""The Study: options that agree with each other, and what follows from them."""

from __future__ import annotations

import math
from datetime import datetime
from typing import Any, Self, get_origin
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    ValidationError,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic.fields import FieldInfo

from ope_lib.errors import DataError, suggest
from ope_lib.redact import redact, redact_sql, throughout
from ope_lib.study.durations import duration
from ope_lib.study.expressions import TAILS, Expression, parse
from ope_lib.study.fields import Options, metavar
from ope_lib.study.spellings import describe


class Study(Options):
    """What to evaluate, on which log, and how."""

    @classmethod
    def of_a_run(cls, learning: bool = False) -> dict[str, FieldInfo]:
        """The options that one evaluation reads, or one run of `learn`."""
        hidden = {"served"} if learning else {"served", "learning"}
        marks: dict[str, Any] = {n: f.json_schema_extra or {} for n, f in cls.model_fields.items()}
        return {n: field for n, field in cls.model_fields.items() if not hidden & marks[n].keys()}

    @classmethod
    def build(cls, **options: Any) -> Self:
        """Like the constructor, but a bad option is a DataError in plain words."""
        try:
            return cls(**options)
        except ValidationError as error:
            raise DataError("\n".join(dict.fromkeys(map(cls._explain, error.errors())))) from None

    def but(self, **changes: Any) -> Self:
        return self.build(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    def with_defaults(self, defaults: dict[str, Any]) -> Self:
        """Let a log's format fill in the options that the user left alone."""
        unset = defaults.keys() - self.model_fields_set
        return self.but(**{name: defaults[name] for name in unset})

    @model_serializer(mode="wrap", when_used="json")
    def _without_secrets(self, dump: Any) -> Any:
        return throughout(dump(self), redact)

    @field_serializer("query", when_used="json-unless-none")
    def _without_values(self, query: str) -> str:
        return redact_sql(query)

    def __repr_args__(self) -> Any:
        return self.model_dump(mode="json", include=self.model_fields_set).items()

    @property
    def goal_columns(self) -> list[str]:
        """`reward`, unless that is only the default and `metrics` has goals in its place."""
        replaced = "reward" not in self.model_fields_set and self.metrics.keys() - self.guardrails
        return [] if replaced else [name for name in self.reward if name not in self.metrics]

    @property
    def expressions(self) -> dict[str, Expression]:
        """Of each metric that is reported: the goals, then the guardrails."""
        goals = self.goal_columns + [name for name in self.metrics if name not in self.guardrails]
        return {
            name: self._parsed(name) if name in self.metrics else Expression.column(name)
            for name in [*goals, *self.guardrails]
        }

    def _parsed(self, metric: str) -> Expression:
        whole = parse(self.metrics[metric])
        return whole.counting(self.trials) if self.trials and whole.columns[1:] else whole

    @property
    def metric_parts(self) -> dict[str, dict[str, Expression]]:
        """The row metrics that each is made of."""
        return {
            name: {self.row_metric(a.parts[0]): a.parts[0] for a in whole.aggregates if a.parts}
            or {name: whole}
            for name, whole in self.expressions.items()
        }

    @property
    def metric_names(self) -> list[str]:
        return list(self.expressions)

    @property
    def row_expressions(self) -> dict[str, Expression]:
        """Of each reward that is scored row by row: a metric, or what one sums."""
        return {name: part for each in self.metric_parts.values() for name, part in each.items()}

    @property
    def row_metrics(self) -> list[str]:
        return list(self.row_expressions)

    def row_metric(self, part: Expression) -> str:
        name = str(part.value if part.kind == "column" else part)
        return f"({name})" if name in self.metrics else name

    @property
    def tails(self) -> set[str]:
        """The row metrics of which a quantile is wanted."""
        every = (each for whole in self.expressions.values() for each in whole.aggregates)
        return {self.row_metric(each.parts[0]) for each in every if each.kind in TAILS}

    @property
    def reward_columns(self) -> list[str]:
        """All that the metrics read."""
        return list(dict.fromkeys(c for each in self.expressions.values() for c in each.columns))

    @property
    def columns(self) -> dict[str, str]:
        """By option, the columns that are named for one role each."""
        return {option: name for option in _ROLES if (name := getattr(self, option))}

    @property
    def group(self) -> str | None:
        """The column that joins rows into what a value is of."""
        return self.slate or self.episode

    @property
    def seconds(self) -> tuple[float, float]:
        """The window's start and end."""
        start = self.timestamp(self.start) if self.start else -math.inf
        return start, self.timestamp(self.end) if self.end else math.inf

    def timestamp(self, time: datetime) -> float:
        return time.replace(tzinfo=time.tzinfo or ZoneInfo(self.timezone)).timestamp()

    @property
    def horizon_seconds(self) -> float:
        return duration("horizon", self.horizon).total_seconds() if self.horizon else 0.0

    @property
    def contenders(self) -> list[str]:
        return [name for name in self.policies if name != self.baseline]

    @property
    def outcomes(self) -> set[str]:
        """The columns that are not known until the action is taken."""
        whole = {str(each.value) for each in self.row_expressions.values() if each.kind == "column"}
        read = set(self.reward_columns) - set(self.known_before)
        return {self.action, self.propensity, *whole, *read}

    @classmethod
    def _explain(cls, problem: Any) -> str:
        message = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            return str(message)
        option = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            return f"There is no option {option!r}. {suggest(option, cls.model_fields)}"
        value = problem["input"]
        shown = value if isinstance(value, int | float) else describe(value)
        return f"Option {option!r} cannot be {shown!r}: {message[0].lower()}{message[1:]}."

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, OSError):
            raise ValueError("use a zone name such as 'UTC' or 'Europe/Berlin'") from None
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.baseline is not None and self.baseline not in self.policies:
            hint = suggest(self.baseline, self.policies)
            raise ValueError(f"The baseline {self.baseline!r} is not a candidate. {hint}")
        if self.baseline is not None and len(self.policies) == 1:
            raise ValueError("The baseline is the only candidate. Add one to compare with it.")
        for name in self.trained_until.keys() - self.policies.keys():
            hint = suggest(name, self.policies)
            raise ValueError(f"trained_until names {name!r}, which is not a candidate. {hint}")
        if self.select and "selected" in self.policies:
            raise ValueError("The name 'selected' is for the pick. Give the candidate another.")
        if self.select and set(self.metric_names) <= set(self.guardrails):
            raise ValueError("To select, name a goal beside the guardrails.")
        if self.log and (self.rate or self.disagreement < 1):
            raise ValueError("rate and disagreement are for a plan with no log. Leave them out.")
        if self.interval == "bound" and self.reward_range is None:
            raise ValueError("A finite-sample bound needs the reward's range: --reward-range 0,1.")
        if not self.metric_names:
            raise ValueError("There is no metric. Name a column with reward, or give metrics.")
        if self.interval == "bound" and any(e.aggregates for e in self.expressions.values()):
            raise ValueError("A finite-sample bound is for metrics of one row, without sum().")
        if both := set(self.lower_is_better) & set(self.higher_is_better):
            raise ValueError(f"{both.pop()!r} cannot be better both lower and higher. Choose one.")
        if len(self.loggers) > 1 and self.logger is None:
            raise ValueError(
                "With several loggers, name the column that tells them apart: --logger."
            )
        if self.reward_range and self.reward_range[0] >= self.reward_range[1]:
            raise ValueError("Give reward_range as the lowest reward, then the highest.")
        for option, needed in _NEEDS.items():
            given = getattr(self, option) != type(self).model_fields[option].default
            if given and getattr(self, needed) is None:
                raise ValueError(f"Option {option!r} has no meaning without {needed!r}. Give both.")
        if self.horizon is not None and not self.horizon_seconds:
            raise ValueError("The horizon must be longer than 0, such as 7d.")
        margins = self.min_lift.values() if isinstance(self.min_lift, dict) else [self.min_lift]
        if any(isinstance(m, float) and m < 0 for m in [*margins, *self.guardrails.values()]):
            raise ValueError(
                "min_lift and a guardrail's loss are sizes: give them without a minus sign, "
                "also where lower is better."
            )
        return self


_NEEDS = {
    **dict.fromkeys(("feature_key", "feature_time"), "feature_file"),
    **dict.fromkeys(("reward_time", "as_of"), "horizon"),
    **dict.fromkeys(("step", "discount"), "episode"),
    "horizon": "reward_file",
}
_ROLES = [
    option
    for option, field in Study.model_fields.items()
    if get_origin(field.annotation) is not list and metavar(option) == "COL"
]
