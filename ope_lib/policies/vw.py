"""Vowpal Wabbit's predictions, which name an example by its order and an action by its place."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ope_lib.arrays import Keys
from ope_lib.errors import DataError
from ope_lib.log.decisions import Decisions
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.events import EventTable
from ope_lib.log.formats.faults import reading
from ope_lib.log.formats.sources import find_files
from ope_lib.log.formats.text import TextFile
from ope_lib.log.join import Joined, join
from ope_lib.log.labels import Labels, to_keys
from ope_lib.log.lists import runs
from ope_lib.log.table import PART_ROWS, Batch, Table
from ope_lib.policies.source import ActionValues, Source
from ope_lib.redact import private, redact
from ope_lib.study import Study

_COLUMNS = ["decision", "rank", "place", "value", "tag"]  # the first three count from 0
_NUMBER = r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_TAG = r"(?:\s+(\S+))?"
_FORMS = {
    "pairs": re.compile(rf"(\d{{1,9}}:{_NUMBER}(?:, ?\d{{1,9}}:{_NUMBER})*){_TAG}"),
    "probabilities": re.compile(rf"((?=\d\.){_NUMBER}(?:[ \t]{_NUMBER})*){_TAG}"),
    "best": re.compile(rf"(\d{{1,9}}){_TAG}"),
}
_REMEDY = "Write the file with -p, and --cb, --cb_adf, --cb_explore or --cb_explore_adf."


class Predicted(Source):
    keys = ("decision",)

    def __init__(self, joined: Joined, log: EventTable, width: int) -> None:
        self.joined, self.width = joined, width
        self.columns = [name for name in (*self.keys, "eligible") if name in log.columns]
        self.columns += ["id"] * log.has_tags

    def choose(self, decisions: Decisions) -> ActionValues:
        rows, found = self.joined.matches(decisions.batch)
        places = found["place"].to_numpy()
        if "id" in self.columns:
            _check_tags(decisions.column("id").iloc[rows], found["tag"].to_numpy())
        if "eligible" in self.columns:
            lists = pa.array(decisions.column("eligible"))
            sizes = pc.list_value_length(lists).to_numpy()
            entries = (sizes.cumsum() - sizes)[rows] + places
            listed = pc.list_flatten(lists).take(pa.array(entries, mask=places >= sizes[rows]))
            labels = Labels.of(listed.to_pandas())
        else:
            labels = Labels.of(pd.Series(places + 1))  # --cb numbers its actions from 1
        return ActionValues.listed(rows, labels, found["value"].to_numpy(), len(decisions))


def _check_tags(logged: pd.Series, predicted: Keys) -> None:
    """VW repeats an example's tag after its prediction."""
    keys = to_keys(logged)
    if (differs := (keys != predicted) & (keys != 0) & (predicted != 0)).any():
        raise DataError(
            f"The prediction for the example tagged {private(logged.iloc[differs.argmax()])} has "
            "another tag. They are matched in order, so write the file from this same log."
        )


def from_predictions(path: str, log: Table, study: Study, scratch: Path, of_values: bool) -> Source:
    if not isinstance(log, EventTable) or study.slate:
        raise DataError("Vowpal Wabbit's predictions go with its logs of single decisions.")
    if log.stray_comment:
        raise DataError(
            f"VW takes the comment in {log.stray_comment} for an action, so its predictions name "
            "the wrong ones. Take the comments out of the log, and write the predictions again."
        )
    table, count, are_costs = _read(path, study, scratch)
    if count != log.examples or not log.examples:
        raise DataError(
            f"{table.name} has {count:,} predictions, and VW finds {log.examples:,} "
            f"examples in {log.name}, counting unlabelled ones and lines that start with #. They "
            "are matched in order, so write the file from this same log."
        )

    def payload(batch: Batch) -> pd.DataFrame:
        value = batch.numbers("value")
        if are_costs:  # VW plays the first; as a score, higher must be better
            value = -value if of_values else (batch.numbers("rank") == 0).astype(float)
        place, tag = batch.numbers("place").astype(np.int64), to_keys(batch.frame["tag"])
        return pd.DataFrame({"place": place, "value": value, "tag": tag})

    joined = join(log, table, Predicted.keys, payload, scratch)
    return Predicted(joined, log, 4 * -(-table.rows // log.examples))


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


def _read(path: str, study: Study, scratch: Path) -> tuple[Table, int, bool]:
    """A row for each action of each prediction, their number, and whether they are of costs."""
    sources, _ = find_files([path], [], scratch)
    name, meaning = redact(path), _Meaning()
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
    return Table(name, _COLUMNS, parts), count, meaning.are_costs(name)


def _store(rows: list[_Prediction], first: int, file: str, scratch: Path) -> Chunk:
    lines, places, values, tags = zip(*rows, strict=True)
    sizes = np.array([len(listed) for listed in places])
    row, rank = runs(np.zeros_like(sizes), sizes)
    tag = pa.array(tags, pa.string()).take(row)
    table = pa.table([first + row, rank, list(chain(*places)), list(chain(*values)), tag], _COLUMNS)
    return Chunk.write(table, np.take(lines, row), f"{file}, line", scratch)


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
