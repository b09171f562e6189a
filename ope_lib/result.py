"""The Result: all that a run found. JSON, terminal, HTML and Prefect artifacts are views of it."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError, field_serializer

from ope_lib.errors import DataError, GateError, suggest
from ope_lib.files import local
from ope_lib.outputs import REPORT, RESULT, OutputFolder
from ope_lib.redact import public, throughout

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1

T = TypeVar("T")

Verdict = Literal["better", "worse", "inconclusive", "unreliable"]
# What is undefined is None, never NaN or infinity.
Number = Annotated[
    float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)
]


class Interval(BaseModel):
    point: Number = None
    low: Number = None
    high: Number = None


class Estimate(Interval):
    """One estimator's value for a candidate."""

    lift: Interval = Interval()
    caveat: str | None = None  # its bias or extra assumption
    tuned: Number = None  # the parameter, where the data chose it


class Check(BaseModel):
    """One finding of the gate or the audit."""

    name: str
    status: Literal["pass", "warn", "fail"]
    message: str  # whole sentences, with the column, count and example where there are any
    remedy: str | None = None
    column: str | None = None
    rows: int | None = None  # how many rows broke the rule
    example: str | None = None  # "where: what", with any cells in quotes

    @field_serializer("message", "remedy", "example", when_used="json-unless-none")
    def _without_cells(self, text: str) -> str:
        return public(text, self.example)

    @property
    def text(self) -> str:
        return f"{self.message} {self.remedy}" if self.remedy else self.message


class Gate(BaseModel):
    passed: bool
    checks: list[Check]

    @classmethod
    def of(cls, checks: list[Check]) -> Gate:
        return cls(passed=all(check.status != "fail" for check in checks), checks=checks)

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status == "fail"]


class RowCounts(BaseModel):
    read: int = 0
    used: int = 0
    units: int = 0
    trained: int = 0  # the sample that models were fitted on
    left_out: dict[str, int] = {}  # by cause: dropped rows, and lines that are no decisions


class WeightBin(BaseModel):
    """Rows whose importance weight lies in (low, high]. The first bin is the weight 0."""

    low: float
    high: float
    rows: int
    share: float  # of the total weight


class Balance(BaseModel):
    """A feature's mean under the candidate's weights, less its plain mean, in deviations."""

    feature: str
    before: Number  # weighted by the candidate alone, without dividing by the propensity
    after: Number


class Diagnostics(BaseModel):
    ess: Number = None
    mean_weight: Number = None
    max_weight: Number = None
    top_share: Number = None  # of the total weight, on the heaviest row
    unseen_mass: Number = None  # the candidate's traffic on actions that the log lacks
    weights: list[WeightBin] = []
    balance: list[Balance] = []  # the least balanced features


class Clipped(BaseModel):
    """The value when weights are capped."""

    cap: float
    value: Interval


class Slice(BaseModel):
    """The lift within a segment or a period. Intervals hold over all slices of a run at once."""

    label: str
    rows: int
    ess: Number
    lift: Interval  # no bounds where the slice is too thin
    differs: bool = False  # from the overall lift, beyond noise


class ActionShift(BaseModel):
    action: str
    rows: int
    logged_share: float
    candidate_share: float
    contribution: Number  # to the lift over the logging policy; all actions' sum to it
    ess: Number  # effective rows behind the candidate's use of this action
    rows_wanted: int = 0  # more rows of this action that would make it well explored


class Exploration(BaseModel):
    """What a logger would gain by following the candidate on a share of its traffic."""

    share: float
    ess: Number  # in a log of the same size
    width_ratio: Number  # roughly, of the interval then to the interval now


class PolicyResult(BaseModel):
    estimator: str
    value: Interval
    lift: Interval  # over the baseline; holds for all candidates at once
    relative_lift: Interval = Interval()  # as a share of the baseline's size
    verdict: Verdict
    reasons: list[str]
    next_step: str = ""
    rows_needed: int | None = None  # about how many more would decide an inconclusive verdict
    confounding: Number = None  # the hidden odds ratio that would overturn the verdict
    estimates: dict[str, Estimate]
    diagnostics: Diagnostics
    audit: list[Check] = []
    versus: dict[str, Interval] = {}  # this candidate less each other one
    clipping: list[Clipped] = []
    segments: dict[str, list[Slice]] = {}  # by column
    periods: list[Slice] = []  # in time order, labelled with their start
    actions: list[ActionShift] = []  # those that matter most, largest shift in traffic first
    exploration: list[Exploration] = []


class CalibrationBin(BaseModel):
    rows: int
    predicted: float
    observed: float


class ModelQuality(BaseModel):
    """The reward model on rows that it did not see."""

    name: str
    rmse: Number
    constant_rmse: Number  # of predicting the mean
    skill: Number  # the share of the constant's squared error that the model removes
    calibration: list[CalibrationBin] = []


