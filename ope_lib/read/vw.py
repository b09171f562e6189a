"""Read the predictions that Vowpal Wabbit writes with `-p`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa

from ope_lib.data.table import Table, batch_rows
from ope_lib.errors import DataError
from ope_lib.read.chunks import Chunk, Numbered
from ope_lib.read.faults import reading
from ope_lib.read.sources import find_files
from ope_lib.read.text import TextFile
from ope_lib.redact import redact
from ope_lib.study import Study

_SCHEMA = pa.schema({"place": pa.list_(pa.int64()), "probability": pa.list_(pa.float64())})
_PROBABILITY = r"-?\d*\.?\d+(?:[eE][+-]?\d+)?"
_PAIRS = re.compile(rf"(\d{{1,9}}:{_PROBABILITY}(?:, ?\d{{1,9}}:{_PROBABILITY})*)(?:\s+[^\s:]+)?")
_BEST = re.compile(r"(\d{1,9})(?:\s+\S+)?")


def read_predictions(path: str | Path, study: Study, scratch: Path) -> Table:
    """A row per prediction, in order, with lists of places from 0 and of their probabilities."""
    sources, _ = find_files([str(path)], [], scratch)
    parts = []
    for source in sources:
        with reading(source.name, source.url):
            file = TextFile.of(source, study.encoding, is_log=False)
            size = batch_rows(8 * max((line.count(":") for line in file.top), default=1))
            predictions = _predictions(file)
            while rows := list(islice(predictions, size)):
                *values, lines = zip(*rows, strict=True)
                where = Numbered(f"{file.name}, line")
                parts.append(Chunk.write(pa.table(values, schema=_SCHEMA), lines, where, scratch))
    return Table(redact(str(path)), _SCHEMA.names, parts)


def _predictions(file: TextFile) -> Iterator[tuple[list[int], list[float], int]]:
    after_blank = True
    for number, line in file.lines():
        text = line.strip()
        if pairs := _PAIRS.fullmatch(text):
            fields = re.split("[:,]", pairs[1])
            places, probabilities = list(map(int, fields[::2])), list(map(float, fields[1::2]))
            if len(set(places)) < len(places):
                raise DataError(f"{file.name}, line {number} names an action twice: {text[:80]!r}.")
            yield places, probabilities, number
        # Without empty lines between them, lone numbers are from an older VW and count from 1.
        elif after_blank and (best := _BEST.fullmatch(text)):
            yield [int(best[1])], [1.0], number
        elif text:
            raise DataError(
                f"{file.name}, line {number} is not a prediction such as '1:0.9,0:0.1': "
                f"{text[:80]!r}. Write the file with -p and --cb_explore or --cb_explore_adf."
            )
        after_blank = not text
