"""Count a log's independent units, and give them their buckets."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats
from ope_lib.errors import DataError
from ope_lib.gate.keys import key_frames
from ope_lib.inference.buckets import BUCKETS, Buckets
from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.groups import Columns, by_group
from ope_lib.log.join import Joined
from ope_lib.log.spill import database
from ope_lib.log.table import Job, Table

_HELD_BATCHES = 16  # with more, the keys are counted on disk


def count_units(schema: Schema, parts: Job, rows: int, scratch: Path) -> tuple[int, Buckets]:
    count, buckets = _units(schema, parts, rows, scratch)
    every = (each for whole in schema.study.expressions.values() for each in whole.aggregates)
    if any(each.kind == "users" for each in every):
        buckets = replace(buckets, users=_users(schema, parts, buckets, scratch))
    return count, buckets


def first_units(schema: Schema, log: Table, scratch: Path) -> Joined:
    """A slate or an episode that passes between found units stays whole, in the first."""

    def own(rows: Decisions) -> Columns:
        place, unit = rows.group["rank"].to_numpy(), rows.unit_keys
        return {"row": rows.batch.rows, "key": rows.group_keys, "place": place, "unit": unit}

    def first(rows: Columns, opens: Bools) -> Columns:
        return {"row": rows["row"], "unit": rows["unit"][opens][opens.cumsum() - 1]}

    every = replace(schema, dropped=schema.dropped[:0])  # the audit reads dropped rows too
    return by_group(map(own, every.decisions(log.placed_parts)), 4 * log.rows, first, scratch)


def _users(schema: Schema, parts: Job, buckets: Buckets, scratch: Path) -> Floats:
    """By bucket. One who is in several units counts in one of them."""
    if schema.study.unit in (None, schema.study.group):
        raise DataError("A metric counts users(). Name the column of the user with --unit.")
    batches = (
        pd.DataFrame({"person": d.user_keys, "key": d.unit_keys, "bucket": buckets.of(d.unit_keys)})
        for d in schema.decisions(parts)
    )
    with database(scratch, users=batches) as connection:
        homes = connection.sql(
            "SELECT arg_min(bucket, hash(person, key)) AS home FROM users GROUP BY person"
        )
        place, sizes = homes.aggregate("home, count(*)").fetchnumpy().values()
    return np.bincount(place, sizes, buckets.count).astype(float)


def _units(schema: Schema, parts: Job, rows: int, scratch: Path) -> tuple[int, Buckets]:
    if schema.unit_name is None and rows > BUCKETS:
        return rows, Buckets(BUCKETS, None)
    batches = key_frames(
        "Counting units", schema, parts, lambda d: pd.DataFrame({"key": pd.unique(d.unit_keys)})
    )
    if len(held := list(islice(batches, _HELD_BATCHES))) < _HELD_BATCHES:
        keys = pd.concat(held)["key"].unique()
        return len(keys), Buckets.for_units(keys)
    with database(scratch, units=chain(held, batches)) as connection:
        distinct = connection.sql("SELECT DISTINCT key FROM units")
        if (count := distinct.count("*").fetchall()[0][0]) <= BUCKETS:
            return count, Buckets.for_units(np.asarray(distinct.fetchnumpy()["key"]))
    return count, Buckets(BUCKETS, None)


def unit_notes(schema: Schema, asked: str | None) -> list[str]:
    """What was taken for the unit, if the user did not ask for it."""
    found, named = schema.found_unit, schema.study.unit
    opt_out = "To treat every row as independent, pass --unit none."
    if found is None:
        by_name = named and asked is None and named != schema.study.group
        return [f"Rows with the same {named!r} are treated as dependent. {opt_out}"] * bool(by_name)
    rows = f"Rows with the same {found.name!r}"
    if found.repeats or found.block:
        rows = "Rows that repeat each other" if found.repeats else "Consecutive rows"
    instead = f", in place of {named!r}" if named else ""
    return [
        f"{rows} share one draw of the action, far more often than their propensities explain, "
        f"so each {found.name!r} is treated as one unit{instead}. {opt_out}"
    ]
