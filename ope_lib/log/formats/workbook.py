"""Spreadsheets: xlsx, xlsb, xls and ods."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any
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
from ope_lib.log.formats.xlsx import survey_sheet
from ope_lib.log.table import Table, fold
from ope_lib.study import Study

_UNCALCULATED = "=formula with no stored value: open and save the workbook"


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
