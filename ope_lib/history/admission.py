"""The gate for one window, and the hand-over of exactly the data that passed it."""

from __future__ import annotations

import pickle
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd

from ope_lib.arrays import Ints
from ope_lib.errors import DataError
from ope_lib.files import write_atomically, writing
from ope_lib.gate.gate import ROWS_PRESENT, record_checks
from ope_lib.gate.reward_events import YOUNG, too_young
from ope_lib.gate.rule import MOST_EXAMPLES
from ope_lib.history.drift import compare, profile_of
from ope_lib.history.editions import editions_of
from ope_lib.history.inputs import inputs_of
from ope_lib.history.records import Record
from ope_lib.history.served import Served
from ope_lib.history.store import in_force
from ope_lib.history.visits import Visit
from ope_lib.history.windows import Window
from ope_lib.log.spill import database, new_file
from ope_lib.log.table import Table
from ope_lib.pipeline import Gated, Validators, validate
from ope_lib.private_folders import private_folder, remove, remove_stale
from ope_lib.provenance import versions
from ope_lib.result import GateError, Result
from ope_lib.result_fields import Check

_HANDED_OVER = "admitted.pickle"
IDS = "ids.keys"  # Parquet, under a name that no glob for a log would match


@dataclass(frozen=True)
class Admitted:
    visit: Visit
    record: Record
    gated: Gated
    gate_runs: Sequence[str] = ()  # Prefect's ids of those that handed it over


class EmptyWindow(GateError):
    """No rows, which is not the same as bad ones."""


@contextmanager
def opened(visit: Visit, record: Record) -> Iterator[Path]:
    """A scratch folder that outlives the block unless that fails."""
    expire(visit.served)
    scratch = private_folder(_waiting(visit.served) / record.id)
    try:
        yield scratch
    except BaseException:
        remove(scratch)
        raise


def admit(
    visit: Visit, record: Record, log: Table, scratch: Path, validator: Validators
) -> Admitted:
    """Gate the window and store the outcome. Raises GateError, or its subclass EmptyWindow."""
    try:
        gated = validate(visit.study, log, scratch, validator)
        with visit.store.locked():  # of two windows that share an id, one must come first
            if visit.window and visit.accumulates:
                gated = _against_history(visit, visit.window, record, gated, log, validator)
            _note(record, gated.result)
            visit.store.add(record)
        # The log holds the window alone, so later passes need not filter it again.
        study = gated.checked.study
        start = study.start if study.seconds[0] > visit.study.seconds[0] else None
        schema = replace(gated.checked.schema, study=study.but(start=start, end=None))
        return Admitted(
            visit, record, replace(gated, checked=replace(gated.checked, schema=schema))
        )
    except GateError as failure:
        result = failure.result
    failed = [check.name for check in result.gate.failures]
    empty = visit.window is not None and failed == [ROWS_PRESENT] and not _dropped(result)
    record.status = "empty" if empty else "failed"
    _note(record, result)
    visit.store.add(record, result)
    raise (EmptyWindow if empty else GateError)(result)


def hand_over(admitted: Admitted) -> str:
    """Keep the rows as the gate read them, and return the ticket that claims them."""
    content = pickle.dumps((versions(), cloudpickle.dumps(admitted)))
    write_atomically(admitted.gated.scratch / _HANDED_OVER, content)
    return admitted.record.id


def claim(served: Served, ticket: str) -> Admitted | None:
    """The ticket is untrusted, and can only pick among what gates left in a private folder."""
    path = _waiting(served) / ticket / _HANDED_OVER
    if not (re.fullmatch("[0-9a-f]{16}", ticket) and path.exists()):
        return None
    libraries, content = pickle.loads(path.read_bytes())
    return pickle.loads(content) if libraries == versions() else None


def ticketed(served: Served, ticket: str) -> Window | None:
    """The window that the gate gave it for."""
    for record in [*served.store.records(), *served.store.trials.records()]:
        if record.id == ticket:
            return record.window
    raise DataError("The study's gate gave no such ticket. Run the gate again.")


def expire(served: Served) -> None:
    """Remove rows whose evaluation never came."""
    remove_stale(_waiting(served))


