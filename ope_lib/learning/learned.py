"""What `learn` hands back."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ope_lib.files import local
from ope_lib.learning.policy import Policy
from ope_lib.learning.storage import policy_json
from ope_lib.outputs import POLICY, SQL, SQL_HEADING, OutputFolder
from ope_lib.result import Result


@dataclass(frozen=True)
class Learned:
    """A policy, and its verdict on rows that had no part in learning it."""

    policy: Policy
    result: Result

    def __str__(self) -> str:
        return str(self.result)

    def _repr_html_(self) -> str:
        return self.result._repr_html_()

    def save(self, folder: str | Path) -> None:
        """Write policy.json and, for a plain tree, policy.sql, beside the result's own files."""
        files = self.result.files() | {POLICY: policy_json(self.policy)}
        if sql := self.policy.to_sql():
            files[SQL] = f"{SQL_HEADING}\n{sql}\n"
        OutputFolder(local(folder)).write(files, outdates=[SQL])
