"""Count a log's independent units, and give them their buckets."""

from __future__ import annotations

from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.inference.buckets import BUCKETS, Buckets
from ope_lib.log.decisions import Schema
from ope_lib.log.spill import database
from ope_lib.log.table import Job

_HELD_BATCHES = 16  # with more, the keys are counted on disk


def count_units(schema: Schema, parts: Job, rows: int, scratch: Path) -> tuple[int, Buckets]:
    if schema.unit_name is None and rows > BUCKETS:
        return rows, Buckets(BUCKETS, None)
    batches = (pd.DataFrame({"key": pd.unique(d.unit_keys)}) for d in schema.decisions(parts))
    if len(held := list(islice(batches, _HELD_BATCHES))) < _HELD_BATCHES:
        keys = pd.concat(held)["key"].unique()
        return len(keys), Buckets.for_units(keys)
    with database(scratch, units=chain(held, batches)) as connection:
        distinct = connection.sql("SELECT DISTINCT key FROM units")
        place, sizes = distinct.aggregate(f"(key % {BUCKETS})::INT, count(*)").fetchnumpy().values()
        if (count := int(sizes.sum())) <= BUCKETS:
            return count, Buckets.for_units(np.asarray(distinct.fetchnumpy()["key"]))
    return count, Buckets(BUCKETS, None, np.bincount(place, sizes, BUCKETS).astype(float))


def unit_notes(schema: Schema, asked: str | None) -> list[str]:
    """What was taken for the unit, if the user did not ask for it."""
    found, named = schema.found_unit, schema.study.unit
    opt_out = "To treat every row as independent, pass --unit none."
    if found is None:
        by_name = named and asked is None and named != schema.study.slate
        return [f"Rows with the same {named!r} are treated as dependent. {opt_out}"] * bool(by_name)
    rows = f"Rows with the same {found.name!r}"
    if found.repeats or found.block:
        rows = "Rows that repeat each other" if found.repeats else "Consecutive rows"
    instead = f", in place of {named!r}" if named else ""
    return [
        f"{rows} share one draw of the action, far more often than their propensities explain, "
        f"so each {found.name!r} is treated as one unit{instead}. {opt_out}"
    ]
