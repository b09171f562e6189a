"""What calamine does not tell of an xlsx sheet, from the sheet's own XML."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile

from ope_lib.errors import DataError

_FILLED = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*><(?!/)')
_FORMULA = re.compile(
    rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"([^>/]*)><(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*</[\w:]+>)'
    rb"(?:<(?:\w+:)?v>([^<]*))?"
)
_CELLS_HELD_FREELY = 2_000_000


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
