"""Alerts that have yet to reach someone. They wait in the store, and are sent again."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import AwareDatetime, BaseModel, Field

from ope_lib.files import write_atomically
from ope_lib.history.store import Store


class Alert(BaseModel):
    subject: str
    body: str
    events: list[tuple[str, dict[str, Any]]]  # names and payloads, of those not yet recorded
    reached: list[str] = []  # notification blocks
    raised: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))


def keep(store: Store, alert: Alert) -> None:
    write_atomically(_path(store, alert), alert.model_dump_json())


def drop(store: Store, alert: Alert) -> None:
    _path(store, alert).unlink(missing_ok=True)


def unsent(store: Store) -> list[Alert]:
    """Oldest first."""
    alerts = []
    for path in (store.root / "unsent").glob("*.json"):
        with suppress(FileNotFoundError):  # another run has just sent it
            alerts.append(Alert.model_validate_json(path.read_bytes()))
    return sorted(alerts, key=lambda alert: alert.raised)


def claimed(store: Store) -> Iterator[Alert]:
    """The unsent alerts, unless another run is sending them."""
    if unsent(store):
        with suppress(Timeout), FileLock(store.private("locks") / "unsent", blocking=False):
            yield from unsent(store)


def _path(store: Store, alert: Alert) -> Path:
    name = hashlib.sha256(f"{alert.subject}\n{alert.body}".encode()).hexdigest()[:24]
    return store.root / "unsent" / f"{name}.json"
