"""What the values of a log's columns show, alone and in pairs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.log.kinds import Kinds
from ope_lib.log.labels import Labels, holds_lists
from ope_lib.log.table import Batch, fold

FEWEST_ROWS = 50  # below which values show nothing
_BINS = 12
_BEYOND_NOISE = 5.0  # standard errors, since many columns and bins are tried


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    place: int
    batch: Batch

    @cached_property
    def _words(self) -> str:
        return fold(re.sub("(?<=[a-z])(?=[A-Z])", "_", self.name))

    def is_named(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self._words))

    @property
    def cells(self) -> pd.Series:
        return self.batch.frame[self.name]

    @cached_property
    def labels(self) -> Labels:
        return Labels.of(self.cells.astype("str") if holds_lists(self.cells) else self.cells)

    @cached_property
    def numbers(self) -> Floats:
        return self.batch.numbers(self.name)

    @cached_property
    def kind(self) -> str:
        return Kinds.of([self.batch], [self.name]).by_column[self.name]

    @property
    def is_numeric(self) -> bool:
        """Also a column of yes and no."""
        return bool(np.isfinite(self.numbers).sum() > 0.9 * (self.labels.codes >= 0).sum())

    @cached_property
    def bins(self) -> Ints:
        """Quantiles of many numbers, or else the commonest labels. Empty cells have their own."""
        codes = self.labels.codes + 1
        if self.is_numeric and len(self.labels.names) > _BINS:
            ranks = pd.Series(self.numbers).rank(method="max", pct=True).fillna(0).to_numpy()
            return np.asarray(np.ceil(ranks * _BINS), np.int64)
        order = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        return np.asarray(order[codes].clip(max=2 * _BINS), np.int64)

    @cached_property
    def happened(self) -> Bools:
        """Neither empty nor 0."""
        return np.nan_to_num(self.numbers) != 0 if self.is_numeric else self.labels.codes >= 0

    @property
    def is_rare(self) -> bool:
        return bool(self.happened.mean() < 0.2)

    @cached_property
    def is_event(self) -> bool:
        """Often 0 and never below, as clicks and sales are."""
        often = self.is_numeric and 0 < self.happened.mean() < 0.9
        return bool(often and np.nanmin(self.numbers) >= 0)

    @cached_property
    def is_choice(self) -> bool:
        """Labels that each come up again and again."""
        many = len(self.labels.names)
        plain = self.kind not in ("list", "time") and (self.kind != "real" or many <= _BINS)
        return plain and 2 <= many <= len(self.batch) / 5 and (self.labels.codes >= 0).mean() > 0.9

    @property
    def is_probability(self) -> bool:
        return bool(np.mean((self.numbers > 0) & (self.numbers <= 1)) > 0.95)

    @cached_property
    def weights(self) -> Floats:
        """If it holds propensities."""
        return np.where(self.numbers > 0, 1 / self.numbers.clip(1e-15), 0)

    @cached_property
    def mean_weight(self) -> float:
        return float(self.weights.mean())

    @property
    def is_even(self) -> bool:
        """Its labels have equal shares."""
        return self.chosen_with(np.full(len(self.batch), 1 / len(self.labels.names)))

    @property
    def is_code(self) -> bool:
        """Many values without spaces or, if numbers, without the hump that measurements have."""
        names = self.labels.names
        fewest = 20 if names.str.contains(r"\d{4}").all() else min(100, 0.9 * len(self.batch))
        if self.kind in ("list", "time", "real") or len(names) < fewest:
            return False
        if self.kind != "whole":
            return bool(names.str.contains(" ").mean() < 0.5)
        shares = np.histogram(np.unique(self.numbers), 5)[0] / len(names)
        flat = np.histogram(self.numbers, 5)[0].min() > 0.08 * len(self.batch)
        return bool(flat and np.abs(shares - 0.2).max() < 1.5 / np.sqrt(len(names)))

    def _weight_by_label(self, chances: Floats) -> tuple[Floats, Floats]:
        """Σ 1/p over each label's rows, as a share of all rows, and its standard error. With true
        propensities it is the share of rows in which that action was open."""
        usable = (chances > 0) & (chances <= 1) & (self.labels.codes >= 0)
        codes, rows = self.labels.codes[usable], max(1, usable.sum())
        weights, many = 1 / chances[usable].clip(1e-15) / rows, len(self.labels.names)
        totals, squares = (np.bincount(codes, weights**power, many) for power in (1, 2))
        return totals.astype(float), np.sqrt(np.maximum(squares - totals**2 / rows, 0))

    def chosen_with(self, chances: Floats) -> bool:
        """These fit as the probabilities of its labels, and the log is long enough to tell."""
        totals, errors = self._weight_by_label(chances)
        error = np.sqrt(np.maximum(np.mean(errors**2) - (len(errors) - 1) / len(self.batch), 0))
        error /= np.sqrt(len(errors))
        rounding = 0.02 if np.allclose(chances, chances.round(2), equal_nan=True) else 0.004
        return bool(
            len(self.batch) >= FEWEST_ROWS
            and error < 0.1
            and abs(totals.mean() - 1) <= 3.5 * error + rounding
            and np.mean(np.abs(totals - 1) <= 4 * errors + 0.02) > 0.9
        )

    def refutes(self, chances: Floats) -> bool:
        """Some label comes up too often for these to be its probabilities."""
        totals, errors = self._weight_by_label(chances)
        too_often = totals > 1.05 + _BEYOND_NOISE * errors
        return self.is_choice and len(self.batch) >= FEWEST_ROWS and bool(too_often.any())

    def varies_with(self, other: Column, weights: Floats | None = None) -> bool:
        """The shares of its bins differ between the other's, in the weighted log."""
        weights = np.ones(len(self.batch)) if weights is None else weights
        sums, squares = (self._table(other, weights**power) for power in (1, 2))
        totals, all_squares = sums.sum(1, keepdims=True), squares.sum(1, keepdims=True)
        share = sums.sum(0) / sums.sum()
        # The greater of the variance that is seen and the one that is due, as rare bins need.
        seen = squares * (1 - share) ** 2 + (all_squares - squares) * share**2
        variance = np.maximum(seen, all_squares * share * (1 - share))
        own = totals / sums.sum()  # of the mean from which it differs
        variance = (1 - own) ** 2 * variance + own**2 * (variance.sum(0) - variance)
        return bool(((sums - totals * share) ** 2 > _BEYOND_NOISE**2 * variance + 1e-6).any())

    def is_balanced(self, other: Column, weights: Floats) -> bool:
        """The weights undo its link with the other, and not by their noise alone."""
        shuffled = np.random.default_rng(0).permutation(weights)
        return not self.varies_with(other, weights) and self.varies_with(other, shuffled)

    def _table(self, other: Column, weights: Floats) -> Floats:
        width = self.bins.max() + 1
        cells = np.bincount(other.bins * width + self.bins, weights, (other.bins.max() + 1) * width)
        return cells.reshape(-1, width).astype(float)

    def is_fixed_by(self, other: Column) -> bool:
        """It has one value for each of the other's, as an action's price or name does."""
        pairs = (other.labels.codes + 1) * (len(self.batch) + 1) + self.labels.codes
        return other.is_choice and len(np.unique(pairs)) == len(np.unique(other.labels.codes))

    def is_nested_with(self, other: Column) -> bool:
        """One hardly happens without the other, as with a visit and a sale."""
        return any(
            (inner.sum() >= 10 and outer.mean() < 0.75 and outer[inner].mean() >= 0.99)
            for inner, outer in ((self.happened, other.happened), (other.happened, self.happened))
        )
