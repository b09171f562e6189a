"""The Result: what a run found, and all that a user can do with that."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel, ValidationError, computed_field

from ope_lib.errors import DataError, suggest
from ope_lib.files import local
from ope_lib.next_steps import next_steps
from ope_lib.outputs import REPORT, RESULT, SUITE, OutputFolder, signed
from ope_lib.redact import redact, throughout
from ope_lib.result_fields import FORMAT, NextStep, PolicyResult, ResultFields

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

T = TypeVar("T")


class Result(ResultFields):
    @computed_field  # type: ignore[prop-decorator]
    @property
    def next_steps(self) -> dict[str, NextStep]:
        """What to do with each candidate, given all its metrics; the most promising first."""
        return next_steps(self)

    def stored(self) -> Result:
        """As it is written out: a bad row's place is kept, and its text is not."""
        return self.model_validate_json(self.model_dump_json())

    @property
    def all_better(self) -> bool:
        """Whether every candidate, or else the selected one, is better on every goal."""
        goals = [metric for metric in self.metrics.values() if not metric.guardrail]
        verdicts = {policy.verdict for metric in goals for policy in metric.policies.values()}
        if self.selection:
            honest = self.selection.honest
            verdicts = {honest[m].verdict for m in honest if not self.metrics[m].guardrail}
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
        if name == "selected" and self.selection:
            if self.selected is None:
                raise DataError("None was selected: each candidate is unreliable or vetoed.")
            return _pick("metric", metric or self.selection.metric, self.selection.honest)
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

    def figures(self, name: str | None = None, metric: str | None = None) -> dict[str, Figure]:
        """The report's charts for one candidate and metric, as matplotlib figures by title."""
        from ope_lib.report.document import figures

        self.policy(name, metric)  # which refuses a name that the result lacks
        metric = next(iter(self.metrics)) if metric is None else str(metric)
        name = self.selected if name == "selected" and self.selection else name
        name = next(iter(self.metrics[metric].policies)) if name is None else str(name)
        return figures(self, name, metric)

    def to_html(self) -> str:
        from ope_lib.report.pages import render_html

        return render_html(self)

    def _repr_html_(self) -> str:
        from ope_lib.report.pages import render_frame

        return render_frame(self)

    def __str__(self) -> str:
        from ope_lib.report.terminal import as_text

        return as_text(self)

    def __repr__(self) -> str:
        from ope_lib.report.findings import summary

        return f"<Result {self.name!r}: {' '.join(summary(self))}>"

    def save(self, folder: str | Path) -> None:
        """Write result.json, report.html and gate-suite.json, over no file but an earlier run's."""
        OutputFolder(local(folder)).write(self.files())

    def files(self, reword: Callable[[str], str] = str) -> dict[str, str]:
        """What `save` writes, by name. `reword` changes the report's sentences."""
        from ope_lib.report.pages import render_html

        suite = self.gate.suite
        files = {SUITE: json.dumps(signed(throughout(suite)), indent=2)} if suite else {}
        return files | {REPORT: render_html(self, reword), RESULT: self.to_json()}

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


class GateError(DataError):
    """The data gate failed. `result` holds every check, and no estimates."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        from ope_lib.report.findings import bad_rows

        failures = self.result.gate.failures
        return redact("\n".join(" ".join([check.text, *bad_rows(check)]) for check in failures))

    def stored(self) -> Self:
        return type(self)(self.result.stored())


class _Stamp(BaseModel):
    format: int


def _pick(kind: str, name: object, options: dict[str, T]) -> T:
    chosen = next(iter(options)) if name is None else str(name)
    if chosen not in options:
        raise DataError(f"The result has no {kind} {name!r}. {suggest(chosen, options)}")
    return options[chosen]
