"""Turn the columns that models read into one matrix of numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, compress, groupby

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError
from ope_lib.limits import MAX_FEATURES
from ope_lib.log.kinds import NO_CLOCK, NUMERIC, Clock, Kinds
from ope_lib.log.labels import Labels
from ope_lib.log.lists import Lists
from ope_lib.log.table import Batch, joined
from ope_lib.models.components import LONGEST_TEXT, TextComponents, VectorComponents
from ope_lib.models.examples import MAX_LEVELS, Features
from ope_lib.models.screening import tells_apart

INDICATED_LEVELS = 4
LONGEST_VECTOR = 128  # a longer one becomes components
FEWEST_TO_JUDGE = 20  # distinct values, before a column is called free text or an id
REPEATED = 0.05  # the share of an id's cells, at most, that have a level in common with another


@dataclass(frozen=True, eq=False)
class Numbers:
    """One or more encoded columns, all from one column of the log."""

    column: str
    names: Sequence[str]
    read: Callable[[Batch, str], Floats]
    raw_width: int = 0  # the values in a row from which components are made
    plain: bool = False  # the column's own numbers, which can be read along with others
    vocabulary = None

    def values(self, batch: Batch) -> Floats:
        return self.read(batch, self.column).reshape(len(batch), len(self.names))


@dataclass(frozen=True, eq=False)
class Codes:
    column: str
    names: Sequence[str]
    read: Callable[[Batch, str], Labels]
    vocabulary: pd.Index
    like_an_id: bool = False
    raw_width, plain = 0, False

    def values(self, batch: Batch) -> Floats:
        codes = self.read(batch, self.column).codes_in(self.vocabulary)
        return np.where(codes < 0, np.nan, codes)[:, None]


@dataclass(frozen=True, eq=False)
class Encoder:
    parts: Sequence[Numbers | Codes] = ()
    centres: Floats = field(default_factory=lambda: np.empty(0))  # roughly, of each column
    spreads: Floats = field(default_factory=lambda: np.empty(0))
    withheld: frozenset[str] = frozenset()  # names of terms that would single people out
    unused: dict[str, str] = field(default_factory=dict)  # as `unusable` found them

    @classmethod
    def learn(
        cls,
        batches: Sequence[Batch],
        columns: Sequence[str],
        labels: Sequence[str | None] = (),
        clock: Clock = NO_CLOCK,
        whole: bool = False,
    ) -> Encoder:
        """`labels` are columns whose numbers are only names. `whole` keeps long vectors so."""
        kinds = Kinds.of(batches := joined(batches), columns, clock)
        parts = (_parts(kinds, batches, name, name in labels, whole) for name in columns)
        encoder = cls(list(chain.from_iterable(parts)))
        if len(encoder.names) > MAX_FEATURES + len(columns):
            raise DataError(
                f"With its lists spread out, {Counter(encoder.columns).most_common(1)[0][0]!r} "
                f"brings the features to {len(encoder.names):,}; the limit is {MAX_FEATURES:,}. "
                "Name fewer, or shorten the lists."
            )
        return encoder

    def marking(self, column: str, labels: pd.Index) -> Encoder:
        """With an indicator for each label, of whether the row's list in `column` has it."""
        return Encoder([*self.parts, _marks(column, labels)])

    @property
    def columns(self) -> list[str]:
        """For each encoded column, the one of the log that it comes from."""
        return [part.column for part in self.parts for _ in part.names]

    @property
    def plain_columns(self) -> list[str]:
        return list(dict.fromkeys(self.columns))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.names)

    @property
    def width(self) -> int:
        """About how many values it holds for each row."""
        return len(self.names) + sum(part.raw_width for part in self.parts)

    def unusable(self, features: Features) -> dict[str, str]:
        """The columns from which no model can learn, and why."""
        values, parts = features.values, Counter(part.column for part in self.parts)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        filled = ~np.isnan(low)
        varied = set(compress(self.columns, filled & ((low < high) | np.isnan(values.sum(0)))))
        found, used = {}, set(compress(self.columns, filled))
        for part in self.parts:
            if isinstance(part, Codes) and part.like_an_id and parts[part.column] == 1:
                found[part.column] = "its values hardly repeat, as in an id"
            elif part.column not in varied:
                constant = part.column in used
                found[part.column] = "it has only one value" if constant else "it is empty"
        return found

    @property
    def vocabularies(self) -> tuple[pd.Index | None, ...]:
        return tuple(part.vocabulary for part in self.parts for _ in part.names)

    @property
    def levels(self) -> tuple[int, ...]:
        return tuple(0 if names is None else max(len(names), 1) for names in self.vocabularies)

    def values(self, batch: Batch) -> Floats:
        values, start = np.empty((len(batch), len(self.names))), 0
        for plain, run in groupby(self.parts, lambda part: part.plain):
            parts = list(run)
            together = [batch.matrix([part.column for part in parts])] if plain else None
            for block in together or (part.values(batch) for part in parts):
                values[:, start : (start := start + block.shape[1])] = block
        values[np.isinf(values)] = np.nan
        return values

    @property
    def terms(self) -> list[tuple[int, int, str]]:
        """For each indicator: the column's place, the label's code or -1, and a name."""
        terms = []
        for place, (column, names) in enumerate(zip(self.names, self.vocabularies, strict=True)):
            if names is None:
                terms.append((place, -1, column))
            else:
                labels = enumerate(names[:INDICATED_LEVELS])
                terms += [(place, code, f"{column} = {name}") for code, name in labels]
        columns = self.columns
        return [
            (place, code, f"{columns[place]} (a rare value)" if name in self.withheld else name)
            for place, code, name in terms
        ]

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
        values = np.concatenate([self.values(batch) for batch in batches])
        return Features(values, self.levels, self.names, self.vocabularies)

    def refuse_hidden_confounders(self, batches: Sequence[Batch], action: Ints) -> None:
        """Models take a column's rarer values for one, so the logger must have done so too."""
        for part in self.parts:
            if isinstance(part, Codes) and (part.like_an_id or len(part.vocabulary) == MAX_LEVELS):
                labels = [part.read(batch, part.column) for batch in batches]
                every = commonest(labels)
                codes = np.concatenate([each.codes_in(every) for each in labels])
                if tells_apart(codes[rare := codes >= len(part.vocabulary)], action[rare]):
                    raise DataError(
                        f"The feature {part.column!r} has {len(every):,} values, and models tell "
                        f"apart only the {MAX_LEVELS} commonest. The action depends on the others "
                        "too, which estimated propensities would pass off as lift. Group the "
                        "values, replace them by the numbers that the logger read, or give "
                        "logged propensities."
                    )


