"""The folder that a run writes to. It holds one run's files, and a user's own are never lost."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from ope_lib.errors import DataError
from ope_lib.files import drafted, expanded, local, writing
from ope_lib.redact import throughout

RESULT_FILES = RESULT, REPORT, SUITE = "result.json", "report.html", "gate-suite.json"
POLICY, SQL, SQL_HEADING = "policy.json", "policy.sql", "/* A policy learned by ope. */"
PLAN_FILES = PLAN, PLAN_PAGE, LOGGER = "plan.json", "plan.html", "logger.py"
REPLAY_FILES = REPLAY, REPLAY_PAGE = "replay.json", "replay.html"

# How to tell a file of ours by its first bytes.
_SIGNS = {
    RESULT: rb'\A\{\s*"format": ?\d+,\s*"name":',
    POLICY: rb'\A\{\s*"ope_policy":',
    SQL: rb"\A" + re.escape(SQL_HEADING.encode()),
    PLAN: rb'\A\{\s*"ope_plan":',
    REPLAY: rb'\A\{\s*"ope_replay":',
    **dict.fromkeys(
        (REPORT, PLAN_PAGE, REPLAY_PAGE),
        rb"(?is)content=\"default-src 'none'.*off-policy evaluation",
    ),
    LOGGER: rb'\A"""The logging policy that `ope plan` recommends',
}


@dataclass(frozen=True)
class OutputFolder:
    path: Path

    @classmethod
    def claim(
        cls,
        folder: str | Path,
        names: Collection[str] = RESULT_FILES,
        inputs: object = (),
        is_ours: Callable[[Path], bool] | None = None,
    ) -> OutputFolder:
        """Before a run: remove the last run's files, and refuse a folder that cannot take these.

        `inputs` holds the run's options, in lists and dicts. A file that they name is kept.
        """
        claimed, options = cls(local(folder)), list[str]()
        throughout(inputs, options.append)
        with writing(claimed.path):
            claimed.path.mkdir(parents=True, exist_ok=True)
            paths = [claimed.path / name for name in names]
            read = [path for path in paths if any(_names(text, path) for text in options)]
            for path in paths:
                if path not in read and (is_ours or _is_ours)(path):
                    path.unlink()
            if read:
                raise DataError(f"{read[0]} is an input of this run. Choose another folder.")
            claimed.spare_others(names)
            TemporaryFile(dir=claimed.path).close()
        return claimed

    def write(self, files: Mapping[str, str | bytes], outdates: Collection[str] = ()) -> None:
        """Stopped at any point, it leaves no two runs' files together. result.json comes last."""
        paths = [self.path / name for name in sorted(files, key=lambda name: name != RESULT)]
        with writing(self.path), ExitStack() as drafts:
            self.spare_others(files)
            for path in paths:
                drafts.enter_context(drafted(path, files[path.name]))
            for path in [*paths, *filter(_is_ours, map(self.path.joinpath, outdates))]:
                path.unlink(missing_ok=True)

    def spare_others(self, names: Collection[str]) -> None:
        for path in (self.path / name for name in names):
            if os.path.lexists(path) and not _is_ours(path):
                raise DataError(
                    f"{path} exists, and ope did not write it. Move it, or choose another folder."
                )


def signed(suite: dict[str, Any]) -> dict[str, Any]:
    """With a checksum, since a suite invites edits, and is then the user's own."""
    blank = suite | {"meta": suite["meta"] | {"checksum": ""}}
    checksum = sha256(json.dumps(blank).encode()).hexdigest()[:16]
    return suite | {"meta": suite["meta"] | {"checksum": checksum}}


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.name == SUITE:
        with suppress(ValueError, LookupError, TypeError):
            return bool((suite := json.loads(path.read_bytes())) == signed(suite))
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return path.name in _SIGNS and (not start or bool(re.search(_SIGNS[path.name], start)))


def _names(option: str, path: Path) -> bool:
    """Whether an option such as `new=file:out/result.json` ends in this file."""
    starts = [0, *(mark.end() for mark in re.finditer("[:=]", option))]
    return option.endswith(path.name) and any(
        os.path.realpath(expanded(option[start:])) == os.path.realpath(path) for start in starts
    )
