"""Spreadsheets: xlsx, xlsb, xls and ods."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import ZipFile

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from ope_lib.errors import DataError, listing, suggest
from ope_lib.log.formats.arrow import cell_text, column_names
from ope_lib.log.formats.faults import Skips
from ope_lib.log.formats.header import (
    ABOVE_HEADER,
    REPEATED_HEADER,
    TOP_ROWS,
    count_known,
    find_header,
)
from ope_lib.log.formats.records import Record, store_records
from ope_lib.log.formats.sources import Source
from ope_lib.log.table import Table, fold
from ope_lib.study import Study

_UNCALCULATED = "=formula with no stored value: open and save the workbook"
_FILLED = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*><(?!/)')
_FORMULA = re.compile(
    rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"([^>/]*)><(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*</[\w:]+>)'
    rb"(?:<(?:\w+:)?v>([^<]*))?"
)
_CELLS_HELD_FREELY = 2_000_000


@dataclass(frozen=True)
class _Sheet:
    cells: CalamineSheet
    uncalculated: dict[int, list[int]]

    def rows(self) -> Iterator[tuple[int, list[Any]]]:
        """Those that are not empty. An error is its text, such as #REF!, and so no empty cell."""
        if (end := self.cells.end) is None:
            return
        beyond = range(end[0] + 1, max(self.uncalculated, default=0))
        blanks = ([""] * self.cells.width for _ in beyond)
        rows: Iterator[list[Any]] = chain(self.cells.iter_rows(preserve_errors=True), blanks)
        for number, cells in enumerate(rows, 1):
            if CellError in map(type, cells):
                cells = [cell.value if isinstance(cell, CellError) else cell for cell in cells]
            for column in self.uncalculated.get(number, ()):
                if -len(cells) <= (from_right := column - end[1] - 1) < 0:
                    cells[from_right] = _UNCALCULATED
            if cells.count("") < len(cells):
                yield number, cells


def read_workbook(source: Source, study: Study, scratch: Path) -> Table:
    with source.open() as file, CalamineWorkbook.from_filelike(file) as book:
        sheet = _choose_sheet(book, source, study)
        several = len(book.sheet_names) > 1
    name = f"{source.name}, sheet {sheet.cells.name!r}" if several else source.name
    top = _top(sheet)
    if not top:
        return Table(name, [], [])
    at = find_header(top, study)
    skips = Skips(study.drop_invalid)
    skips.add(ABOVE_HEADER, at)
    columns = column_names(top[at], name)
    table = store_records(_records(sheet, at, columns, skips), name, "row", study, scratch, columns)
    notes = [f"Only {name} was read."] if several and not study.sheet else []
    return replace(table, skipped=dict(skips.counts), notes=notes)


def _load(book: CalamineWorkbook, title: str, source: Source) -> _Sheet:
    uncalculated = {}
    if source.head(2) == b"PK":
        with source.open() as file, ZipFile(file) as archive:
            if "xl/workbook.xml" in archive.namelist():
                uncalculated = survey_sheet(archive, title, source.name)
    return _Sheet(book.get_sheet_by_name(title, load_merged_cells=False), uncalculated)


def _choose_sheet(book: CalamineWorkbook, source: Source, study: Study) -> _Sheet:
    name = source.name
    titles = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if study.sheet is not None:
        wanted = study.sheet
        alike = [wanted] if wanted in titles else [t for t in titles if fold(t) == fold(wanted)]
        if not alike:
            raise DataError(f"There is no sheet {wanted!r} in {name}. {suggest(wanted, titles)}")
        return _load(book, alike[0], source)
    sheets = [_load(book, title, source) for title in titles]
    filled = [sheet for sheet in sheets if sheet.cells.height] or sheets[:1]
    if len(filled) == 1:
        return filled[0]
    named = [max(count_known(row, study) for row in _top(sheet)) for sheet in filled]
    fitting = [sheet for sheet, count in zip(filled, named, strict=True) if count == max(named)]
    if len(fitting) > 1:
        raise DataError(
            f"The rows of {name} may be on any of the sheets "
            f"{listing(sheet.cells.name for sheet in fitting)}. Name the log's sheet with --sheet, "
            "or save each sheet as a file of its own."
        )
    return fitting[0]


def _top(sheet: _Sheet) -> list[list[str]]:
    rows = islice(sheet.rows(), TOP_ROWS)
    return [[cell_text(cell) or "" for cell in cells] for _, cells in rows]


def _records(
    sheet: _Sheet, header_at: int, columns: list[str], skips: Skips
) -> Iterator[tuple[int, Record]]:
    rows = islice(sheet.rows(), header_at, None)
    _, header = next(rows)
    for number, cells in rows:
        if cells == header:
            skips.add(REPEATED_HEADER)
        else:
            values = [None if cell == "" else cell for cell in cells]
            yield number, dict(zip(columns, values, strict=True))


def survey_sheet(book: ZipFile, title: str, name: str) -> dict[int, list[int]]:
    """The columns, from 0, of each row's formulas that were never calculated.

    Refuses a sheet that a stray cell makes vast, since calamine holds the empty cells too.
    """
    index = book.read("xl/workbook.xml")
    # A program that cannot calculate asks for it, and may store 0 in the meantime.
    unknown = (b"", b"0") if re.search(rb'fullCalcOnLoad="(?:1|true)"', index) else (b"",)
    uncalculated = defaultdict(list)
    filled = height = width = 0
    with book.open(_path(book, index, title)) as sheet:
        for xml in _whole_rows(sheet):
            if cells := _FILLED.findall(xml):
                filled, height = filled + len(cells), max(height, int(cells[-1][1]))
                width = max(width, *map(_column, {letters for letters, _ in cells}))
            for letters, row, kind, value in _FORMULA.findall(xml):
                if value in unknown and b't="str"' not in kind:
                    uncalculated[int(row)].append(_column(letters) - 1)
    if height * width > max(_CELLS_HELD_FREELY, 20 * filled):
        raise DataError(
            f"Sheet {title!r} of {name} has {filled:,} cells, but reaches to row {height:,} and "
            f"column {width:,}. Delete the stray cells there."
        )
    return dict(uncalculated)


def _path(book: ZipFile, index: bytes, title: str) -> str:
    sheets = ElementTree.fromstring(index).iterfind(".//{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == title)
    key = next(value for name, value in sheet.items() if name.endswith("}id"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _whole_rows(sheet: IO[bytes]) -> Iterator[bytes]:
    left = b""
    while block := sheet.read(2**22):
        rows, _, left = (left + block).rpartition(b"row>")
        yield rows


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