def commonest(batches: Iterable[Labels]) -> pd.Index:
    """All the labels, the most frequent first."""
    return _counts(batches).index


def _counts(batches: Iterable[Labels]) -> pd.Series:
    counts: Counter[str] = Counter()
    for labels in batches:
        seen = np.bincount(labels.codes.ravel() + 1, minlength=len(labels.names) + 1)[1:]
        counts.update(dict(zip(labels.names.tolist(), seen.tolist(), strict=True)))
    names = sorted(counts, key=lambda name: (-counts[name], name))
    return pd.Series([counts[name] for name in names], pd.Index(names, dtype="str"), int)


def _parts(
    kinds: Kinds, batches: Sequence[Batch], column: str, only_names: bool, whole: bool
) -> list[Numbers | Codes]:
    def labelled(read: Callable[[Batch, str], Labels]) -> list[Numbers | Codes]:
        counts = _counts(read(batch, column) for batch in batches)
        kept, many = counts[:MAX_LEVELS], len(counts) >= FEWEST_TO_JUDGE
        like_an_id = many and kept[kept > 1].sum() < REPEATED * counts.sum()
        codes = Codes(
            column, [column], read, kept.index[kept > 1] if like_an_id else kept.index, like_an_id
        )
        # Levels are enough where each text has one, and many rows.
        free = many and len(counts) > min(MAX_LEVELS, counts.sum() / 4)
        if not (free and (text := TextComponents.learn(counts.index))):
            return [codes]
        return [codes, _components(column, text, partial(_text, text), LONGEST_TEXT // 8)]

    kind = kinds.by_column[column]
    numbers = Numbers(column, [column], kinds.numbers, plain=kind in NUMERIC)
    if only_names or kind == "category":
        return labelled(_labels)
    if kind == "time":
        return [numbers]
    if kind == "list":
        return [_spread(kinds, batches, column, whole)]
    if kind not in NUMERIC and all(np.isnan(kinds.numbers(b, column)).all() for b in batches):
        return labelled(_labels)
    merged = kinds.merged_numbers(batches, column)
    if kind in NUMERIC and not len(merged):
        return [numbers]
    return [numbers, *labelled(partial(kinds.words, merged=merged))]


def _components(
    column: str,
    learned: TextComponents | VectorComponents,
    read: Callable[[Batch, str], Floats],
    raw_width: int,
) -> Numbers:
    names = [f"{column} (component {place + 1})" for place in range(learned.axes.shape[1])]
    return Numbers(column, names, read, raw_width)


def _text(components: TextComponents, batch: Batch, column: str) -> Floats:
    texts = _labels(batch, column)
    values = np.full((len(texts.names) + 1, components.axes.shape[1]), np.nan)
    values[:-1] = components.values(texts.names)
    return values[texts.codes]


def _projected(kinds: Kinds, components: VectorComponents, batch: Batch, column: str) -> Floats:
    return components.values(_vectors(kinds, len(components.centre), batch, column))


def _spread(kinds: Kinds, batches: Sequence[Batch], column: str, whole: bool) -> Numbers:
    """A column for each place or component of a vector, or else for each label of the lists."""
    vectors = (kinds.vectors(batch, column) for batch in batches)
    widths = {None if found is None else found.shape[1] for found in vectors} - {0}
    if not widths:
        return Numbers(column, [column], _nothing)
    if len(widths) == 1 and (width := widths.pop()):
        read = partial(_vectors, kinds, width)
        if whole or width <= LONGEST_VECTOR:
            return Numbers(column, [f"{column}[{place}]" for place in range(width)], read)
        learned = VectorComponents.learn(np.concatenate([read(b, column) for b in batches]))
        return _components(column, learned, partial(_projected, kinds, learned), 2 * width)
    labels = commonest(Lists.of(batch.frame[column]) for batch in batches)
    if len(labels) > MAX_LEVELS:
        raise DataError(
            f"The feature {column!r} holds lists with {len(labels):,} different items. Give lists "
            f"of numbers that are equally long, or lists of at most {MAX_LEVELS} labels in all."
        )
    return _marks(column, labels)


def _marks(column: str, labels: pd.Index) -> Numbers:
    return Numbers(column, [f"{column} has {label}" for label in labels], partial(_marked, labels))


def _nothing(batch: Batch, column: str) -> Floats:
    return np.full(len(batch), np.nan)


def _labels(batch: Batch, column: str) -> Labels:
    return Labels.of(batch.frame[column])


def _marked(labels: pd.Index, batch: Batch, column: str) -> Floats:
    return Lists.of(batch.frame[column]).marks(labels).astype(float)


def _vectors(kinds: Kinds, width: int, batch: Batch, column: str) -> Floats:
    vectors = kinds.vectors(batch, column)
    if vectors is None or vectors.shape[1] not in (0, width):
        raise DataError(
            f"The feature {column!r} holds lists of {width} numbers, but not in every row. "
            "Make them equally long."
        )
    return vectors if vectors.size else np.full((len(batch), width), np.nan)
