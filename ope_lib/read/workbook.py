"""Spreadsheets: xlsx, xlsb, xls and ods."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum

from ope_lib.data.table import Table, fold
from ope_lib.errors import DataError, listing, suggest
from ope_lib.read.arrow import cell_text, column_names
from ope_lib.read.faults import Skips
from ope_lib.read.header import ABOVE_HEADER, REPEATED_HEADER, TOP_ROWS, count_known, find_header
from ope_lib.read.records import Record, store_records
from ope_lib.read.sources import Source
from ope_lib.study import Study


def read_workbook(source: Source, study: Study, scratch: Path) -> Table:
    with source.open() as file, CalamineWorkbook.from_filelike(file) as book:
        sheet = _choose_sheet(book, source.name, study)
        several = len(book.sheet_names) > 1
    name = f"{source.name}, sheet {sheet.name!r}" if several else source.name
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


def _choose_sheet(book: CalamineWorkbook, name: str, study: Study) -> CalamineSheet:
    titles = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if study.sheet is not None:
        wanted = study.sheet
        alike = [wanted] if wanted in titles else [t for t in titles if fold(t) == fold(wanted)]
        if not alike:
            raise DataError(f"There is no sheet {wanted!r} in {name}. {suggest(wanted, titles)}")
        return book.get_sheet_by_name(alike[0], load_merged_cells=False)
    sheets = [book.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
    filled = [sheet for sheet in sheets if sheet.height] or sheets[:1]
    if len(filled) == 1:
        return filled[0]
    named = [max(count_known(row, study) for row in _top(sheet)) for sheet in filled]
    fitting = [sheet for sheet, count in zip(filled, named, strict=True) if count == max(named)]
    if len(fitting) > 1:
        raise DataError(
            f"The rows of {name} may be on any of the sheets "
            f"{listing(sheet.name for sheet in fitting)}. Name the log's sheet with --sheet, "
            "or save each sheet as a file of its own."
        )
    return fitting[0]


def _top(sheet: CalamineSheet) -> list[list[str]]:
    rows = islice(_rows(sheet), TOP_ROWS)
    return [[cell_text(cell) or "" for cell in cells] for _, cells in rows]


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, Sequence[Any]]]:
    rows = enumerate(sheet.iter_rows(), 1) if sheet.height else iter(())
    return ((number, cells) for number, cells in rows if cells.count("") < len(cells))


def _records(
    sheet: CalamineSheet, header_at: int, columns: list[str], skips: Skips
) -> Iterator[tuple[int, Record]]:
    rows = islice(_rows(sheet), header_at, None)
    _, header = next(rows)
    for number, cells in rows:
        if cells == header:
            skips.add(REPEATED_HEADER)
        else:
            values = [None if cell == "" else cell for cell in cells]
            yield number, dict(zip(columns, values, strict=True))
