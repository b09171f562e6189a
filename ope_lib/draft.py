"""Inspect a log and draft a commented study file for it."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

from ope_lib.errors import DataError
from ope_lib.gate.roles import unit_column
from ope_lib.log.formats import read_table
from ope_lib.log.formats.combine import columns_of
from ope_lib.log.labels import Labels, holds_lists
from ope_lib.log.table import Batch, Table, fold
from ope_lib.log.times import time_format, to_times
from ope_lib.redact import redact
from ope_lib.study import Study

# Patterns for a column's name, the likeliest first.
_NAMES = {
    "action": [
        "action",
        "(?:logged_|chosen_|shown_)?(?:action|arm|treatment|variant)(?:_?id|_name|_taken)?",
        "(?:item|offer|banner|article|creative|ad|recommendation)(?:_?id|_name|_shown)?",
    ],
    "reward": [
        "reward",
        r"(?!\w*(?:expect|pred|estim|_hat))\w*reward\w*|outcome",
        "(?:is_|has_)?(?:click(?:s|ed)?|conver(?:ted|sions?)|purchase[sd]?|bought|visit|opened)",
        "revenue|profit|margin|spend",
    ],
    "propensity": [
        "propensity",
        r"(?:\w*(?:action|log|logged|logging|behaviou?r)_)?propensity(?:_?score)?|p_?score",
        "(?:action_|logging_|logged_|behaviou?r_)?prob(?:a|ability)?|p_(?:shown|logged|log)|p",
        r"\w*propensity\w*",
    ],
    "id": ["(?:event|decision|request|impression|row)_?id", "id|uuid"],
    "position": ["position|slot"],
    "time": [r"(?:event_|decision_)?(?:timestamp|time|datetime|ts)|\w+ed_at", "(?:event_)?date|dt"],
    "eligible": ["(?:eligible|available)(?:_actions)?"],
}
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
_REQUIRED = ("action", "reward", "propensity")
_MOST_LISTED = 60


def draft_study(log: Sequence[str], folder: Path, **reading: str | None) -> str:
    """The text of a study file that is to be saved in `folder`. `reading` are its options."""
    with TemporaryDirectory(prefix="ope-") as scratch:
        table = read_table(log, Study.build(**reading), Path(scratch))
        if not table.rows:
            raise DataError(f"{table.name} has no rows to inspect. Check the export.")
        sample = _Sample(table, next(table.batches(columns_of(table.parts[0], table))))
        roles = sample.roles()
        prefixes = sample.probability_prefixes(roles)
    sections = [
        _log_section(log, folder, table),
        *(f"{option}: {_quoted(value)}" for option, value in reading.items() if value),
        *(_role_section(role, roles.get(role, [])) for role in _COMMENTS if role in roles),
        _policy_section(prefixes),
        _feature_section(table, roles, prefixes),
    ]
    return "\n\n".join(sections) + "\n"


@dataclass(frozen=True)
class _Sample:
    """A log's first rows, against which a guess from a column's name is checked."""

    table: Table
    batch: Batch

    def roles(self) -> dict[str, list[str]]:
        """The columns that may fill each role, the likeliest first."""
        fits: dict[str, Callable[[str], bool]] = {
            "reward": lambda column: np.isfinite(self.batch.numbers(column)).any().item(),
            "propensity": self._is_probability,
            "id": self._is_id,
            "time": self._is_time,
        }
        roles = {}
        for role, patterns in _NAMES.items():
            named = (
                column
                for pattern in patterns
                for column in self.batch.frame.columns
                if re.fullmatch(pattern, fold(re.sub("(?<=[a-z])(?=[A-Z])", "_", column)))
            )
            found = list(filter(fits.get(role), dict.fromkeys(named)))
            if implied := self.table.defaults.get(role):
                found = [implied] if isinstance(implied, str) else implied
            if found or role in _REQUIRED:
                roles[role] = found
        if unit := unit_column(self.table, next(iter(roles["action"]), "")):
            roles["unit"] = [unit]
        return roles

    def probability_prefixes(self, roles: dict[str, list[str]]) -> list[str]:
        """Prefixes of columns that are named after the actions and sum to 1."""
        if not roles["action"]:
            return []
        labels = set(Labels.of(self.batch.frame[roles["action"][0]]).names)
        columns = list(self.batch.frame.columns)
        endings = defaultdict(set)
        for column in columns:
            for cut in range(1, len(column)):
                if column[cut:] in labels:
                    endings[column[:cut]].add(column[cut:])
        return [
            prefix
            for prefix, named in endings.items()
            if named == labels
            and self._sum_to_one([column for column in columns if column.startswith(prefix)])
        ]

    def _sum_to_one(self, columns: list[str]) -> bool:
        return bool(np.mean(np.abs(self.batch.matrix(columns).sum(axis=1) - 1) <= 0.02) > 0.9)

    def _is_id(self, column: str) -> bool:
        cells = self.batch.frame[column]
        return not holds_lists(cells) and cells.nunique() == len(cells)

    def _is_probability(self, column: str) -> bool:
        values = self.batch.numbers(column)
        return bool(np.mean((values > 0) & (values <= 1)) > 0.5) or fold(column) == "propensity"

    def _is_time(self, column: str) -> bool:
        try:
            spelling = time_format(self.table, column, Study())
        except DataError:
            return False
        return bool(np.isfinite(to_times(self.batch.frame[column], spelling, "UTC")).all())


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


def _role_section(role: str, columns: list[str]) -> str:
    lines = [f"# {line}" for line in _COMMENTS[role].splitlines()]
    if len(columns) > 1:
        lines.append(f"# It may instead be one of {_quoted(columns[1:])}.")
    unknown = f"# No column looks like it, so fill this in.\n# {role}: COLUMN"
    return "\n".join([*lines, f"{role}: {_quoted(columns[0])}" if columns else unknown])


def _policy_section(prefixes: list[str]) -> str:
    lines = [
        "# The candidates, by name: uniform, always:ACTION, column:COL, probs:PREFIX or file:PATH.",
        "policies:",
    ]
    names = [prefix.strip("_.-: ") or prefix for prefix in prefixes]
    specs = {
        n if names.count(n) == 1 else p: f"probs:{p}" for n, p in zip(names, prefixes, strict=True)
    }
    for name, spec in (specs or {"uniform": "uniform"}).items():
        lines.append(f"  {_quoted(name)}: {_quoted(spec)}")
    return "\n".join(lines)


def _feature_section(table: Table, roles: dict[str, list[str]], prefixes: list[str]) -> str:
    taken = {column for columns in roles.values() for column in columns}
    others = [c for c in table.named_columns if c not in taken and not c.startswith((*prefixes,))]
    why = (
        "# Features narrow the intervals. Keep only those known before the action was taken:\n"
        "# with an outcome among them, every candidate looks like production."
    )
    if implied := table.defaults.get("features"):
        why = "# The log's format names its features. List some here to use only those."
    return f"{why}\n# features: {_quoted((implied or others)[:_MOST_LISTED])}"


def _quoted(value: str | list[str]) -> str:
    """On one line, whatever the text holds, so that it can also stand in a comment."""
    return yaml.safe_dump(
        value, default_style='"', default_flow_style=True, allow_unicode=True, width=2**30
    ).strip()
