"""Tell each change of a verdict once, even if the run that caused it died before it could."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager

from ope_lib.files import write_atomically
from ope_lib.history.arrears import under_way
from ope_lib.history.served import Served
from ope_lib.history.trend import Series, trend_of


@contextmanager
def untold(served: Served) -> Iterator[list[tuple[Series, str | None]]]:
    """Series with the verdict last told of them. They count as told if the block succeeds."""
    path = served.store.root / "told.json"
    with served.store.locked():
        if under_way(records := served.store.records()):
            yield []  # the last of them tells, or the verdict could swing to and fro
            return
        series = trend_of(served, records).series
        told = json.loads(path.read_bytes()) if path.exists() else {}
        yield [(each, told.get(each.id)) for each in series if told.get(each.id) != each.verdict]
        write_atomically(path, json.dumps({each.id: each.verdict for each in series}))
