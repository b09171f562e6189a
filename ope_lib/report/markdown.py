"""For Prefect's UI: text as markdown, and a result as a description and a table."""

from __future__ import annotations

import re
from typing import Any

from ope_lib.next_steps import next_steps
from ope_lib.report.findings import against, findings, summary
from ope_lib.result_fields import ResultFields
from ope_lib.words.text import label, plain

# Only what could act as markup, so that the source stays readable and can be searched.
_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~\#&$]
    | (?<![^\W_])_ | _(?![^\W_])  # an underscore, unless inside a word
    | ^[-+=](?![0-9]) | ^[ ]      # what starts a list, a rule or code
    """,
    re.VERBOSE,
)
_NUMBERED = re.compile(r"^\d+(?=[.)]( |$))")
_ADDRESS = re.compile(r"www(?=\.)|:(?=//)|@", re.IGNORECASE)
_JOINER = "&#8288;"  # invisible; the UI makes a link of an address even if it is escaped


def escape(text: str) -> str:
    """Text that markdown shows as it is, in a paragraph, a heading or a table's cell."""
    text = _MARKUP.sub(lambda found: f"&#{ord(found[0])};", plain(text))
    for pattern in (_NUMBERED, _ADDRESS):
        text = pattern.sub(rf"\g<0>{_JOINER}", text)
    return text


def headline(result: ResultFields) -> str:
    return " ".join(map(escape, summary(result)))


def table_rows(result: ResultFields) -> list[dict[str, Any]]:
    """A row for each candidate and metric or, where there are no estimates, for each check."""
    if not result.metrics:
        checks = sorted(result.gate.checks, key=lambda check: check.status == "pass")
        return [
            {
                "status": check.status,
                "check": plain(check.name),
                "column": check.column and label(check.column),
                "rows": check.rows,
                "example": check.example and plain(check.example),
                "finding": plain(check.text),
            }
            for check in checks
        ]
    steps = next_steps(result)
    return [
        {
            "verdict": found.policy.verdict,
            "candidate": label(found.name),
            "metric": label(found.metric),
            "next_step": steps[found.name].kind,
            "lift": _rounded(found.policy.lift.point),
            "lift_low": _rounded(found.policy.lift.low),
            "lift_high": _rounded(found.policy.lift.high),
            "value": _rounded(found.policy.value.point),
            "baseline": _rounded(found.outcome.baseline.point),
            "against": against(result),
            "guardrail": found.outcome.guardrail,
            "estimator": label(found.policy.estimator),
            "propensity": result.propensity,
            "confounding": _rounded(found.policy.confounding),
        }
        for found in findings(result, list(result.metrics))
    ]


def _rounded(value: float | None) -> float | None:
    return value and float(f"{value:.6g}")
