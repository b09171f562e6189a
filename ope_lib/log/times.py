"""Times as people write them, read as seconds since the epoch."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ope_lib.arrays import Bools, Floats
from ope_lib.errors import DataError
from ope_lib.log.numbers import as_text, to_numbers
from ope_lib.redact import private

if TYPE_CHECKING:
    from ope_lib.log.table import Table
    from ope_lib.study import Study

DAY_FIRST = "%d/%m/%Y"
MONTH_FIRST = "%m/%d/%Y"
SPREADSHEET_DAYS = "spreadsheet"

_CALENDAR = np.array(["0001-01-02", "9999-12-30"], "datetime64[us]")
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_LAST = r"^(\d\d?)([/.-]) ?(\d\d?)[/.-] ?(\d{4})\b"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WHOLE_DATE = (
    rf"(?i)^\d{{4}}-\d\d?-\d|\b\d\d?(?:st|nd|rd|th)?[ ./-]*{_MONTH}[ .,/-]*\d\d"
    rf"|\b{_MONTH}[ .-]*\d\d?(?:st|nd|rd|th)?\b.*\d{{4}}"
)
_OFFSET = r"\d[T ]?\d\d?:?\d\d[\d:.]*(?: ?[AaPp][Mm])? ?(?:Z|[+-]\d\d?(?::?\d\d)?)$"
_REWRITES = [
    (r"[\pZ\s]+", " "),
    (r"^ ?'| $|^ | ?\([A-Za-z ]+\)$|\[[\w/+-]+\]$", ""),
    (r" ?(?:UTC|GMT)([+-]\d)|([+-]\d\d:?\d\d) [A-Z]{3,5}$", r"\1\2"),
    (r" ?(?:UTC|GMT|z)$", "Z"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"^(\d{4})[/.年] ?(\d\d?)[/.月] ?(\d\d?)日?", r"\1-\2-\3"),
    (r"^(\d\d?[/.]\d\d?[/.])([0-6]\d)($|[ ,])", r"\120\2\3"),
    (r"^(\d\d?[/.]\d\d?[/.])([7-9]\d)($|[ ,])", r"\119\2\3"),
    (r"(/\d{4})[:,] ?(\d\d?:)", r"\1 \2"),
]


def time_format(table: Table, column: str, study: Study) -> str | None:
    """The format to give `to_times`; None if each value speaks for itself."""
    if study.time_format:
        return _checked(study.time_format)
    where = f"Column {column!r} of {table.name}"
    undecided, doubtful = False, None
    for batch in table.batches([column]):
        values = batch.frame[column].dropna()
        if values.dtype.kind == "M":
            return None
        dates = _year_last(values)
        if dates.empty and len(values) and not undecided:
            return _numeric_format(values)
        if order := _shown_order(dates, where):
            return order
        undecided |= not dates.empty
        doubtful = doubtful or next(iter(dates.text[dates.one != dates.two]), None)
    if doubtful:
        raise DataError(
            f"{where} has dates such as {private(doubtful)}, and none shows whether the day or "
            f"the month comes first. Give --time-format {DAY_FIRST} or "
            f"--time-format {MONTH_FIRST}."
        )
    return DAY_FIRST if undecided else None


def likely_formats(cells: pd.Series) -> list[str | None]:
    """To try on dates, or on seconds or milliseconds since 1970. None are for other cells."""
    first = str(next((cell for cell in cells.array[:8] if pd.notna(cell) is True), ""))[:40]
    if re.match(r"\d\d?[-/.]\d\d?[-/.](\d\d){1,2}\b", first):
        return [DAY_FIRST, MONTH_FIRST]
    plain = r"\d{4}[-/]\d\d[-/]\d\d|1[4-9]\d{8}(\d{3})?(\.\d*)?$|\d\d?[ -][A-Za-z]{3}\w*[ -]\d\d"
    return [None] if cells.dtype.kind == "M" or re.match(plain, first) else []


def to_times(column: pd.Series, format: str | None, zone: str) -> Floats:
    """NaN stands for a value that is empty or no time. Times that name no zone are in `zone`."""
    if column.dtype.kind == "M":
        return _seconds(pa.array(column).to_pandas(date_as_object=False), zone)
    if format == SPREADSHEET_DAYS:
        days = to_numbers(column)
        wall = pd.Series(np.where(np.abs(days) < 1e5, days - 25_569, np.nan) * 86_400)
        return _seconds(pd.to_datetime(wall.round(3), unit="s"), zone)
    if column.dtype.kind in "iuf":
        if format is None:
            return _from_epoch(to_numbers(column))
    elif format is None:
        with suppress(pa.ArrowInvalid):
            return _from_clean_iso(as_text(column), zone)
    codes, distinct = pd.factorize(as_text(column).to_pandas())
    seconds: Floats = np.append(_from_text(distinct.to_series(), format, zone), np.nan)[codes]
    return seconds


def _from_clean_iso(text: pa.Array, zone: str) -> Floats:
    has_offset = re.search(_OFFSET, str(text[0])) if len(text) else None
    kind = pa.timestamp("ns", "UTC" if has_offset else None)
    text[:16].cast(kind)  # a cast that fails is slow, so try a few values first
    return _seconds(text.cast(kind).to_pandas(), zone)


def _from_text(text: pd.Series, format: str | None, zone: str) -> Floats:
    seconds = np.full(len(text), np.nan)
    if format is None:
        digits = _has(text, r"^\s*[\d.,]+(?:[eE]\+?\d+)?\s*$")
        seconds[digits] = _from_epoch(to_numbers(text[digits]))
    else:
        aware = "%z" in format.lower()
        exact = text.str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        seconds = _seconds(pd.to_datetime(exact, format=format, errors="coerce", utc=aware), zone)
        if not format.startswith(("%d", "%m")):
            return seconds
    left = np.isnan(seconds)
    seconds[left] = _from_spelling(_tidy(text[left]), format, zone)
    return seconds


def _from_spelling(text: pd.Series, format: str | None, zone: str) -> Floats:
    if format is not None:
        year_first = r"\4-\3-\1" if format.startswith("%d") else r"\4-\1-\3"
        text = text.str.replace(_YEAR_LAST, year_first, regex=True)
    seconds = np.full(len(text), np.nan)
    aware = _has(text, _OFFSET) & _has(text, r":|\dT\d")
    # The last parser is slow, fills in a missing day, and swaps a day and month that do not fit.
    styles = {
        "%Y-%m-%d %I:%M:%S %p": _has(text, "[AP]M$"),
        "ISO8601": _has(text, r"^\d{4}-\d\d?-\d|^\d{8}T"),
        "mixed": _has(text, _WHOLE_DATE) & ~_has(text, r"^\d{4}-(?:1[3-9]|[2-9]\d)"),
    }
    for (style, allowed), has_offset in product(styles.items(), (True, False)):
        chosen = allowed & np.isnan(seconds) & (aware == has_offset)
        times = pd.to_datetime(text[chosen], format=style, errors="coerce", utc=True)
        seconds[chosen] = _seconds(times if has_offset else times.dt.tz_localize(None), zone)
    return seconds


def _has(text: pd.Series, pattern: str) -> Bools:
    return np.asarray(text.str.contains(pattern), bool)


def _from_epoch(numbers: Floats) -> Floats:
    """For times from 1973 to 5138, the size tells seconds from milli-, micro- and nanoseconds."""
    thousands = np.digitize(np.abs(numbers), [1e11, 1e14, 1e17])
    return np.where(np.abs(numbers) < 1e20, numbers / 1000.0**thousands, np.nan)


def _seconds(times: pd.Series, zone: str) -> Floats:
    """An hour that the clocks repeat or skip is read with the offset from before the change."""
    moments = pd.DatetimeIndex(times).as_unit("us")
    if moments.tz is None:
        summer = np.ones(len(moments), bool)
        # Beyond these days no zone can be applied, and a time is only a placeholder.
        moments = pd.DatetimeIndex(moments.to_numpy().clip(*_CALENDAR))
        moments = moments.tz_localize(zone, ambiguous=summer, nonexistent=pd.Timedelta(hours=1))
    return np.where(moments.isna(), np.nan, moments.asi8 / 1e6)


def _numeric_format(values: pd.Series) -> str | None:
    numbers = to_numbers(values.iloc[:1000])
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        return None
    if numbers.min() >= 36_526 and numbers.max() < 73_051:  # the years 2000 to 2099
        return SPREADSHEET_DAYS
    digits = pd.Series([f"{number:.0f}" for number in numbers])
    format = _COMPACT.get(len(digits.iloc[0]))
    if format is None:
        return None
    fits = pd.to_datetime(digits, format=format, errors="coerce").dt.year.between(1970, 2099)
    return format if fits.mean() > 0.9 else None


def _checked(format: str) -> str:
    try:
        pd.to_datetime([""], format=format, errors="coerce")
    except (ValueError, re.error):
        pass
    else:
        if "%" in format or format == SPREADSHEET_DAYS:
            return format
    raise DataError(
        f"--time-format {format!r} is not a format for strptime, such as '%d/%m/%Y %H:%M'."
    )


def _year_last(values: pd.Series) -> pd.DataFrame:
    """The values that start like 01/02/2026, with their first two numbers and the mark between."""
    text = as_text(values).to_pandas()
    text = text[_has(text, r"^\W*\d\d?[/.-] ?\d\d?[/.-]")].drop_duplicates()
    fields = _tidy(text).str.extract(_YEAR_LAST).set_axis(["one", "mark", "two", "year"], axis=1)
    return fields.assign(text=text.array).dropna().astype({"one": int, "two": int})


def _shown_order(dates: pd.DataFrame, where: str) -> str | None:
    day_first, month_first = dates.text[dates.one > 12], dates.text[dates.two > 12]
    if len(day_first) and len(month_first):
        raise DataError(
            f"{where} has the day first in {private(day_first.iloc[0])} and the month first in "
            f"{private(month_first.iloc[0])}. Spell all dates one way, or give --time-format."
        )
    if len(month_first):
        return MONTH_FIRST
    return DAY_FIRST if len(day_first) or (dates.mark == ".").any() else None


def _tidy(values: pd.Series) -> pd.Series:
    text = as_text(values)
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text.to_pandas()
