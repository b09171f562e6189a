"""Every option, declared and described once.

The study file, the command's flags, Python's keywords and Prefect's run form all build it.
"""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self, get_origin
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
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
from ope_lib.study.specs import swept


def describe(value: object) -> str:
    """What stands for an input wherever a study is shown or stored: never data or a secret."""
    if isinstance(value, str):
        return redact(value)
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: object) -> object:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_names(value: Any) -> object:
    if isinstance(value, str):
        return [value]
    if hasattr(value, "iloc") and not all(isinstance(name, str) for name in value.to_numpy()):
        raise ValueError("give the name of a column, and put the values in the log")
    return list(value) if hasattr(value, "__iter__") else _as_list(value)


def as_mapping(value: object) -> object:
    """A mapping may be typed as a list of one-line mappings, or of NAME=VALUE."""
    if not isinstance(value, str | list):
        return value
    pairs: dict[object, object] = {}
    for item in [value] if isinstance(value, str) else value:
        if not isinstance(item, str | dict):
            raise ValueError("give each a name, as in {'new': ...}")
        name, equals, given = str(item).partition("=")
        more = item if isinstance(item, dict) else {name.strip(): given if equals else None}
        if twice := pairs.keys() & more.keys():
            raise ValueError(f"the name {twice.pop()!r} is given twice")
        pairs |= more
    return pairs


def _all_given(named: dict[str, Any]) -> dict[str, Any]:
    if any(value is None for value in named.values()):
        raise ValueError("give each a name and a policy, as in new=uniform")
    return named


def _as_time(value: object) -> object:
    """Left to pydantic, 20260302 would be seconds since 1970."""
    if not isinstance(value, str | int | float):
        return value
    text = str(value).strip()
    with suppress(ValueError, OverflowError):
        # A date in words must be whole. One in numbers alone is certain only with the year first.
        if not (re.search(r"(?i)[a-z]{3}", text) and re.search(r"(?<!\d)\d{4}\b", text)):
            return datetime.fromisoformat(text.replace("/", "-"))
        from dateutil.parser import parse

        if re.match(r"\d{4}\D\d", text) is None:
            one, other = (parse(text, default=datetime(2000, n, n)) for n in (1, 2))
            if one == other:
                return one
    raise ValueError("write it as 2026-03-02, as 2026-03-02 14:30 or as 2 Mar 2026")


def _as_limits(value: object) -> object:
    """`wait<=300` has been split at its =, if at all."""
    if not isinstance(pairs := as_mapping(value), dict):
        return pairs
    limits = {
        name: re.fullmatch(r"(.+?) *([<>])=? *([^<>]+)", f"{name}{'' if given is None else given}")
        for name, given in pairs.items()
        if re.search("[<>]", f"{name}{given}")
    }
    for name, found in limits.items():
        if not (found and re.fullmatch(_NUMBER, found[3].strip())):
            raise ValueError(f"write the limit in {name!r} as a plain number, as in rate<=0.05")
    return dict(
        (found[1], f"{found[2]}={found[3].strip()}")
        if (found := limits.get(name))
        else (name, given)
        for name, given in pairs.items()
    )


def _as_shares(value: object) -> object:
    return ",".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else value


def _as_duration(value: object) -> object:
    return f"{value / timedelta(hours=1):.12g}h" if isinstance(value, timedelta) else value


def _as_amount(value: object) -> float | str:
    with suppress(ValueError):
        if 0 < (size := float((text := str(value).strip()).removesuffix("%"))) < math.inf:
            return f"{size!r}%".replace(".0%", "%") if text.endswith("%") else size
    raise ValueError("give a size above 0, such as 0.01 or 5%, also where lower is better")


def _as_folder(value: object) -> object:
    if not isinstance(path := _path_as_text(value), str | None) or "://" in (path or ""):
        raise ValueError("give the path of one local folder")
    return path


# Text in a study file or a flag; from Python, also a live object such as a DataFrame.
Input = Annotated[
    Any,
    BeforeValidator(_path_as_text),
    PlainSerializer(describe, when_used="json-unless-none"),
    WithJsonSchema({"type": "string"}),
]
Inputs = Annotated[list[Input], BeforeValidator(_as_list)]
Names = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_names)]
Named = Annotated[dict[str, Input], BeforeValidator(as_mapping), AfterValidator(_all_given)]
Column = Annotated[str, Field(min_length=1)]
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"
Limit = Annotated[str, Field(pattern=f"^[<>]={_NUMBER}$")]
Time = Annotated[datetime | None, BeforeValidator(_as_time)]
Amount = Annotated[float | str, BeforeValidator(_as_amount)]
Folder = Annotated[str | None, BeforeValidator(_as_folder)]


