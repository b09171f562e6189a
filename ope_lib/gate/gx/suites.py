"""A user's own Great Expectations suite, held to the whole log although that comes in batches."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd
from great_expectations.core.suite_parameters import build_suite_parameters
from great_expectations.exceptions import ExpectationNotFoundError
from great_expectations.expectations.registry import (
    get_expectation_impl,
    list_registered_expectation_implementations,
)
from pandas._libs.parsers import STR_NA_VALUES

from ope_lib.errors import DataError, suggest
from ope_lib.gate.gx.engine import validate
from ope_lib.gate.rule import MOST_EXAMPLES, shown
from ope_lib.log.decisions import Schema
from ope_lib.log.kinds import Clock, Kinds
from ope_lib.log.table import Batch, Table
from ope_lib.log.times import time_format
from ope_lib.redact import private
from ope_lib.result_fields import Check

MOST_CELLS = 10_000_000  # for an expectation that needs whole columns in memory

_OF_THE_HEADER = re.compile(r"expect_(column_to_exist|table_column)")
_ROW_BY_ROW = re.compile(
    r"expect_(column_pair_values|multicolumn_sum|select_column_values|column_value_lengths"
    r"|column_values_to_(not_)?(match|be_(between|in_set|null|\w+_parseable)))"
)
_OF_TEXT = re.compile("regex|lengths|strftime|parseable|json_schema")
_NEEDS_SQL = re.compile("unexpected_rows|query_results|other_table|like_pattern")
_COLUMN_OPTIONS = ("column", "column_A", "column_B", "column_list", "other_column")
BATCH_ROWS = 1_000_000


def load_suite(given: Any) -> list[Any]:
    """The expectations in a suite's JSON file, in its parsed form, or in an ExpectationSuite."""
    name = given if isinstance(given, str) else "The suite"
    try:
        suite = json.loads(Path(given).read_bytes()) if isinstance(given, str) else given
    except OSError as error:
        raise DataError(f"Cannot read the suite {name}: {error.strerror}.") from None
    except ValueError as error:
        raise DataError(f"{name} is not JSON: {error}.") from None
    suite = suite.to_json_dict() if hasattr(suite, "to_json_dict") else suite
    entries = suite.get("expectations") if isinstance(suite, dict) else None
    if not entries or not isinstance(entries, list):
        raise DataError(f"{name} has no expectations, so it would pass any log. Add one.")
    parameters = suite.get("suite_parameters") or {}
    return [_load(e, parameters, f"{name}, expectation {n}") for n, e in enumerate(entries, 1)]


def run_expectation(expectation: Any, schema: Schema, log: Table, rows: int) -> Check:
    kind, options = expectation.expectation_type, _options(expectation)
    named = list(dict.fromkeys(_columns(options)))
    settings = ", ".join(f"{option}={value!r}"[:80] for option, value in options.items())
    check = Check(
        name=f"suite: {kind}",
        status="pass",
        message=f"{kind}({settings}) holds.",
        column=options.get("column"),
    )
    expectation = _with_times(expectation, schema.study.timezone)
    if _OF_THE_HEADER.match(kind):
        found = _judge_whole(expectation, pd.DataFrame(columns=list(log.columns)))
    elif lacking := [column for column in named if column not in log.columns]:
        found = f"there is no column {lacking[0]!r}. {suggest(lacking[0], log.columns)[:-1]}"
    elif _ROW_BY_ROW.match(kind):
        frames = _frames(expectation, named, schema, log, BATCH_ROWS)
        found = _judge_rows(expectation, frames, log, check)
    elif not named:
        found = _judge_whole(expectation, pd.DataFrame(index=pd.RangeIndex(rows)))
    elif rows * len(named) <= MOST_CELLS:
        found = _judge_whole(expectation, next(_frames(expectation, named, schema, log, rows)))
    else:
        raise DataError(
            f"{kind} needs all {rows * len(named):,} of its values in memory, and the limit is "
            f"{MOST_CELLS:,}. Take it out of the suite, or use a shorter window."
        )
    if found:
        check.status = "fail" if expectation.severity == "critical" else "warn"
        check.message = f"{kind}({settings}) fails: {found}."
        check.remedy = "Mend the log, or change the suite."
    return check


