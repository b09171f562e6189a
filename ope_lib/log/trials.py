"""Rows of counts, such as impressions and clicks, read as the rows that they stand for.

A row becomes a piece for each trial or, past a limit, equal pieces that each hold several. Its
events are dealt out at random, so the pieces are as independent as the trials were.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints
from ope_lib.kernels import compiled
from ope_lib.log.decisions import Decisions
from ope_lib.log.labels import scramble
from ope_lib.log.lists import runs
from ope_lib.log.table import PART_ROWS

T = TypeVar("T")

MOST_PIECES = 1_000_000  # of a log, unless it has more rows than that


def piece_counts(rows: Decisions) -> Ints:
    trials = np.nan_to_num(rows.batch.numbers(str(rows.study.trials)), posinf=0)
    most = min(max(MOST_PIECES // rows.schema.log_rows, 1), PART_ROWS)
    return trials.clip(0, most).astype(np.int64)


def as_pieces(weighted: bool, rows: Decisions, size: int) -> Iterator[Decisions]:
    """At most `size` at a time. `weighted` is whether any piece of the log is not one trial."""
    counts, trials = piece_counts(rows), rows.batch.numbers(str(rows.study.trials))
    origin, place = runs(np.zeros_like(counts), counts)
    sizes = (trials[origin] + place) // counts[origin]
    rates = {}
    for number, (metric, events) in enumerate(rows.rewards.items()):
        seeds = (scramble(rows.row_keys, number) >> np.uint64(32)).astype(np.int64)
        rates[metric] = _deal(np.array(events), np.array(trials), sizes, origin, seeds) / sizes
    own: dict[str, Any] = {"origin": origin, "sizes": sizes}
    own["row_keys"] = scramble(rows.row_keys[origin] ^ scramble(place, 7))
    if weighted:
        own["row_weight"] = sizes * (1 if rows.row_weight is None else rows.row_weight[origin])
    for start in range(0, len(origin), size):
        yield Pieces(rows, own, rates, slice(start, start + size))


class Pieces(Decisions):
    origin: Ints  # each one's row of counts

    def __init__(
        self, counts: Decisions, own: dict[str, Any], rates: dict[str, Floats], keep: Any
    ) -> None:
        """`own` has the attributes that differ between the pieces of a row."""
        self._counts, self._own = counts, {name: values[keep] for name, values in own.items()}
        super().__init__(counts.schema, counts.batch.take(self._own["origin"]))
        vars(self).update(self._own, rewards={metric: rate[keep] for metric, rate in rates.items()})

    def where(self, keep: Bools) -> Decisions:
        return Pieces(self._counts, self._own, self.rewards, keep)

    def take(self, places: Ints) -> Decisions:
        return Pieces(self._counts, self._own, self.rewards, places)

    def ask(self, source: Callable[[Decisions], T]) -> T:
        """A candidate answers once for each row of counts, as it did in the gate."""
        answer: Any = self._counts.ask(source)
        found: T = answer.take(self.origin)
        return found


@compiled()
def _deal(events: Floats, trials: Floats, sizes: Floats, origin: Ints, seeds: Ints) -> Floats:
    """Each row has its own seed, so that every pass over the log sees the same pieces."""
    dealt = np.full(len(sizes), np.nan)
    for piece, row in enumerate(origin):
        if piece == 0 or origin[piece - 1] != row:
            np.random.seed(seeds[row])
        if 0 <= events[row] <= trials[row]:
            drawn = np.random.binomial(int(sizes[piece]), events[row] / trials[row])
            trials[row] -= sizes[piece]
            dealt[piece] = min(max(drawn, events[row] - trials[row]), events[row])
            events[row] -= dealt[piece]
    return dealt
