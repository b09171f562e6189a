"""Make a table of the decisions in DSJSON or Vowpal Wabbit files."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any
from zlib import crc32

import pyarrow as pa

from ope_lib.errors import DataError
from ope_lib.limits import MAX_ACTIONS
from ope_lib.log.formats.catalogue import NAMINGS, Catalogue, TooManyActions
from ope_lib.log.formats.chunks import Chunk
from ope_lib.log.formats.decision_logs import (
    HASHED_COLUMNS,
    NAMED_COLUMNS,
    Decision,
    FeatureColumns,
    Ignored,
)
from ope_lib.log.formats.faults import Skips
from ope_lib.log.formats.text import TextFile
from ope_lib.log.labels import in_order, label_names
from ope_lib.log.table import Table
from ope_lib.study import Study

_VALUES_HELD = 1_000_000
_ROWS_HELD = 16_384
_KEY = "id or line"  # stands in for the id, so that those given are checked though some are absent
_SCHEMA = pa.schema(
    {
        "action": pa.string(),
        "propensity": pa.float64(),
        "reward": pa.float64(),
        "decision": pa.int64(),
        "eligible": pa.list_(pa.string()),
        "id": pa.string(),
        "time": pa.string(),
        "weight": pa.float64(),
        "original_reward": pa.float64(),
        "slate": pa.string(),
        "position": pa.int64(),
        _KEY: pa.string(),
    }
)


@dataclass(frozen=True)
class EventFormat:
    name: str
    parse: Callable[[TextFile, Skips], Iterator[Decision | Ignored]]
    first_place: int  # from which the format counts actions
    has_event_ids: bool = False  # a VW tag need not be unique
    listing: str = "eligible"  # the column that lists each row's actions


@dataclass(frozen=True)
class EventTable(Table):
    examples: int = 0  # for which VW would predict, whether or not they are rows
    stray_comment: str = ""  # where VW would first take a comment for an action
    has_tags: bool = False  # its column "id" holds VW's tags


def read_events(
    files: Sequence[TextFile], format: EventFormat, study: Study, scratch: Path
) -> list[Table]:
    """A table for each file, all with the same columns. The first speaks for them all."""
    namings = NAMINGS
    everything = label_names(study.actions) or None
    while True:
        log = _EventLog(format, Catalogue(format.first_place, namings), everything, study, scratch)
        try:
            for file in files:
                log.read(file)
            log.catalogue.check_reuse()
        except TooManyActions as error:
            namings = NAMINGS[NAMINGS.index(error.naming) + 1 :]
        else:
            if everything or log.counts["eligible"] in (0, log.counts["rows"]):
                return log.tables()
            everything = log.numbered_actions()  # for the lines that list none
        log.discard()


class _EventLog:
    def __init__(
        self,
        format: EventFormat,
        catalogue: Catalogue,
        everything: list[str] | None,
        study: Study,
        scratch: Path,
    ) -> None:
        self.format, self.catalogue, self.everything = format, catalogue, everything
        self.study, self.scratch = study, scratch
        self.context = FeatureColumns([*_SCHEMA.names, format.listing])
        self.skips = Skips(study.drop_invalid)
        self.counts: Counter[str] = Counter()
        self.chunks: dict[TextFile, list[Chunk]] = {}
        self.first_apprentice = self.stray_comment = ""

    def read(self, file: TextFile) -> None:
        self.chunks[file] = []
        rows: list[tuple[Any, ...]] = []
        held, mark = 0, crc32("".join(file.top).encode())  # the same wherever the file lies
        for event in self.format.parse(file, self.skips):
            if isinstance(event, Decision):
                self.context.add(len(rows), event.context)
                key = event.id or f"{mark:x}, line {event.line}"
                rows.append((*self._row(event, file.name), key, event.line))
                held += len(event.actions) + len(event.context)
                if event.comment and not self.stray_comment:
                    self.stray_comment = f"{file.name}, line {event.comment}"
            elif event.kind:
                self.skips.add(event.kind)
            self.counts["examples"] += 1
            if len(rows) == _ROWS_HELD or held >= _VALUES_HELD:
                self._store(rows, file)
                rows, held = [], 0
        if rows:
            self._store(rows, file)

    def tables(self) -> list[Table]:
        counts = self.counts
        if counts["apprentice"] and "reward" not in self.study.model_fields_set:
            raise DataError(
                f"{self.first_apprentice}: {self._apprentice_warning()} Use a log from online "
                "mode or, to go on all the same, give --reward reward."
            )
        counts[_KEY] = self.format.has_event_ids and 0 < counts["id"] < counts["rows"]
        renamed = {"eligible": self.format.listing}
        present = [renamed.get(name, name) for name in _SCHEMA.names[4:] if counts[name]]
        columns = [*_SCHEMA.names[:4], *present, *self.context.numeric]
        zeros = frozenset(name for name, numeric in self.context.numeric.items() if numeric)
        first, *rest = (
            EventTable(
                file.name, columns, [replace(c, zeros=zeros) for c in chunks], keys=file.source.keys
            )
            for file, chunks in self.chunks.items()
        )
        first = replace(first, examples=counts["examples"], stray_comment=self.stray_comment)
        first = replace(first, has_tags=counts["id"] > 0 and not self.format.has_event_ids)
        defaults, notes, skipped = self._defaults(), list(self._notes()), dict(self.skips.counts)
        return [replace(first, defaults=defaults, notes=notes, skipped=skipped), *rest]

    def numbered_actions(self) -> list[str]:
        """Under --cb they run from 1, so one below the highest exists though it was never taken."""
        highest = max(map(float, self.catalogue.features))
        if highest > MAX_ACTIONS:
            return list(in_order(self.catalogue.features))
        return [str(number) for number in range(1, int(highest) + 1)]

    def discard(self) -> None:
        for chunk in chain(*self.chunks.values()):
            if isinstance(chunk.cells, Path):
                chunk.cells.unlink()

    def _row(self, event: Decision, file: str) -> tuple[Any, ...]:
        labels = self.catalogue.labels(event.actions)
        self.counts["eligible"] += event.lists_actions
        self.counts["weight"] += event.weight is not None
        original, reward = event.original_reward, event.reward
        if original is not None and reward is not None and not _agree(original, reward):
            self.counts["apprentice"] += 1
            self.first_apprentice = self.first_apprentice or f"{file}, line {event.line}"
        slot = event.slot
        self.counts["slates"] += slot is not None and slot.position == 1
        listed = labels if slot is None else [labels[place] for place in slot.open]
        return (
            labels[event.chosen],
            event.propensity,
            reward,
            self.counts["examples"],
            listed if event.lists_actions else self.everything,
            None if slot else event.id,
            event.time,
            event.weight or 1.0,
            original,
            slot and (event.id or str(self.counts["slates"])),
            slot and slot.position,
        )

    def _store(self, rows: list[tuple[Any, ...]], file: TextFile) -> None:
        *values, lines = zip(*rows, strict=True)
        table = pa.table(values, schema=_SCHEMA)
        self.counts["rows"] += len(rows)
        for name in ("id", "time", "original_reward", "slate", "position"):
            self.counts[name] += len(rows) - table[name].null_count
        table = table.rename_columns({"eligible": self.format.listing})
        for name, array in self.context.take(len(rows)).items():
            table = table.append_column(name, array)
        self.chunks[file].append(Chunk.write(table, lines, f"{file.name}, line", self.scratch, "."))

    def _defaults(self) -> dict[str, Any]:
        counts = self.counts
        implied = {
            "eligible": counts["eligible"] and self.format.listing,
            "row_weight": counts["weight"] and "weight",
            "time": 0 < counts["time"] == counts["rows"] and "time",
            "id": _KEY if counts[_KEY] else self.format.has_event_ids and counts["id"] and "id",
            "slate": counts["slate"] and "slate",
            "position": counts["position"] and "position",
            "features": list(self.context.numeric),
        }
        defaults: dict[str, Any] = {option: value for option, value in implied.items() if value}
        unlisted = counts["rows"] and not counts["eligible"]
        if unlisted and len(actions := self.numbered_actions()) > len(self.catalogue.features):
            defaults["actions"] = actions
        if (action_features := self.catalogue.frame()) is not None:
            defaults["action_features"] = action_features
        return defaults

    def _notes(self) -> Iterator[str]:
        yield f"The log is {self.format.name}. Its reward is minus its cost."
        if self.counts["apprentice"]:
            yield self._apprentice_warning()
        if self.counts["weight"]:
            yield "Events were sampled, so each row is weighted by 1 / (1 - pdrop)."
        if self.counts["rows"] and not self.counts["eligible"] and not self.study.actions:
            yield "The log does not list its actions. If the last were never taken, give --actions."
        yield from self.catalogue.notes()
        if self.context.hashed:
            yield (
                f"The first {NAMED_COLUMNS} context features have a column each, and the rest "
                f"are hashed into {HASHED_COLUMNS} more."
            )

    def _apprentice_warning(self) -> str:
        return (
            f"_label_cost differs from _original_label_cost in {self.counts['apprentice']:,} of "
            f"{self.counts['rows']:,} events, as in apprentice mode. There the reward scores "
            "agreement with the first action, and not what users did."
        )


def _agree(one: float, other: float) -> bool:
    return math.isnan(one + other) or math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-9)
