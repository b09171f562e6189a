"""Read the predictions that Vowpal Wabbit writes with `-p`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ope_lib.errors import DataError
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.faults import reading
from ope_lib.log.formats.sources import find_files
from ope_lib.log.formats.text import TextFile
from ope_lib.log.table import PART_ROWS, Table
from ope_lib.redact import private, redact
from ope_lib.study import Study

_COLUMNS = ["decision", "rank", "place", "value", "tag"]
_NUMBER = r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_TAG = r"(?:\s+(\S+))?"
_FORMS = {
    "pairs": re.compile(rf"(\d{{1,9}}:{_NUMBER}(?:, ?\d{{1,9}}:{_NUMBER})*){_TAG}"),
    "probabilities": re.compile(rf"((?=\d\.){_NUMBER}(?:[ \t]{_NUMBER})*){_TAG}"),
    "best": re.compile(rf"(\d{{1,9}}){_TAG}"),
}
_REMEDY = "Write the file with -p, and --cb, --cb_adf, --cb_explore or --cb_explore_adf."


@dataclass(frozen=True)
class Predictions:
    table: Table  # a row for each action of each prediction; decision, rank and place from 0
    count: int
    are_costs: bool  # as --rank_all writes them, and not probabilities


class _Prediction(NamedTuple):
    line: int
    places: list[int]
    values: list[float]
    tag: str | None


@dataclass
class _Meaning:
    """VW lists the best action first, so probabilities fall along a line and costs rise."""

    no_distribution: str = ""  # where the first such line is
    rises: bool = False
    falls: bool = False
    reordered: bool = False

    def see(self, prediction: _Prediction, file: str) -> None:
        line, places, values, _ = prediction
        if not self.no_distribution and (min(values) < 0 or abs(sum(values) - 1) > 0.02 + 1e-9):
            self.no_distribution = f"{file}, line {line}"
        self.rises = self.rises or any(a < b for a, b in pairwise(values))
        self.falls = self.falls or values != sorted(values)
        self.reordered = self.reordered or places != sorted(places)

    def are_costs(self, name: str) -> bool:
        ranked = self.rises and not self.falls
        if self.no_distribution and not ranked:
            raise DataError(
                f"{self.no_distribution} holds no probabilities that sum to 1, and the file does "
                f"not rank costs from the lowest, as --rank_all does. {_REMEDY}"
            )
        if ranked and self.reordered and not self.no_distribution:
            raise DataError(
                f"The numbers in {name} rise along each line as costs do, and sum to 1 as "
                "probabilities do. Write it without --rank_all, or put the likeliest action first."
            )
        return bool(self.no_distribution)


def read_predictions(path: str | Path, study: Study, scratch: Path) -> Predictions:
    sources, _ = find_files([str(path)], [], scratch)
    name, meaning = redact(str(path)), _Meaning()
    parts, count = [], 0
    for source in sources:
        with reading(source.name, source.url):
            file = TextFile.of(source, study.encoding, is_log=False)
            width = max((line.count(":") + line.count(" ") for line in file.top), default=0)
            predictions = _predictions(file)
            while rows := list(islice(predictions, 1 + PART_ROWS // (1 + width))):
                for row in rows:
                    meaning.see(row, file.name)
                parts.append(_store(rows, count, file.name, scratch))
                count += len(rows)
    return Predictions(Table(name, _COLUMNS, parts), count, meaning.are_costs(name))


def _store(rows: list[_Prediction], first: int, file: str, scratch: Path) -> Chunk:
    lines, places, values, tags = zip(*rows, strict=True)
    sizes = np.array([len(listed) for listed in places])
    columns = [
        np.arange(first, first + len(rows)).repeat(sizes),
        np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes),
        list(chain(*places)),
        list(chain(*values)),
        pa.array(tags, pa.string()).take(np.arange(len(rows)).repeat(sizes)),
    ]
    return Chunk.write(
        pa.table(columns, _COLUMNS), np.repeat(lines, sizes), f"{file}, line", scratch
    )


def _predictions(file: TextFile) -> Iterator[_Prediction]:
    form, after_blank = None, True
    for number, line in file.lines():
        if text := line.strip():
            form = form or next((name for name in _FORMS if _FORMS[name].fullmatch(text)), "pairs")
            found = _FORMS[form].fullmatch(text)
            if found and form == "best" and not after_blank:
                raise DataError(
                    f"{file.name}, line {number} follows no empty line, so its number may count "
                    "from 0 or from 1. Write the file with VW 9, without --cb_force_legacy."
                )
            if not found:
                raise DataError(
                    f"{file.name}, line {number} is not a prediction such as '1:0.9,0:0.1': "
                    f"{private(text)}. {_REMEDY}"
                )
            places, values = _entries(form, found[1])
            if len(set(places)) < len(places):
                raise DataError(f"{file.name}, line {number} names an action twice.")
            yield _Prediction(number, places, values, found[2])
        after_blank = not text


def _entries(form: str, text: str) -> tuple[list[int], list[float]]:
    if form == "best":
        return [int(text)], [1.0]
    if form == "probabilities":
        values = list(map(float, text.split()))
        return list(range(len(values))), values
    fields = re.split("[:,]", text)
    return list(map(int, fields[::2])), list(map(float, fields[1::2]))
