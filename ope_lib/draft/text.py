"""Write the roles of a log's columns as a commented study file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from ope_lib.draft.outcomes import Outcomes
from ope_lib.draft.roles import Choice, find_candidates, find_roles
from ope_lib.draft.sample import Sample
from ope_lib.errors import DataError
from ope_lib.log.formats import read_table
from ope_lib.log.table import Table
from ope_lib.redact import redact
from ope_lib.study import Study

_COMMENTS = {
    "action": "The action that was taken.",
    "reward": "What followed it; higher is better. List several columns to get several metrics.",
    "propensity": (
        "The probability with which the logged action was chosen: a column, a number, 'uniform'\n"
        "if all actions were equally likely, or 'estimate' to fit it from the features."
    ),
    "id": "Identifies a decision. Candidate and reward files are joined on it.",
    "unit": "Rows with the same value are dependent, which widens the intervals.",
    "position": "The slot that the action filled.",
    "time": "When the decision was made.",
    "eligible": "The actions that were open to each row.",
}
_LEFT_OUT = {
    "unsure": "The log cannot show whether these were known before. Add those that were",
    "after": "Left out, since they seem to follow the action",
    "id": "Left out, since they look like ids",
}
_MOST_LISTED = 60


def draft_study(
    log: Sequence[str], folder: Path, action: str | None = None, **reading: str | None
) -> str:
    """The text of a study file that is to be saved in `folder`. `reading` are its options."""
    with TemporaryDirectory(prefix="ope-") as scratch:
        table = read_table(log, Study.build(**reading), Path(scratch))
        if not table.rows:
            raise DataError(f"{table.name} has no rows to inspect. Check the export.")
        sample = Sample(table)
        roles = find_roles(sample, action)
    candidates = find_candidates(sample, roles)
    outcomes = Outcomes(sample, roles, candidates["column"])
    roles = roles | {"reward": outcomes.reward}
    sections = [
        _log_section(log, folder, table),
        *(f"{option}: {_quoted(value)}" for option, value in reading.items() if value),
        *(_role_section(role, roles[role]) for role in _COMMENTS if role in roles),
        _policy_section(candidates),
        _feature_section(table, outcomes),
    ]
    return "\n\n".join(sections) + "\n"


def _log_section(log: Sequence[str], folder: Path, table: Table) -> str:
    paths = [
        redact(path) if "://" in path else Path(os.path.relpath(path, folder)).as_posix()
        for path in map(os.path.expanduser, log)
    ]
    lines = [
        f"# Drafted from {table.rows:,} rows. Check each guess, then: ope evaluate --study FILE",
        "# Paths are relative to this file.",
        f"log: {_quoted(paths[0] if len(paths) == 1 else paths)}",
    ]
    if any(redact(path) != path for path in log if "://" in path):
        lines.append("# The URL's credentials are left out. Give the whole URL to ope evaluate.")
    return "\n".join(lines)


def _role_section(role: str, choice: Choice) -> str:
    lines, others = _COMMENTS[role].splitlines(), _quoted(choice.others[:_MOST_LISTED])
    if choice.column:
        lines += [f"Found from {choice.why}."] if choice.why else []
        lines += [f"It may instead be one of {others}."] if choice.others else []
        return "\n".join([*(f"# {line}" for line in lines), f"{role}: {_quoted(choice.column)}"])
    lines += [f"{choice.why}."] if choice.why else []
    doubt = f"It may be one of {others}" if choice.others else "No column looks like it"
    again = ", or give it to ope init as --action" if role == "action" else ""
    lines += [f"{doubt}, so fill this in{again}.", f"{role}: COLUMN"]
    return "\n".join(f"# {line}" for line in lines)


def _policy_section(candidates: dict[str, list[str]]) -> str:
    def entries(form: str) -> list[str]:
        names = [source.strip("_.-: ") or source for source in candidates[form]]
        return [
            f"{_quoted(name if names.count(name) == 1 else source)}: {_quoted(f'{form}:{source}')}"
            for name, source in zip(names, candidates[form], strict=True)
        ]

    lines = [
        "# The candidates, by name: uniform, always:ACTION, column:COL, probs:PREFIX or file:PATH.",
        "policies:",
        *(f"  {entry}" for entry in entries("probs") or ['"uniform": "uniform"']),
        *(f"  # {entry}" for entry in entries("column") + entries("greedy")),
    ]
    return "\n".join(lines)


def _feature_section(table: Table, outcomes: Outcomes) -> str:
    if implied := table.defaults.get("features"):
        why = "# The log's format names its features. List some here to use only those."
        return f"{why}\n# features: {_quoted(implied[:_MOST_LISTED])}"
    groups = {group: names[:_MOST_LISTED] for group, names in outcomes.others().items()}
    lines = [
        "Features narrow the intervals. Keep only those known before the action was taken:",
        "with an outcome among them, every candidate looks like production.",
        f"features: {_quoted(groups['before'])}",
        *(f"{why}: {_quoted(groups[group])}" for group, why in _LEFT_OUT.items() if groups[group]),
    ]
    return "\n".join(f"# {line}" for line in lines)


def _quoted(value: str | list[str]) -> str:
    """On one line, whatever the text holds, so that it can also stand in a comment."""
    return yaml.safe_dump(
        value, default_style='"', default_flow_style=True, allow_unicode=True, width=2**30
    ).strip()
