"""A list of labels for each row. They lie end to end, so that a long list pads no other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.kernels import compiled
from ope_lib.lazy import lazy
from ope_lib.log.labels import Labels, to_lists


@dataclass(frozen=True)
class Lists(Labels):
    rows: Ints  # to which each entry belongs; they ascend
    height: int

    @classmethod
    def of(cls, column: pd.Series) -> Lists:
        """Without empty labels, and with each label once in its row."""
        lists = to_lists(column)
        flat = Labels.of(lists.flatten().to_pandas(types_mapper=pd.ArrowDtype).rename(column.name))
        rows = pc.list_parent_indices(lists).to_numpy()
        first = np.zeros(len(rows), bool)
        first[np.unique(rows * (len(flat.names) + 1) + flat.codes, return_index=True)[1]] = True
        kept = first & (flat.codes >= 0)
        return cls(flat.codes[kept], flat.names, rows[kept], len(column))

    @lazy
    def sizes(self) -> Ints:
        return np.bincount(self.rows, minlength=self.height)

    @lazy
    def starts(self) -> Ints:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    def total(self, values: Floats | Bools) -> Floats:
        """In each row, of a value for each entry."""
        return np.bincount(self.rows, values, self.height).astype(float, copy=False)

    def holds(self, labels: Labels, rows: Ints) -> Bools:
        """Whether each of the labels is in the list of its row."""
        rows, asked = np.broadcast_arrays(rows, labels.codes_in(self.names))
        lists = self.starts, self.sizes, self.codes, np.full(len(self.names), -1)
        return _held(*lists, rows.flatten(), asked.flatten()).reshape(asked.shape)

    def marks(self, vocabulary: pd.Index) -> Bools:
        """Rows × the vocabulary."""
        marks = np.zeros((self.height, len(vocabulary) + 1), bool)
        marks[self.rows, self.codes_in(vocabulary)] = True
        return marks[:, :-1]

    def take(self, rows: Ints) -> tuple[Lists, Ints]:
        """The lists of these rows, and the entries that they keep."""
        places, entries = runs(self.starts[rows], self.sizes[rows])
        return Lists(self.codes[entries], self.names, places, len(rows)), entries

    def padded(self, values: np.ndarray, rows: Ints | slice, filler: int = 0) -> np.ndarray:
        """A value for each entry as a rectangle, which suits rows of about one length."""
        sizes = self.sizes[rows]
        slots = np.arange(sizes.max(initial=1))
        if not len(values):
            return np.full((len(sizes), 1), filler, values.dtype)
        table = values.take(self.starts[rows, None] + slots, mode="clip")
        return np.where(slots < sizes[:, None], table, filler)


def runs(starts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Ranges of numbers, end to end: the range that each number is in, and the number."""
    places = np.repeat(np.arange(len(sizes)), sizes)
    return places, np.arange(len(places)) + (starts + sizes - sizes.cumsum())[places]


def by_length(sizes: Ints, rows: Ints) -> Iterator[Ints]:
    """The rows in classes, within which no list is twice as long as another."""
    if len(rows) and not np.ptp(sizes):
        return iter([rows])
    digits = np.frexp(sizes[rows])[1]
    return (rows[digits == count] for count in np.flatnonzero(np.bincount(digits)))


@compiled()
def _held(starts: Ints, sizes: Ints, codes: Ints, last_row: Ints, rows: Ints, asked: Ints) -> Bools:
    """`last_row` notes, for each label, the latest of `rows` that listed it."""
    found = np.zeros(len(rows), np.bool_)
    for place, row in enumerate(rows):
        if place == 0 or row != rows[place - 1]:
            for entry in range(starts[row], starts[row] + sizes[row]):
                last_row[codes[entry]] = row
        found[place] = asked[place] >= 0 and last_row[asked[place]] == row
    return found
