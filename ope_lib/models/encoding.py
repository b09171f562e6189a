"""Turn the columns that models read into one matrix of numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.data.labels import Labels
from ope_lib.data.numbers import MISSING_WORDS
from ope_lib.data.table import Batch
from ope_lib.models.examples import MAX_LEVELS, Features

INDICATED_LEVELS = 4


@dataclass(frozen=True, eq=False)
class Encoder:
    columns: Sequence[str]
    vocabularies: Sequence[pd.Index | None]  # None for a column of numbers
    centres: Floats = field(default_factory=lambda: np.empty(0))  # roughly, of each column
    spreads: Floats = field(default_factory=lambda: np.empty(0))
    lists: tuple[str, pd.Index] | None = None  # a column of lists, and the labels to mark in it

    @classmethod
    def learn(
        cls, batches: Sequence[Batch], columns: Sequence[str], labels: Sequence[str | None] = ()
    ) -> Encoder:
        """`labels` are columns whose numbers are only names."""
        return cls(
            columns,
            [
                None
                if name not in labels and holds_numbers(batches, name)
                else commonest(batches, name, MAX_LEVELS)
                for name in columns
            ],
        )

    def marking(self, column: str, labels: pd.Index) -> Encoder:
        """With an indicator for each label, of whether the row's list in `column` has it."""
        names = [f"{column} has {label}" for label in labels]
        vocabularies = [*self.vocabularies, *[None] * len(names)]
        return Encoder([*self.columns, *names], vocabularies, lists=(column, labels))

    @property
    def plain_columns(self) -> Sequence[str]:
        return self.columns[: len(self.columns) - len(self.lists[1] if self.lists else ())]

    @property
    def levels(self) -> tuple[int, ...]:
        return tuple(0 if names is None else max(len(names), 1) for names in self.vocabularies)

    def values(self, batch: Batch) -> Floats:
        values = np.empty((len(batch), len(self.columns)))
        if self.lists:
            column, labels = self.lists
            marks = np.zeros((len(batch), len(labels) + 1))
            np.put_along_axis(marks, Labels.of_lists(batch.frame[column]).codes_in(labels), 1, 1)
            values[:, -len(labels) :] = marks[:, :-1]
        for place, column in enumerate(self.plain_columns):
            names = self.vocabularies[place]
            if names is None:
                numbers = _numbers(batch, column)
                values[:, place] = np.where(np.isinf(numbers), np.nan, numbers)
            else:
                codes = Labels.of(batch.frame[column]).codes_in(names)
                values[:, place] = np.where(codes < 0, np.nan, codes)
        return values

    @property
    def terms(self) -> list[tuple[int, int, str]]:
        """For each indicator: the column's place, the label's code or -1, and a name."""
        terms = []
        for place, (column, names) in enumerate(zip(self.columns, self.vocabularies, strict=True)):
            if names is None:
                terms.append((place, -1, column))
            else:
                labels = enumerate(names[:INDICATED_LEVELS])
                terms += [(place, code, f"{column} = {name}") for code, name in labels]
        return terms

    def indicators(self, values: Floats) -> Floats:
        """Numbers standardised and capped, and an indicator for each common label."""
        places, codes = np.array([term[:2] for term in self.terms], int).reshape(-1, 2).T
        values = values[:, places] if any(self.levels) else values
        scaled = np.clip((values - self.centres[places]) / self.spreads[places], -5, 5)
        scaled[np.isnan(scaled)] = 0
        if any(self.levels):
            scaled[:, codes >= 0] = values[:, codes >= 0] == codes[codes >= 0]
        return np.ascontiguousarray(scaled)

    def scaled_to(self, features: Features) -> Encoder:
        table = pd.DataFrame(features.values[:: 1 + len(features.values) // 20_000])
        spreads = table.std().to_numpy()
        return replace(
            self, centres=table.mean().to_numpy(), spreads=np.where(spreads > 0, spreads, 1)
        )

    def features(self, batches: Sequence[Batch]) -> Features:
        return Features(np.concatenate([self.values(batch) for batch in batches]), self.levels)


def holds_numbers(batches: Sequence[Batch], column: str) -> bool:
    """Whether nearly all of the values that are not missing are numbers."""
    numbers = words = 0
    for batch in batches:
        values = batch.frame[column]
        if isinstance(values.dtype, pd.CategoricalDtype):
            return False
        unread = np.isnan(_numbers(batch, column))
        numbers += int((~unread).sum())
        if unread.any():
            labels = Labels.of(values[unread])
            words += int(
                np.append(~labels.names.str.lower().isin(MISSING_WORDS), False)[labels.codes].sum()
            )
        if words > 1000 and not numbers:
            return False
    return numbers >= 0.95 * (numbers + words)


def commonest(batches: Sequence[Batch], column: str, most: int) -> pd.Index:
    counts: Counter[str] = Counter()
    for batch in batches:
        labels = Labels.of(batch.frame[column])
        seen = np.bincount(labels.codes + 1, minlength=len(labels.names) + 1)[1:]
        counts.update(dict(zip(labels.names.tolist(), seen.tolist(), strict=True)))
    return pd.Index(sorted(counts, key=lambda name: (-counts[name], name))[:most], dtype="str")


def _numbers(batch: Batch, column: str) -> Floats:
    values = batch.frame[column]
    if pd.api.types.is_datetime64_any_dtype(values):
        since = pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")
        return np.asarray(since.dt.total_seconds(), float)
    return batch.numbers(column)
