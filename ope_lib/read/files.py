"""Read files, each in the format that its content shows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ope_lib.data.table import Table
from ope_lib.read.faults import reading
from ope_lib.read.sources import find_files
from ope_lib.read.text import HEAD_BYTES, TextFile
from itertools import islice


def read_files(urls, study, scratch, is_log):
    from ope_lib.read.parquet import read_parquet
    from ope_lib.read.delimited import read_delimited

    files, _ = find_files(urls, [], scratch)
    pieces = []
    for source in files:
        with reading(source.name, source.url):
            head = source.head(HEAD_BYTES)
            if head.startswith(b"PAR1"):
                table = read_parquet(source)
            else:
                text = TextFile.of(source, head, study.encoding)
                table = read_delimited(text, study, scratch)
        pieces.append((table, source.keys))
    return pieces, files
