"""All that a run found, as it is stored. The terminal, HTML and artifacts are views of it."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, computed_field, field_serializer, model_validator

from ope_lib.redact import public, throughout

FORMAT = 1

Verdict = Literal["better", "worse", "inconclusive", "unreliable"]
ReasonKind = Literal[
    "lift",
    "doubt",
    "step",
    "failure",
    "warning",
    "guardrail",
    "estimated",
    "confounding",
    "estimator",
    "periods",
]
# The most promising first.
StepKind = Literal["test", "hold", "log_more", "leave", "trade_off", "reject", "mend"]
# What is undefined is None, never NaN or infinity.
Number = Annotated[
    float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)
]


class Interval(BaseModel):
    point: Number = None
    low: Number = None
    high: Number = None

    @property
    def ends(self) -> tuple[float, float]:
        """NaN where there is none."""
        return (
            math.nan if self.low is None else self.low,
            math.nan if self.high is None else self.high,
        )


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
    more_examples: list[str] = []  # the next few, likewise

    @field_serializer("message", "remedy", "example", when_used="json-unless-none")
    def _without_cells(self, text: str) -> str:
        return public(text, self.example)

    @field_serializer("more_examples", when_used="json")
    def _places_alone(self, examples: list[str]) -> list[str]:
        return [public(example, example) for example in examples]

    @property
    def text(self) -> str:
        return f"{self.message} {self.remedy}" if self.remedy else self.message


class Gate(BaseModel):
    passed: bool
    checks: list[Check]
    suite: dict[str, Any] = {}  # its rules, as Great Expectations loads them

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


class StepOverlap(BaseModel):
    """One step of the episodes, under the product of the candidate's weights up to there."""

    step: int  # from 1
    episodes: int  # that reach it
    ess: Number  # what those are worth
    mean_weight: Number  # with the episodes that have ended, so it should be 1


class Diagnostics(BaseModel):
    ess: Number = None
    mean_weight: Number = None
    max_weight: Number = None
    top_share: Number = None  # of the total weight, on the heaviest row
    unseen_mass: Number = None  # the candidate's traffic on actions that the log lacks
    weights: list[WeightBin] = []
    balance: list[Balance] = []  # the least balanced features
    steps: list[StepOverlap] = []  # of episodes: all of them, or some that are evenly spaced
    horizon: int | None = None  # how many steps the log can judge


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
    differs: bool = False  # beyond noise: a segment from the whole, a period from the usual
    gap: Interval = Interval()  # its lift less theirs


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
    reason_kinds: list[ReasonKind] = []  # of each, so that no view need read their words
    next_step: str = ""  # the candidate's, on all its metrics
    rows_needed: int | None = None  # about how many more would decide an inconclusive verdict
    confounding: Number = None  # the hidden odds ratio that would overturn the verdict
    known_confounding: dict[str, float] = {}  # the same ratio of the strongest known feature
    estimates: dict[str, Estimate]
    diagnostics: Diagnostics
    audit: list[Check] = []
    versus: dict[str, Interval] = {}  # this candidate less each other one
    clipping: list[Clipped] = []
    segments: dict[str, list[Slice]] = {}  # by column
    periods: list[Slice] = []  # in time order, labelled with their start
    actions: list[ActionShift] = []  # those that matter most, largest shift in traffic first
    exploration: list[Exploration] = []

    @property
    def held_back(self) -> bool:
        """It would be `better`, but for a guardrail or a budget."""
        return "guardrail" in self.reason_kinds

    @model_validator(mode="after")
    def _kinds_from_the_first_release(self) -> Self:
        """It stored none, and these are how it began the reasons that views set out apart."""
        starts: dict[str, ReasonKind] = {
            "Against ": "lift",
            "The guardrail ": "guardrail",
            "The propensities are est": "estimated",
        }
        for text in self.reasons[len(self.reason_kinds) :]:
            kinds = (kind for start, kind in starts.items() if text.startswith(start))
            self.reason_kinds.append(next(kinds, "step" if text == self.next_step else "doubt"))
        return self


class NextStep(BaseModel):
    """What to do with a candidate, given all its metrics and guardrails."""

    kind: StepKind
    action: str
    reason: str
    metrics: list[str]  # those that settle it


