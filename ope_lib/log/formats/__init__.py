"""Read a log, or any other table, from wherever and in whatever format the user has it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ope_lib.errors import DataError, listing
from ope_lib.log.formats.combine import combine, with_small_parts_merged
from ope_lib.log.formats.decimals import with_decimal_mark
from ope_lib.log.formats.memory import read_object
from ope_lib.log.formats.open_bandit import with_open_bandit_roles
from ope_lib.log.table import Table
from ope_lib.redact import redact
from ope_lib.study import Study
from ope_lib.study.specs import Spec

_DATABASE = re.compile(r"(?:postgres(?:ql)?|mysql|mariadb|mssql|oracle|sqlite|\w+\+\w+)://")


def read_table(
    sources: Sequence[object], study: Study, scratch: Path, *, is_log: bool = True
) -> Table:
    """The rows of all `sources`, in order. The table can be read for as long as `scratch` exists.

    Only the log has a query, a sheet, a window, a layout that implies options, and lines that may
    be dropped: in another table, a lost line would pass for an absent reward or action.
    """
    if is_log:
        return _read(sources, study, scratch, is_log)
    unset = dict.fromkeys(("query", "sheet", "start", "end", "decimal"))
    table = _read(sources, study.but(drop_invalid=False, **unset), scratch, is_log)
    if study.decimal is None or any(part.decimal in (".", ",") for part in table.parts):
        return table
    return with_decimal_mark(table, [], study)


def _read(sources: Sequence[object], study: Study, scratch: Path, is_log: bool) -> Table:
    if not sources:
        raise DataError("There is no log. Name a file, a folder or a URL.")
    urls = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    if urls and len(urls) < len(sources):
        raise DataError("Give either paths or tables in memory, but not some of each.")
    if urls and study.query is None:
        return _read_paths(urls, study, scratch, is_log)
    if urls and study.query is not None:
        from ope_lib.log.formats.sql import read_query

        tables = [read_query(url, study.query, study, scratch) for url in dict.fromkeys(urls)]
    else:
        distinct = list({id(source): source for source in sources}.values())
        tables = [
            read_object(source, f"table {number}" if len(distinct) > 1 else "the table", study)
            for number, source in enumerate(distinct, 1)
        ]
    table = combine(tables, _name([table.name for table in tables]))
    return with_open_bandit_roles(table, []) if is_log else table


def _read_paths(urls: list[str], study: Study, scratch: Path, is_log: bool) -> Table:
    from ope_lib.log.formats.files import read_files
    from ope_lib.log.formats.sources import find_files

    if database := next(filter(_DATABASE.match, urls), None):
        remedy = "Give the SQL with --query" if is_log else "Export this table to a file"
        raise DataError(f"{redact(database)} is a database. {remedy}.")
    files, left_out = find_files(urls, _other_inputs(study) if is_log else study.log, scratch)
    if not is_log:  # a wide candidate would take the key of a folder above it for an action
        files = [replace(file, keys=file.keys_below_url()) for file in files]
    tables = read_files(files, study, scratch, is_log)
    table = combine(tables, _name([redact(url) for url in dict.fromkeys(urls)]))
    table = with_small_parts_merged(table, scratch)
    if left_out:
        table = replace(table, notes=[*table.notes, f"Not read as data: {listing(left_out)}."])
    return with_open_bandit_roles(table, files) if is_log else table


def _other_inputs(study: Study) -> list[object]:
    specs = [spec for spec in study.policies.values() if isinstance(spec, str)]
    paths = [Spec.parse(spec).innermost.argument for spec in specs]
    return [study.reward_file, study.feature_file, study.action_features, *paths]


def _name(names: list[str]) -> str:
    return " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1:,} more"