def _option(default: Any, description: str, metavar: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"metavar": metavar}, **limits)


def _served(default: Any, description: str) -> Any:
    """An option of a study that runs again and again. It has no flag."""
    return Field(default, description=description, json_schema_extra={"served": True})


def _learning(default: Any, description: str, metavar: str, **limits: Any) -> Any:
    """An option that only `learn` reads."""
    extra: dict[str, Any] = {"metavar": metavar, "learning": True}
    return Field(default, description=description, json_schema_extra=extra, **limits)


def _as_costs(value: object) -> object:
    return value if isinstance(value, str) and "=" not in value else as_mapping(value)


class Study(BaseModel):
    """What to evaluate, on which log, and how."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True
    )

    name: str = _option("study", "The study's name, shown on its reports.", "NAME")
    log: Inputs = _option([], "Files, folders, globs or URLs that hold the log.", "LOG")
    policies: Annotated[Named, AfterValidator(swept)] = _option(
        {}, "The candidates, by name.", "NAME=SPEC"
    )

    # The log's columns
    action: Column = _option("action", "Column with the action taken.", "COL")
    reward: Names = _option(["reward"], "Column with a reward, one per metric.", "COL")
    metrics: Annotated[dict[str, str], BeforeValidator(as_mapping)] = _option(
        {}, "Metrics as expressions, such as sum(revenue) / sum(orders).", "NAME=EXPRESSION"
    )
    trials: Column | None = _option(
        None, "Column with how many trials a row counts; its rewards count events.", "COL"
    )
    propensity: Annotated[Column, BeforeValidator(_as_shares)] = _option(
        "propensity",
        "Column with the logged action's probability; or a number, a share for each "
        "action, 'uniform' or 'estimate'.",
        "COL|NUMBER|ACTION=SHARE|uniform|estimate",
    )
    propensity_of: str | None = _option(
        None,
        "With two actions: the one whose chance the propensity column holds in every row.",
        "ACTION",
    )
    features: Names = _option([], "Columns known before the action was taken.", "COL,GLOB,...")
    id: Column | None = _option(None, "Column that identifies a decision; must be unique.", "COL")
    unit: Column | None = _option(
        None,
        "Column that groups dependent rows, such as a user id. By default, a column named like "
        "one. A shared draw takes its place; 'none' opts out.",
        "COL",
    )
    position: Column | None = _option(None, "Column with the slot that the action filled.", "COL")
    time: Column | None = _option(None, "Column with the time of the decision.", "COL")
    segment: Names = _option([], "Column to break the lift down by.", "COL")
    eligible: Column | None = _option(
        None, "Column that lists the actions open to each row, as a list or as A|B|C.", "COL"
    )
    actions: Names = _option([], "Every action, if the log may lack some.", "ACTION,...")
    row_weight: Column | None = _option(
        None, "Column with how many rows each stands for, in a sampled log.", "COL"
    )
    action_features: Input = _option(None, "Table with a row of features per action.", "FILE")
    pair_features: Names = _option(
        [], "Prefix of a row-by-action feature, which has a column per action.", "PREFIX"
    )
    feature_file: Input = _option(None, "Table of features, joined to the log by a key.", "FILE")
    feature_key: Column | None = _option(
        None, "Column that joins the feature file; by default the unit.", "COL[=ITS_COL]"
    )
    feature_time: Column | None = _option(
        None, "Column of the feature file that says from when a row was known.", "ITS_COL"
    )
    reward_file: Input = _option(None, "Table of rewards, joined to the log by id.", "FILE")
    missing_reward: FiniteFloat | None = _option(
        None, "The reward of a decision that has none.", "NUMBER"
    )
    horizon: Annotated[str | None, BeforeValidator(_as_duration)] = _option(
        None, "Sum the reward file's events within this long after a decision, such as 7d.", "SPAN"
    )
    reward_time: Column | None = _option(
        None, "Column of the reward file with each event's time.", "ITS_COL"
    )
    as_of: Time = _option(
        None, "The events are complete up to this time; by default, the last one's.", "TIME"
    )

    # Other kinds of decision
    slate: Column | None = _option(
        None, "Column that identifies a slate or ranking, in a log with a row per slot.", "COL"
    )
    episode: Column | None = _option(
        None, "Column that identifies a series of decisions, in a log with a row per step.", "COL"
    )
    step: Column | None = _option(
        None, "Column that counts an episode's steps; without it, the time orders them.", "COL"
    )
    discount: float = _option(
        1.0, "What a reward counts for, relative to one a step earlier.", "FACTOR", ge=0, le=1
    )
    continuous: bool = Field(
        False, description="Actions are amounts, such as prices; propensities are densities."
    )
    kernel: Literal["gaussian", "epanechnikov", "triangular", "cosine"] = _option(
        "gaussian", "The kernel for continuous actions.", "NAME"
    )
    logger: Column | None = _option(
        None, "Column that names the policy that logged the row.", "COL"
    )
    loggers: Named = _option(
        {}, "The logging policies, by name, in the same forms as candidates.", "NAME=SPEC"
    )
    embedding: Names = _option(
        [], "Columns of the action features, or of the log, that describe an action.", "COL,..."
    )

    # Reading
    query: str | None = _option(None, "SQL to run when the log is a database URL.", "SQL")
    sheet: str | None = _option(None, "The sheet of a workbook that holds the log.", "NAME")
    encoding: str | None = _option(None, "Text encoding, if not to be detected.", "NAME")
    decimal: Literal[".", ","] | None = _option(
        None, "Decimal mark, where the file leaves it open.", "MARK"
    )
    time_format: str | None = _option(
        None, "How times are spelled, as for strptime, where the file leaves it open.", "FORMAT"
    )
    timezone: str = _option("UTC", "Time zone of times that name none, and of windows.", "ZONE")
    start: Time = _option(None, "Use rows from this time on.", "TIME")
    end: Time = _option(None, "Use rows before this time.", "TIME")
    drop_invalid: bool = Field(False, description="Drop and count bad rows instead of stopping.")
    suite: Input = _option(None, "A Great Expectations suite of your own, as JSON.", "FILE")

    # The reward model
    reward_model: Input = _option(
        "auto", "'auto', 'linear' or 'boosting'; from Python, any scikit-learn estimator.", "MODEL"
    )
    predictions: Input = _option(
        None, "Prefix of columns with your own reward predictions, one per action.", "PREFIX"
    )
    fitting: Literal["plain", "iw", "mrdr"] = _option(
        "plain",
        "'plain'; or fit a model per candidate, importance-weighted ('iw') or for the least "
        "variance ('mrdr').",
        "HOW",
    )
    propensity_model: Input = _option(
        "auto", "Like reward_model, for propensities that are estimated.", "MODEL"
    )
    folds: int = _option(5, "Number of cross-fitting folds.", "N", ge=2, le=50)
    split: Literal["unit", "time"] = _option(
        "unit", "Folds of random units, or forward in 'time': models see only earlier rows.", "HOW"
    )
    train_rows: int = _option(
        250_000, "Models train on a sample of about this many rows at most.", "N", ge=100
    )
    known_before: Names = _option(
        [], "Feature that looks like an outcome but is known before the action.", "COL"
    )
    seed: int = _option(0, "Seed for folds, samples and models.", "N", ge=0, lt=2**31)

    # Estimates and the verdict
    estimators: Inputs = _option(
        [], "Estimator to report beside the five standard ones.", "NAME,..."
    )
    estimator: str | None = _option(
        None, "The estimator that decides the verdict; by default doubly robust.", "NAME"
    )
    level: float = _option(0.95, "Confidence level of the intervals.", "LEVEL", ge=0.5, lt=1)
    interval: Literal["analytic", "bootstrap", "bound"] = _option(
        "analytic",
        "'analytic', 'bootstrap', or 'bound': a finite-sample bound that needs reward_range.",
        "METHOD",
    )
    reward_range: tuple[FiniteFloat, FiniteFloat] | None = _option(
        None, "The lowest and highest reward possible.", "LOW,HIGH"
    )
    baseline: str | None = _option(
        None, "A candidate to measure lift against, in place of the logging policy.", "NAME"
    )
    min_lift: FiniteFloat | dict[str, FiniteFloat] = _option(
        0.0, "The smallest gain worth having, in the metric's units.", "[COL=]NUMBER"
    )
    lower_is_better: Names = _option([], "Reward column that is a cost.", "COL")
    higher_is_better: Names = _option([], "Guardrail that may rise, but not fall.", "COL")
    guardrails: Annotated[dict[str, FiniteFloat | Limit | None], BeforeValidator(_as_limits)] = (
        _option(
            {},
            "Metric to veto 'better', with the loss it may take, or a limit as in wait<=300.",
            "COL[=LOSS]",
        )
    )
    trained_until: Annotated[dict[str, Time], BeforeValidator(as_mapping)] = _option(
        {}, "When a candidate's training data ended. Earlier rows are left out.", "NAME=TIME"
    )
    select: bool = Field(False, description="Pick the best candidate, and value it without luck.")

    # Learning a policy
    policy_class: Input = _learning(
        "auto",
        "'auto', 'tree:DEPTH', 'greedy' or 'score:COL'; from Python, any scikit-learn estimator.",
        "CLASS",
    )
    cost: Annotated[dict[str, float | str] | str, BeforeValidator(_as_costs)] = _learning(
        {}, "An action's cost, as a number or a column; or a prefix of columns.", "ACTION=COST"
    )
    budget: FiniteFloat | None = _learning(
        None, "The most that a decision may cost, on average.", "NUMBER", ge=0
    )
    explore: float = _learning(
        0.0, "The share of decisions in which the policy picks at random.", "SHARE", ge=0, lt=1
    )
    holdout: float | None = _learning(
        None, "The share of the log that judges the policy.", "SHARE", ge=0.01, le=0.99
    )

    # Planning the next log
    detect: Amount | None = _option(None, "The lift that the next log is to detect.", "LIFT|N%")
    power: float = _option(0.8, "The chance of detecting it.", "CHANCE", ge=0.5, lt=1)
    max_cost: Amount = _option("1%", "The reward that exploring may cost a decision.", "COST|N%")
    daily_rows: FiniteFloat | None = _option(
        None, "Rows logged in a day; by default as in the pilot.", "N", gt=0
    )
    rate: float | None = _option(None, "With no pilot: production's rate.", "RATE", gt=0, lt=1)
    disagreement: float = _option(
        1.0, "With no pilot: the share of decisions that a candidate changes.", "SHARE", gt=0, le=1
    )

    # Computing
    jobs: int | None = _option(None, "Number of threads; by default one per core.", "N", ge=1)
    cluster: Input = _option(None, "Address of a Dask scheduler to run on.", "ADDRESS")
    scratch: Folder = _option(
        None, "Folder for temporary files; on a cluster, one that all workers share.", "DIR"
    )

    # Serving
    schedule: str | None = _served(None, "When to run, as a cron expression in the time zone.")
    relearn: str | None = _served(
        None, "When to learn the study's 'learned:' candidate again, as a cron expression."
    )
    window: str | None = _served(
        None, "The data of one run: 'month', 'week', 'day', or a part of a day such as '6h'."
    )
    delay: str = _served("0h", "How long after its end a window's rewards have all arrived.")
    version: str | dict[str, str] = _served(
        "", "The version of all candidates, or of each. A new one starts its history afresh."
    )
    store: Folder = _served(None, "Folder for the history; by default ope-history/NAME.")
    fail_on: Names = _served([], "Checks against earlier windows that fail instead of warning.")
    notify: Names = _served([], "Prefect notification blocks, each as TYPE/NAME.")
    allow: Inputs = _served([], "Folders whose files a run's form may name as candidates.")
    allow_columns: Names = _served([], "Other columns, or globs, that a run's form may name.")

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
        return self.build(
            **{**{name: getattr(self, name) for name in self.model_fields_set}, **changes}
        )

    def with_defaults(self, defaults: dict[str, Any]) -> Self:
        """Let a log's format fill in the options that the user left alone."""
        return self.but(
            **{name: defaults[name] for name in defaults.keys() - self.model_fields_set}
        )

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
        goals = [
            *self.goal_columns,
            *(name for name in self.metrics if name not in self.guardrails),
        ]
        return {
            name: self._parsed(name) if name in self.metrics else Expression.column(name)
            for name in [*goals, *self.guardrails]
        }

    def _parsed(self, metric: str) -> Expression:
        whole = parse(self.metrics[metric])
        return whole.counting(self.trials) if self.trials and whole.columns[1:] else whole

    @property
    def metric_parts(self) -> dict[str, list[str]]:
        """The row metrics that each is made of."""
        return {
            name: [self.row_metric(a.parts[0]) for a in whole.aggregates if a.parts] or [name]
            for name, whole in self.expressions.items()
        }

    @property
    def metric_names(self) -> list[str]:
        return list(self.expressions)

    @property
    def row_expressions(self) -> dict[str, Expression]:
        """Of each reward that is scored row by row: a metric, or what one sums."""
        found: dict[str, Expression] = {}
        for name, whole in self.expressions.items():
            parts = [each.parts[0] for each in whole.aggregates if each.parts]
            found |= {self.row_metric(part): part for part in parts} or {name: whole}
        return found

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
    if get_origin(field.annotation) is not list and field.json_schema_extra == {"metavar": "COL"}
]