class MetricResult(BaseModel):
    baseline: Interval  # the logging policy, or the candidate that Result.baseline names
    lower_is_better: bool = False
    guardrail: bool = False
    margin: Number = None  # the smallest worthwhile gain; for a guardrail, the loss it may take
    model: ModelQuality | None = None
    policies: dict[str, PolicyResult]


class Provenance(BaseModel):
    study: dict[str, Any] = {}  # the options that differ from their defaults
    fingerprint: str | None = None  # of the values used, whatever format held them
    versions: dict[str, str] = {}
    seed: int = 0


class Result(BaseModel):
    format: int = FORMAT
    name: str = "study"
    rows: RowCounts = RowCounts()
    gate: Gate
    metrics: dict[str, MetricResult] = {}  # empty if the gate failed, or ran alone
    level: float = 0.95
    interval: str = "analytic"
    baseline: str | None = None
    propensity: Literal["logged", "stated", "estimated"] = "logged"
    unit: str | None = None
    action_count: int = 0
    notes: list[str] = []  # what was assumed, rescaled or left out
    provenance: Provenance = Provenance()

    @field_serializer("notes", when_used="json")
    def _without_cells(self, notes: list[str]) -> Any:
        return throughout(notes)

    def stored(self) -> Result:
        """As it is written out: a bad row's place is kept, and its text is not."""
        return self.model_validate_json(self.model_dump_json())

    @property
    def all_better(self) -> bool:
        """Whether every candidate is better on every metric that is not a guardrail."""
        goals = [metric for metric in self.metrics.values() if not metric.guardrail]
        verdicts = {policy.verdict for metric in goals for policy in metric.policies.values()}
        return self.gate.passed and verdicts == {"better"}

    def policy(self, name: str | None = None, metric: str | None = None) -> PolicyResult:
        """One candidate on one metric; by default the first of each."""
        if not self.gate.passed:
            raise GateError(self)
        if not self.metrics:
            raise DataError("The gate ran alone, so nothing was estimated. Call evaluate.")
        outcome = _pick("metric", metric, self.metrics)
        if name is not None and name == self.baseline:
            raise DataError(f"{name!r} is the baseline. Its value is the metric's `baseline`.")
        return _pick("candidate", name, outcome.policies)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    def to_frame(self) -> pd.DataFrame:
        """A row per metric, candidate and estimator."""
        import pandas as pd

        rows = [
            (
                *(metric, name, estimator),
                policy.verdict if estimator == policy.estimator else None,
                *(estimate.point, estimate.low, estimate.high),
                *(estimate.lift.point, estimate.lift.low, estimate.lift.high),
                self.propensity,
            )
            for metric, outcome in self.metrics.items()
            for name, policy in outcome.policies.items()
            for estimator, estimate in policy.estimates.items()
        ]
        figures = [f"{kind}{end}" for kind in ("value", "lift") for end in ("", "_low", "_high")]
        columns = ["metric", "policy", "estimator", "verdict", *figures, "propensity"]
        return pd.DataFrame(rows, columns=columns)

    def to_html(self) -> str:
        from ope_lib.report.html import render_html

        return render_html(self)

    def _repr_html_(self) -> str:
        from ope_lib.report.html import render_frame

        return render_frame(self)

    def __str__(self) -> str:
        from ope_lib.report.findings import in_brief

        return "\n".join(in_brief(self))

    def __repr__(self) -> str:
        from ope_lib.report.findings import summary

        return f"<Result {self.name!r}: {' '.join(summary(self))}>"

    def save(self, folder: str | Path) -> None:
        """Write result.json and report.html, over no file but an earlier run's."""
        OutputFolder(local(folder)).write(self.files())

    def files(self) -> dict[str, str]:
        """What `save` writes, by name."""
        return {REPORT: self.to_html(), RESULT: self.to_json()}

    @classmethod
    def load(cls, path: str | Path) -> Result:
        """From a result.json, or the folder that holds it."""
        path = local(path) / RESULT if local(path).is_dir() else local(path)
        try:
            content = path.read_bytes()
            if (format := _Stamp.model_validate_json(content).format) <= FORMAT:
                return cls.model_validate_json(content)
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from None
        except ValidationError:
            raise DataError(f"{path} is not a result.json that this ope can read.") from None
        raise DataError(f"{path} has format {format}. Upgrade ope to read it.")


class _Stamp(BaseModel):
    format: int


def _pick(kind: str, name: object, options: dict[str, T]) -> T:
    chosen = next(iter(options)) if name is None else str(name)
    if chosen not in options:
        raise DataError(f"The result has no {kind} {name!r}. {suggest(chosen, options)}")
    return options[chosen]
