"""The functions of features from which an additive model is built."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ope_lib.arrays import Floats, Ints
from ope_lib.kernels import interpolated
from ope_lib.models.examples import Features
from ope_lib.models.scaling import Scale

KNOTS = 32
SLOW_WAVES = range(1, 7)
FAST_WAVES = range(7, 17)
ROWS_FOR_FAST_WAVES = 2_000
MOST_PRODUCTS = 66


@dataclass(frozen=True)
class Views:
    """Features × rows, in the forms that terms are made from."""

    raw: Floats
    standard: Floats
    angle: dict[int, NDArray[np.float32]]  # single precision makes cosines several times faster


@dataclass(frozen=True)
class Term:
    """Functions whose coefficients share a prior variance. This base term is the constant."""

    @property
    def prior(self) -> Floats:
        """The relative prior variance of each function's coefficient."""
        return np.ones(1)

    @property
    def family(self) -> str:
        """Terms of a family are expected to be of like size."""
        return type(self).__name__

    def write(self, features: Views, out: Floats) -> None:
        """Fill `out`, which is functions × rows."""
        out[:] = 1.0


@dataclass(frozen=True)
class Line(Term):
    column: int

    def write(self, features: Views, out: Floats) -> None:
        out[:] = features.standard[self.column]


@dataclass(frozen=True)
class Gap(Term):
    column: int
    share: float

    def write(self, features: Views, out: Floats) -> None:
        out[:] = 2 * (np.isnan(features.raw[self.column]) - self.share)


@dataclass(frozen=True)
class Levels(Term):
    column: int
    shares: Floats  # of the commonest levels

    @property
    def prior(self) -> Floats:
        return np.ones(len(self.shares))

    def write(self, features: Views, out: Floats) -> None:
        out[:] = (features.raw[self.column] == np.arange(len(out))[:, None]) - self.shares[:, None]


@dataclass(frozen=True)
class Product(Term):
    first: int
    second: int

    def write(self, features: Views, out: Floats) -> None:
        np.multiply(features.standard[self.first], features.standard[self.second], out=out[0])


@dataclass(frozen=True)
class Waves(Term):
    """Cosines along a feature. The faster ones are expected to be smaller, which smooths."""

    column: int
    speeds: range

    @property
    def prior(self) -> Floats:
        return np.array([min(1.0, 3 / speed) ** 2 for speed in self.speeds])

    @property
    def family(self) -> str:
        return f"Waves from {self.speeds.start}"

    def write(self, features: Views, out: Floats) -> None:
        out[:] = np.cos(np.array(self.speeds, np.float32)[:, None] * features.angle[self.column])


STRAIGHT = (Line, Gap, Levels)


@dataclass(frozen=True)
class Basis:
    columns: Ints  # the features in use; terms count within these
    scale: Scale
    axes: dict[int, tuple[Floats, Floats]]  # by column: knots, and their angles from 0 to pi
    terms: tuple[Term, ...]

    @classmethod
    def choose(cls, features: Features, order: Ints, budget: int, curved: bool) -> Self:
        """At most about `budget` functions; features early in `order` are served first."""
        varied = (j for j in order if _varies(features.values[:, j]))
        columns = np.fromiter(
            islice(varied, max(1, budget * 2 // 3 if curved else budget)), np.int64
        )
        raw = features.values[:, columns]
        scale = Scale.of(raw)
        levels = np.array(features.levels, dtype=np.int64)[columns]
        numbers = [int(j) for j in np.flatnonzero((levels <= 2) & (scale.low < scale.high))]
        missing = np.isnan(raw).mean(0)
        gaps = (Gap(int(j), missing[j]) for j in np.flatnonzero((levels <= 2) & (missing > 0)))

        terms: list[Term] = [*map(Line, numbers)]
        terms += _within(gaps, (budget - width(terms)) // 3)
        room = budget - width(terms)
        terms += _levels(raw, levels, room * 3 // 4 if curved and numbers else room)
        if not curved:
            return cls(columns, scale, {}, tuple(terms))
        standard = scale.standardise(raw)
        axes = {j: _axis(standard[:, j]) for j in numbers}
        terms += _curves({j: len(axes[j][0]) for j in axes}, len(raw), budget - width(terms))
        waved = {term.column: axes[term.column] for term in terms if isinstance(term, Waves)}
        return cls(columns, scale, waved, tuple(terms))

    def expand(self, values: Floats) -> Floats:
        """Functions × rows."""
        raw = np.asfortranarray(values[:, self.columns])
        standard = self.scale.standardise(raw).T
        angle = {j: interpolated(standard[j], *a).astype(np.float32) for j, a in self.axes.items()}
        features = Views(raw.T, standard, angle)
        out = np.empty((width(self.terms), len(values)))
        start = 0
        for term in self.terms:
            end = start + len(term.prior)
            term.write(features, out[start:end])
            start = end
        return out


def width(terms: Iterable[Term]) -> int:
    return sum(len(term.prior) for term in terms)


def most_levels(levels: Iterable[int], room: int) -> int:
    """The largest cap on each column's levels that keeps their total within `room`."""
    counts = np.fromiter(levels, dtype=np.int64)
    most = int(counts.max(initial=0))
    while most > 1 and np.minimum(counts, most).sum() > room:
        most = most * 15 // 16
    return most


def _varies(column: Floats) -> bool:
    return len(np.unique(column[:16])) > 1 or len(np.unique(column)) > 1


def _within(terms: Iterable[Term], room: int) -> list[Term]:
    kept = []
    for term in terms:
        room -= len(term.prior)
        if room < 0:
            break
        kept.append(term)
    return kept


def _levels(raw: Floats, levels: Ints, room: int) -> list[Term]:
    most = most_levels(levels[levels > 2], room)
    return [
        Levels(int(j), (raw[:, j, None] == np.arange(min(levels[j], most))).mean(0))
        for j in np.flatnonzero(levels > 2)
    ]


def _curves(knots: dict[int, int], rows: int, room: int) -> list[Term]:
    """Waves and products for the numeric columns, given how many knots each has."""

    def waves(speeds: range) -> Iterable[Term]:
        for j, count in knots.items():
            if count > max(2, speeds.start):
                yield Waves(j, speeds[: count - speeds.start])

    pairs = sorted(combinations(knots, 2), key=max)
    terms = _within(waves(SLOW_WAVES), room * 2 // 3)
    terms += _within((Product(*pair) for pair in pairs), min(MOST_PRODUCTS, room - width(terms)))
    if rows >= ROWS_FOR_FAST_WAVES:
        terms += _within(waves(FAST_WAVES), room - width(terms))
    return terms


def _axis(column: Floats) -> tuple[Floats, Floats]:
    """Angles that follow rank, so that skew does not matter, with more room for the tails."""
    ordered = np.sort(column)
    share = (1 - np.cos(np.linspace(0, np.pi, KNOTS))) / 2
    knots = np.unique(ordered[(share * (len(ordered) - 1)).round().astype(int)])
    rank = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / 2
    return knots, np.arccos(1 - 2 * rank / len(ordered))