def _load(entry: Any, parameters: dict[str, Any], where: str) -> Any:
    if not isinstance(entry, dict) or not isinstance(options := entry.get("kwargs", {}), dict):
        raise DataError(f"{where} must be an object with a 'type' and 'kwargs'.")
    if not isinstance(kind := entry.get("type"), str):
        raise DataError(f"{where} has no 'type'. Save the suite with Great Expectations 1.")
    try:
        options = build_suite_parameters(options, parameters)[0]
    except Exception as error:
        raise DataError(
            f"{where} has a $PARAMETER without a value ({' '.join(str(error).split())}). "
            "Give it one in the suite's suite_parameters."
        ) from None
    if _holds_code(options.get("row_condition")):
        raise DataError(
            f"{where} has a row_condition given as text, which would run as code. "
            "Build it with Column('name') == value instead."
        )
    if _NEEDS_SQL.search(kind):
        raise DataError(f"{where}: {kind} runs only in a database. Take it out of the suite.")
    try:
        severity = {"severity": entry["severity"]} if entry.get("severity") else {}
        return get_expectation_impl(kind)(**options | severity)
    except ExpectationNotFoundError:
        hint = suggest(kind, list_registered_expectation_implementations())
        raise DataError(f"{where}: there is no expectation {kind!r}. {hint}") from None
    except Exception as error:
        raise DataError(f"{where} cannot be used: {' '.join(str(error).split())}") from None


def _time_bounds(expectation: Any) -> dict[str, datetime]:
    """GX reads a bound such as 2026-03-01 as a date, which pandas will not compare with times."""
    bounds = {name: getattr(expectation, name, None) for name in ("min_value", "max_value")}
    return {
        name: bound if isinstance(bound, datetime) else datetime.combine(bound, time())
        for name, bound in bounds.items()
        if isinstance(bound, date)
    }


def _with_times(expectation: Any, zone: str) -> Any:
    """Bounds that name no zone are in the study's, as such times in the log are."""
    bounds = _time_bounds(expectation).items()
    return expectation.copy(
        update={name: at.replace(tzinfo=at.tzinfo or ZoneInfo(zone)) for name, at in bounds}
    )


def _holds_code(condition: Any) -> bool:
    if not isinstance(condition, dict):
        return condition is not None
    if condition.get("type") in ("and", "or"):
        return any(map(_holds_code, condition.get("conditions") or []))
    return condition.get("type") not in ("comparison", "column_comparison", "nullity")


def _options(expectation: Any) -> dict[str, Any]:
    options: dict[str, Any] = expectation.configuration.to_json_dict()["kwargs"]
    return options


def _columns(options: dict[str, Any]) -> Iterator[str]:
    """Those that an expectation reads, or its condition does."""
    for value in filter(None, map(options.get, _COLUMN_OPTIONS)):
        yield from value if isinstance(value, list) else [_name(value)]
    for condition in _conditions(options):
        yield from _columns(condition)


def _name(column: Any) -> str:
    return str(column["name"] if isinstance(column, dict) else column)


def _conditions(options: dict[str, Any]) -> list[dict[str, Any]]:
    return list(filter(None, [options.get("row_condition"), *options.get("conditions", [])]))


def _compared_with(column: str, options: dict[str, Any]) -> Iterator[Any]:
    if "column" in options and _name(options["column"]) == column:
        for option in ("value_set", "parameter", "min_value", "max_value"):
            if (values := options.get(option)) is not None:
                yield from values if isinstance(values, list) else [values]
    for condition in _conditions(options):
        yield from _compared_with(column, condition)


def _reader(
    expectation: Any, column: str, schema: Schema, log: Table
) -> Callable[[Batch], pd.Series]:
    """A column as GX gets it from pandas. Where pandas has a choice, the expectation makes it."""
    study, options = schema.study, _options(expectation)
    judged = column == options.get("column")
    named = [options.get("type_"), *(options.get("type_list") or [])]
    types = " ".join(map(str, filter(None, named))).lower() if judged else ""
    bounded = judged and bool(_time_bounds(expectation))
    if bounded or (not log.typed and re.search("datetime|timestamp", types)):
        spelling = schema.clock.format
        if column != study.time:
            spelling = time_format(log, column, study.but(time_format=None))
        clock = Clock(column, spelling, study.timezone)
        return lambda batch: _times(clock, batch.frame[column], bounded)
    if log.typed:
        stored = Kinds.of_table(log, [column])
        return lambda batch: _as_stored(stored.column(batch, column), types, log)
    if judged and _OF_TEXT.search(expectation.expectation_type):
        return lambda batch: _as_written(batch.frame[column])
    batches = (rows.batch for rows in schema.decisions(log.placed_parts, columns=[column]))
    kinds, values = Kinds.of(batches, [column]), list(_compared_with(column, options))
    kind, textual = kinds.by_column[column], all(isinstance(value, str) for value in values)
    sorts_as_text = kind == "text" and schema.clock.format is None  # as ISO times do
    compared_as_text = values and (judged or sorts_as_text)
    if column == study.time and textual and not (types or compared_as_text):
        kinds = Kinds({column: "time"}, Clock(column, schema.clock.format, study.timezone))
    elif kind == "digits" and (not textual or re.search("int|float", types)):
        return lambda batch: pd.to_numeric(batch.frame[column], errors="coerce")
    elif kind in ("text", "digits", "list") or (values and textual):
        return lambda batch: _as_written(batch.frame[column])
    return lambda batch: kinds.column(batch, column)


