"""Every option, declared and described once.

The study file, the command's flags, Python's keywords and Prefect's run form all follow from it.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat

from ope_lib.study.specs import swept
from ope_lib.study.spellings import (
    Amount,
    Column,
    Folder,
    Input,
    Inputs,
    Limit,
    Named,
    Names,
    Time,
    as_costs,
    as_duration,
    as_limits,
    as_mapping,
    as_shares,
)


def _option(default: Any, description: str, metavar: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"metavar": metavar}, **limits)


def _served(default: Any, description: str) -> Any:
    """An option of a study that runs again and again. It has no flag."""
    return Field(default, description=description, json_schema_extra={"served": True})


def _learning(default: Any, description: str, metavar: str, **limits: Any) -> Any:
    """An option that only `learn` reads."""
    extra: dict[str, Any] = {"metavar": metavar, "learning": True}
    return Field(default, description=description, json_schema_extra=extra, **limits)


class Options(BaseModel):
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
    propensity: Annotated[Column, BeforeValidator(as_shares)] = _option(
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
    horizon: Annotated[str | None, BeforeValidator(as_duration)] = _option(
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
    guardrails: Annotated[dict[str, FiniteFloat | Limit | None], BeforeValidator(as_limits)] = (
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
    cost: Annotated[dict[str, float | str] | str, BeforeValidator(as_costs)] = _learning(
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


def metavar(option: str) -> str:
    """What stands for its value in the help. It also says which kind of value that is."""
    marks = Options.model_fields[option].json_schema_extra
    return str(marks.get("metavar", "")) if isinstance(marks, dict) else ""
