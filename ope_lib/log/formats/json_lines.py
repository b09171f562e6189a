"""JSON Lines, and small JSON documents that hold a list of objects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from ope_lib.errors import DataError
from ope_lib.limits import MAX_LINE_BYTES
from ope_lib.log.formats.faults import Skips
from ope_lib.log.formats.records import store_records
from ope_lib.log.formats.text import UNFINISHED, TextFile
from ope_lib.log.table import Table
from ope_lib.study import Study

Objects = Iterator[tuple[int, dict[str, Any]]]

_DOCUMENT = re.compile(r"\s*(?:\[\s*(?:\{|\]\s*$)|\{[ \t]*\n)")
_OBJECT = re.compile(r'\s*\{\s*["}]')
_CHECKPOINT = re.compile(r'\[(?![\s{]*$|.*"c")')  # and not the start of a list of events
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")


def is_json(top: list[str]) -> bool:
    """A first line may be a checkpoint or a comment, or be cut."""
    starts = ["{" in line and bool(_OBJECT.match(line)) for line in top if line.strip()]
    return starts[0] or 3 * sum(starts) >= len(starts) or bool(_DOCUMENT.match("".join(top)))


def read_json(file: TextFile, study: Study, scratch: Path) -> Table:
    skips = Skips(study.drop_invalid)
    table = store_records(json_objects(file, skips), file.name, "line", study, scratch)
    return replace(table, skipped=dict(skips.counts))


def json_objects(file: TextFile, skips: Skips, checkpoints: bool = False) -> Objects:
    """Each object, with the number of its first line."""
    top = file.top
    if _DOCUMENT.match("".join(top)) and not (checkpoints and _CHECKPOINT.match(top[0])):
        yield from _document_objects(file)
        return
    for number, line in file.lines():
        unfinished = file.source.growing and not line.endswith("\n")
        if not (line := line.strip()):
            continue
        if checkpoints and line.startswith("["):
            skips.add("checkpoint lines")
            continue
        try:
            record = from_json(line.removesuffix(","))
        except ValueError as error:
            record, problem = None, f"this is not whole JSON ({str(error).replace('line 1 ', '')})"
        else:
            problem = "this is not a JSON object"
        if isinstance(record, dict):
            yield number, record
        elif unfinished:
            skips.add(UNFINISHED)
        else:
            skips.malformed(f"{file.name}, line {number}", problem, line)


def _document_objects(file: TextFile) -> Objects:
    with file.open() as stream:
        text = stream.read(MAX_LINE_BYTES + 1).strip("\ufeff\x1a")
        if stream.read(1):
            raise DataError(
                f"{file.name} is one JSON document of more than {MAX_LINE_BYTES // 2**20} MB. "
                "Write it as JSON Lines, with one object to a line."
            )
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    try:
        while (after := _BETWEEN_OBJECTS.match(text, end)) and after.end() < len(text):
            line += text.count("\n", start, after.end())
            start = after.end()
            record, end = decoder.raw_decode(text, start)
            if not isinstance(record, dict):
                raise json.JSONDecodeError("Expecting an object", text, start)
            yield line, record
        if text.lstrip().startswith("[") and not text.rstrip().endswith("]"):
            raise json.JSONDecodeError("The list is cut short", text, len(text))
    except json.JSONDecodeError as error:
        raise DataError(
            f"{file.name}, line {error.lineno}: this is not whole JSON ({error.msg}). "
            "Correct it, or export it again."
        ) from None