def _as_stored(cells: pd.Series, types: str, log: Table) -> pd.Series:
    """From a file, pandas reads dates as objects, and whole numbers with gaps as floats."""
    if log.index is None and cells.dtype.kind in "iu" and cells.hasnans and "float" in types:
        return cells.astype(float)
    if log.index is None and cells.dtype.kind == "M" and "date" in types.split():
        return cells.dt.date if cells.equals(cells.dt.normalize()) else cells
    return cells


def _as_written(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.isin(STR_NA_VALUES)) if cells.dtype == "str" else cells


def _times(clock: Clock, cells: pd.Series, bounded: bool) -> pd.Series:
    """A cell that is no time must not pass as an empty one, so GX gets such a column unparsed."""
    times, written = clock.times(cells), _as_written(cells)
    if (times.isna() & written.notna()).any():
        return written
    elsewhere = replace(clock, zone="Etc/GMT+12").seconds(cells)
    names_its_zone = (elsewhere == clock.seconds(cells)).any()
    return times if bounded or names_its_zone else times.dt.tz_localize(None)


def _frames(
    expectation: Any, columns: list[str], schema: Schema, log: Table, size: int
) -> Iterator[pd.DataFrame]:
    """The rows in use, indexed by their numbers. Each frame but the last has at least `size`."""
    readers = {column: _reader(expectation, column, schema, log) for column in columns}
    held: list[pd.DataFrame] = []
    for rows in schema.decisions(log.placed_parts, columns=columns):
        read = {column: reader(rows.batch).array for column, reader in readers.items()}
        held.append(pd.DataFrame(read, rows.batch.rows))
        if sum(map(len, held)) >= size:
            yield pd.concat(held)
            held = []
    if held:
        yield pd.concat(held)


def _judge_whole(expectation: Any, frame: pd.DataFrame) -> str | None:
    """What was found instead, if the expectation fails."""
    (outcome,) = validate([expectation], frame)
    if outcome.success:
        return None
    if "unexpected_count" in outcome.result:
        return f"{outcome.result['unexpected_count']:,} of {len(frame):,} rows break it"
    return _fault(outcome) or f"found {private(outcome.result.get('observed_value', 'none'), 200)}"


def _judge_rows(
    expectation: Any, frames: Iterator[pd.DataFrame], log: Table, check: Check
) -> str | None:
    """Counts add up over batches, so `mostly` is a share of the whole log."""
    broken = judged = 0
    first: list[tuple[int, object]] = []
    for frame in frames:
        (outcome,) = validate([expectation], frame, "SUMMARY")
        if fault := _fault(outcome):
            return fault
        counts = outcome.result
        broken += counts["unexpected_count"]
        judged += counts["element_count"] - (counts.get("missing_count") or 0)
        if len(first) < MOST_EXAMPLES and (rows := counts.get("partial_unexpected_index_list")):
            first += zip(rows, counts["partial_unexpected_list"], strict=False)
    if not broken or (judged - broken) / judged >= expectation.mostly:
        return None
    examples = [f"{log.locate(row)}: {shown(cell)}" for row, cell in first[:MOST_EXAMPLES]]
    check.rows, check.example = broken, next(iter(examples), None)
    check.more_examples = examples[1:]
    return f"{broken:,} of {judged:,} rows break it (first: {check.example})"


def _fault(outcome: Any) -> str | None:
    """Why GX could not apply an expectation, as with a range on a column of words."""
    faults = [outcome.exception_info, *outcome.exception_info.values()]
    messages = (fault.get("exception_message") for fault in faults if hasattr(fault, "get"))
    return next((f"it cannot be applied ({private(text, 200)})" for text in messages if text), None)
