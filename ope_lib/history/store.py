"""A study's history on disk: a folder for each run, and nothing is ever removed.

A run counts from the moment that its record.json, written last and atomically, says so.
"""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from ope_lib.errors import DataError
from ope_lib.files import write_atomically
from ope_lib.history.records import FORMAT, Record
from ope_lib.history.windows import Window
from ope_lib.history.wording import without_flags
from ope_lib.outputs import OutputFolder
from ope_lib.private_folders import private_folder
from ope_lib.result import Result

_REMEMBERED = 10_000  # runs


@dataclass(frozen=True)
class Store:
    root: Path

    @property
    def trials(self) -> Store:
        """For runs that are no part of the history."""
        return Store(self.root / "trials")

    def folder(self, record: Record) -> Path:
        window = f"{record.window.start:%Y-%m-%dT%H%MZ}" if record.window else "whole-log"
        return self.root / "runs" / window / f"{record.gated:%Y-%m-%dT%H%M%SZ}-{record.id}"

    def add(self, record: Record, result: Result | None = None) -> None:
        if result is not None:
            OutputFolder(self.folder(record)).write(result.files(without_flags))
        write_atomically(self.folder(record) / "record.json", record.model_dump_json())

    def records(self) -> list[Record]:
        """Oldest first."""
        paths = ((path, path.stat()) for path in self.root.glob("runs/*/*/record.json"))
        found = (_load(path, stat.st_ino, stat.st_mtime_ns, stat.st_size) for path, stat in paths)
        return sorted(found, key=lambda record: record.gated)

    def options(self, record: Record) -> dict[str, Any] | None:
        """Those of the study at the time, unless the run's result was cleared away."""
        path = self.folder(record) / "result.json"
        return _options(path) if path.exists() else None

    def private(self, name: str) -> Path:
        return private_folder(private_folder(self.root / ".private") / name)

    def locked(self) -> BaseFileLock:
        """For a step that reads the history and then adds to it. Death frees the lock."""
        return FileLock(self.private("locks") / "history")


def in_force(records: Iterable[Record]) -> list[Record]:
    """Of records given oldest first, those whose window no later one overlaps, in order of time.

    A run that is still to be evaluated replaces nothing. Nor does an empty one replace a result,
    since old logs get deleted.
    """
    kept: list[tuple[Window, Record]] = []
    for record in records:
        if (window := record.window) is None or record.status == "passed":
            continue
        overlapped = slice(
            bisect_right(kept, window.start, key=lambda pair: pair[0].end),
            bisect_left(kept, window.end, key=lambda pair: pair[0].start),
        )
        if record.status != "empty" or all(
            old.status != "evaluated" for _, old in kept[overlapped]
        ):
            kept[overlapped] = [(window, record)]
    return [record for _, record in kept]


@lru_cache(_REMEMBERED)
def _options(path: Path) -> dict[str, Any]:
    return Result.load(path).provenance.study


@lru_cache(_REMEMBERED)
def _load(path: Path, *unchanged: int) -> Record:
    """A run looks at the history several times, and parses each record once."""
    try:
        content = json.loads(path.read_bytes())
        if content["format"] <= FORMAT:
            return Record.model_validate(content)
    except (OSError, ValueError, KeyError, TypeError):
        raise DataError(
            f"{path} cannot be read. Restore it, or remove its folder and run that window again."
        ) from None
    raise DataError(f"{path} has format {content['format']}. Upgrade ope to read it.")