class TimeRange(BaseModel):
    first: str  # ISO 8601, in the study's zone
    last: str
    zone: str
    strays: int = 0  # rows dated far outside it, which count in the nearest period
    period: str | None = None  # the length of each, such as "day"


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
    expression: str | None = None
    limit: Number = None  # that a guardrail's value must stay below, or above
    either_way: bool = False  # a guardrail with no stated direction: any move counts against it
    margin: Number = None  # the smallest worthwhile gain; for a guardrail, the loss it may take
    model: ModelQuality | None = None
    policies: dict[str, PolicyResult]


class TreeLine(BaseModel):
    """A node of a tree. Those below it follow it."""

    depth: int
    condition: str | None  # that leads here from its parent
    action: str | None  # at a leaf
    share: float  # of the rows that it was learned from


class CurvePoint(BaseModel):
    """Giving actions in order of predicted gain for their cost, until so much is spent."""

    spend: float
    gain: Interval  # over the cheapest policy
    at_random: Number  # the gain of as much spent at random
    over_random: Interval


class Learning(BaseModel):
    """How the candidate `learned` came about. It holds no model, and so no one's row."""

    policy_class: str
    tried: dict[str, Number] = {}  # by class: its lift over the simplest, within the training rows
    rows: int  # that it was learned from
    best_action: str
    trees: list[list[TreeLine]] = []
    shares: list[float] = []  # of each tree, or each price, where a budget mixes two
    shortcuts: list[str] = []  # each way in which the tree's search fell short of exact
    sketch: list[TreeLine] = []  # a tree that is like a greedy policy
    likeness: Number = None  # the share of rows on which the two agree
    sql: bool = False  # whether SQL can express it
    explore: float = 0
    budget: Number = None
    spend: dict[str, Interval] = {}  # the mean cost of each policy and of production
    curve: list[CurvePoint] = []

    @property
    def overspent(self) -> bool:
        """Clearly, and by more than a twentieth."""
        return self.budget is not None and self.spend["learned"].ends[0] > 1.05 * self.budget


class Selection(BaseModel):
    metric: str  # the goal that the pick is best on
    pick: str | None = None
    not_ruled_out: list[str] = []  # the others that may be the best, the likeliest first
    barred: dict[str, str] = {}  # why each of these could not be picked
    honest: dict[str, PolicyResult] = {}  # by metric: the pick, with its luck taken out


class LogSize(BaseModel):
    rows: int
    days: Number = None
    units: int | None = None


class Logging(LogSize):
    """A logger, and the log that it needs."""

    share: float  # of decisions that it does not leave to production
    shares: dict[str, float]  # by the policy that it follows; in the rest, it picks evenly
    cost: Number  # in the metric's units, for each decision
    most: Number  # that the cost could be


class _PlanFormat(BaseModel):
    ope_plan: int = 1  # the format, which comes first in plan.json


class PlanFields(LogSize, _PlanFormat):
    """The size is that of a log like the pilot."""

    name: str
    metric: str
    value: Number  # production's, unless it could be 0
    lift: float
    power: float
    rows_range: tuple[int, int] | None = None  # that the pilot's own noise allows
    uniform: list[Logging] = []  # by share of exploration
    targeted: list[Logging] = []  # likewise, exploring only what the candidates would do
    allowed_cost: Number = None
    recommended: Logging | None = None
    epsilon_greedy: Logging | None = None  # the best within the same cost
    ab_test: LogSize
    notes: list[str] = []


class Provenance(BaseModel):
    study: dict[str, Any] = {}  # the options that differ from their defaults
    fingerprint: str | None = None  # of the values used, whatever format held them
    versions: dict[str, str] = {}
    seed: int = 0
    date: str | None = None  # of the run, in the study's zone


class ResultFields(BaseModel):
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
    time: TimeRange | None = None
    action_count: int = 0
    notes: list[str] = []  # what was assumed, rescaled or left out
    selection: Selection | None = None
    plan: PlanFields | None = None
    provenance: Provenance = Provenance()
    learning: Learning | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def selected(self) -> str | None:
        return self.selection.pick if self.selection else None

    @field_serializer("notes", when_used="json")
    def _without_cells(self, notes: list[str]) -> Any:
        return throughout(notes)
