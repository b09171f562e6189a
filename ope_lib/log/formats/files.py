"""Read files, each in the format that its content shows. A reader is imported when it is needed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from ope_lib.errors import DataError, ReadError, listing
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.combine import combine
from ope_lib.log.formats.copies import refuse_copies
from ope_lib.log.formats.events import EventFormat, read_events
from ope_lib.log.formats.faults import reading
from ope_lib.log.formats.feather import read_feather
from ope_lib.log.formats.header import require_header
from ope_lib.log.formats.json_lines import is_json, read_json
from ope_lib.log.formats.open_bandit import with_open_bandit_roles
from ope_lib.log.formats.parquet import halved, is_outside, pruned, read_parquet
from ope_lib.log.formats.partitions import Filing, has_rows_in_window
from ope_lib.log.formats.sources import Source, unpack
from ope_lib.log.formats.text import TextFile
from ope_lib.log.formats.vw_json import json_format
from ope_lib.log.formats.vw_text import vw_format
from ope_lib.log.table import Table
from ope_lib.study import Study

Events = tuple[TextFile, EventFormat]

_OUR_SCORES = {"row", "metric", "policy", "fold", "q_logged", "q_target", "score"}
_UNREAD = {
    rb"SQLite format": "a SQLite database. Give it as sqlite:///PATH, with --query",
    rb"(?s).{8}DUCK": "a DuckDB database. Export the log to Parquet",
    rb"Obj\x01": "an Avro file. Export it to Parquet or CSV",
    rb"ORC[\x00-\x1f]": "an ORC file. Export it to Parquet or CSV",
    rb"\x80[\x02-\x05]": "a pickle, which could run code when loaded. Export it to Parquet or CSV",
}
_LABEL = r"(?:grand |sub)?(?:totals?|totale|totaal|sum|summe|somme|suma|gesamt\w*|合計|合计):?"
_LABEL_COLUMNS = 3


def read_files(sources: Sequence[Source], study: Study, scratch: Path, is_log: bool) -> list[Table]:
    unread: list[str] = []
    if wanted := [source for source in sources if _is_wanted(source, study, scratch, unread)]:
        tables = _read_all(wanted, study, scratch, is_log)
    else:  # an empty window still has columns
        readable = [source for source in sources if source.name not in unread] or sources
        latest = _read_all(readable[-1:], study, scratch, is_log)
        tables = [replace(table, parts=[], skipped={}) for table in latest]
    inside = [table for table in tables if not all(map(is_outside, table.parts))]
    sizes = Counter(table.rows for table in inside)  # a reordered copy shows only when read whole
    refuse_copies([t if sizes[t.rows] > 1 else pruned(t) for t in inside], study, scratch)
    last = pruned(tables[-1]) if inside else tables[-1]  # joins need rows
    kept = [*map(pruned, tables[:-1]), last] if tables[1:] else [halved(last)]
    return _noted(kept, "Filed outside the window, and not readable", unread)


def _is_wanted(source: Source, study: Study, scratch: Path, unread: list[str]) -> bool:
    """A file in another day's partition is searched for late rows. Its faults are that day's."""
    filing = Filing.of(source.keys, source.name, study)
    if filing.later and source.lacks_footer():
        unread.append(source.name)
        return False
    if not (filing.long_before or filing.long_after):
        return True
    if filing.long_before and source.modified() < study.seconds[0]:
        return False  # no row is written before it happens
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(dir=scratch) as folder:
            found = _read_all([source], study.but(drop_invalid=True), Path(folder), is_log=True)
            table = combine(list(map(pruned, found)), source.name)
            return has_rows_in_window(with_open_bandit_roles(table, []), study)
    except ReadError:
        raise
    except DataError:
        unread.append(source.name)
        return False


def _read_all(sources: Sequence[Source], study: Study, scratch: Path, is_log: bool) -> list[Table]:
    tables: list[Table] = []
    events: list[Events] = []
    empty, scores = [], []
    for source, found in (pair for one in sources for pair in _open(one, study, scratch, is_log)):
        if not isinstance(found, Table):
            events.append(found)
        elif is_log and len(sources) > 1 and _OUR_SCORES.issubset(found.columns):
            scores.append(source.name)
        elif found.columns:
            if is_log and not found.typed:
                require_header(found.columns, found.name, study)
                found = without_totals(found)
            tables.append(replace(found, keys=source.keys))
        else:
            empty.append(source.name)
    if events:  # these are read together, since they share their actions and features
        first, format = events[0]
        if unlike := [file.name for file, f in events if f != format] + [t.name for t in tables]:
            raise DataError(
                f"{first.name} is {format.name}, but {unlike[0]} is not. Name files of one format."
            )
        tables = read_events([file for file, _ in events], format, study, scratch)
    if not tables:
        raise DataError(f"There is nothing in {listing(empty or [sources[0].name])}: it is empty.")
    return _noted(_noted(tables, "Empty files", empty), "Scores, and so not read as data", scores)


def _noted(tables: list[Table], what: str, names: list[str]) -> list[Table]:
    notes = [f"{what}: {listing(names)}."] if names else []
    return [replace(tables[0], notes=[*tables[0].notes, *notes]), *tables[1:]]


def _open(
    source: Source, study: Study, scratch: Path, is_log: bool
) -> Iterator[tuple[Source, Table | Events]]:
    source = replace(source, growing=Filing.of(source.keys, source.name, study).later)
    with reading(source.name, source.url):
        held = source.held()
        head = held.head(512)
        if head.startswith(b"PAR1"):
            yield source, read_parquet(source.seekable(scratch), study, scratch)
        elif head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
            yield source, read_feather(source.seekable(scratch), study, scratch)
        elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or head[257:262] == b"ustar":
            source = source.seekable(scratch)
            if kind := _archive_kind(source, head):
                for member in unpack(source, kind, scratch):
                    yield from _open(member, study, scratch, is_log)
            else:
                from ope_lib.log.formats.workbook import read_workbook

                yield source, read_workbook(source, study, scratch)
        else:
            for magic, what in _UNREAD.items():
                if re.match(magic, head):
                    raise DataError(f"{source.name} is {what}.")
            yield source, _open_text(held, study, scratch, is_log)


def _archive_kind(source: Source, head: bytes) -> str | None:
    """None for a workbook, which may be a zip file too."""
    if head.startswith(b"PK"):
        with source.open() as file, ZipFile(file) as archive:
            return None if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()) else "zip"
    return "tar" if head[257:262] == b"ustar" else None


def _open_text(source: Source, study: Study, scratch: Path, is_log: bool) -> Table | Events:
    file = TextFile.of(source, study.encoding, is_log)
    top = file.top
    if not any(re.search(r'[^\s,;|"]', line) for line in top):
        return Table(file.name, [], [])
    waiting = replace(file, source=replace(source, content=None))  # events are read later
    if is_json(top):
        if is_log and (format := json_format(top, study)):
            return waiting, format
        table = read_json(file, study, scratch)
    elif is_log and (format := vw_format(top)):
        return waiting, format
    else:
        from ope_lib.log.formats.delimited import read_delimited

        table = read_delimited(file, study, scratch)
    if study.encoding or file.encoding.startswith(("utf", "ascii")):
        return table
    note = f"Text was read as {file.encoding}. If letters look wrong, give --encoding."
    return replace(table, notes=[note])


def without_totals(table: Table) -> Table:
    """A last row may hold totals. A label that other rows have too is a value, such as a brand."""
    if table.rows < 3 or not isinstance(last := table.parts[-1], Chunk):
        return table
    columns = last.read(table.columns[:_LABEL_COLUMNS]).columns
    labels = ((cells, str(cells[-1].as_py() or "").strip().lower()) for cells in columns)
    first, label = next((pair for pair in labels if pair[1]), (None, ""))
    if first is None or not re.fullmatch(_LABEL, label):
        return table
    if sum(str(cell).strip().lower() == label for cell in first.to_pylist()) > 1:
        return table
    kept = [replace(last, rows=last.rows - 1)] if last.rows > 1 else []
    skipped = table.skipped | {"rows of totals": 1}
    return replace(table, parts=[*table.parts[:-1], *kept], skipped=skipped)