def _waiting(served: Served) -> Path:
    if served.study.scratch:  # which a cluster's workers can reach
        return private_folder(Path(served.study.scratch, f"ope-waiting-{served.study.name}"))
    return served.store.private("waiting")


def _against_history(
    visit: Visit, window: Window, record: Record, gated: Gated, log: Table, validator: Validators
) -> Gated:
    store, records = visit.store, visit.store.records()
    counted = [old for old in in_force(records) if old.status == "evaluated"]
    found = []
    if young := gated.result.rows.left_out.get(YOUNG):  # before its ids are kept
        subject = f"By the last event, {young:,} of the window's decisions have not"
        record_checks(gated.result, [too_young(subject, visit.study)])
    if column := gated.checked.study.id:
        waiting = [old for old in records if old.status == "passed" and _waits(old, counted)]
        others = [
            old for old in counted + waiting if old.window and not old.window.overlaps(window)
        ]
        repeats = keep_ids(gated, store.folder(record), [store.folder(old) for old in others])
        places = [log.locate(int(row)) for row in repeats[:MOST_EXAMPLES]]
        found.append(_ids_check(column, len(repeats), places, visit.study.drop_invalid))
        if places and visit.study.drop_invalid:
            gated = validate(visit.study, log, gated.scratch, validator, repeats)
    record.profile = profile_of(gated, window)
    earlier = [
        (old.window, old.profile)
        for old in counted
        if old.window and old.profile and old.window.end <= window.start
    ]
    found += compare(window, record.profile, earlier, visit.study)
    found += [
        _shrunk(record.profile.rows, old.rows)
        for old in counted
        if old.window == window and record.profile.rows < 0.9 * old.rows
    ]
    record_checks(gated.result, found)
    (record.inputs,) = inputs_of(visit.study, log, [window], gated.scratch)
    record.editions = editions_of(visit, gated, record, records)
    return gated


def _waits(record: Record, counted: list[Record]) -> bool:
    """Whether a window that passed may yet count: no later run of it does."""
    return not any(old.window == record.window and old.gated > record.gated for old in counted)


def _ids_check(column: str, repeats: int, places: list[str], dropped: bool) -> Check:
    name = "ids new"
    if not repeats:
        return Check(name=name, status="pass", message="No other window has one of these ids.")
    return Check(
        name=name,
        status="warn" if dropped else "fail",
        message=f"Column {column!r} has {repeats:,} ids that another window has too "
        f"(first: {places[0]}).{' Their rows were dropped.' if dropped else ''}",
        remedy="Remove events that were logged twice; drop_invalid keeps those that came first.",
        column=column,
        rows=repeats,
        example=places[0],
        more_examples=places[1:],
    )


def _shrunk(rows: int, before: int) -> Check:
    return Check(
        name="rows kept",
        status="warn",
        message=f"The window now has {rows:,} rows, and replaces a result on {before:,}.",
        remedy="If part of its log has expired, remove this run's folder from the store.",
    )


def _dropped(result: Result) -> bool:
    return any(check.status == "warn" and check.rows for check in result.gate.checks)


def _note(record: Record, result: Result) -> None:
    record.rows = result.rows.used
    record.findings = [check for check in result.gate.checks if check.status != "pass"]


def keep_ids(gated: Gated, folder: Path, others: list[Path]) -> Ints:
    """Store the ids that the `others` folders lack, and return the rows of those they have."""
    ids = (
        pd.DataFrame({"row": rows.batch.rows, "key": rows.row_keys})
        for rows in gated.checked.schema.decisions(gated.log.placed_parts)
    )
    files = [str(other / IDS) for other in others if (other / IDS).exists()]
    with database(gated.scratch, ids=ids) as connection:
        if files:
            connection.read_parquet(files, hive_partitioning=False).create_view("earlier")
        known = "key IN (SELECT key FROM earlier)" if files else "false"
        connection.execute(f"CREATE TABLE seen AS SELECT row FROM ids WHERE {known}")
        new = new_file(gated.scratch)
        connection.sql("SELECT key FROM ids ANTI JOIN seen USING (row)").write_parquet(new)
        repeats = connection.sql("SELECT row FROM seen ORDER BY row").fetchnumpy()["row"]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.move(new, folder / IDS)
    return np.asarray(repeats, np.int64)
