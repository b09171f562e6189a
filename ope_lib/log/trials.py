"""Rows of counts, such as impressions and clicks, read as the rows that they stand for.

A row becomes a piece for each trial or, past a limit, equal pieces that each hold several. Its
events are dealt out at random, so the pieces are as independent as the trials were.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ope_lib.arrays import Bools, Floats, Ints, Keys
from ope_lib.kernels import compiled
from ope_lib.log.decisions import Decisions
from ope_lib.log.labels import scramble
from ope_lib.log.table import PART_ROWS, Batch

T = TypeVar("T")

MOST_PIECES = 1_000_000  # of a log, unless it has more rows than that


def piece_counts(rows: Decisions) -> Ints:
    trials = np.nan_to_num(rows.batch.numbers(str(rows.study.trials)), posinf=0)
    return trials.clip(0, min(max(MOST_PIECES // rows.schema.log_rows, 1), PART_ROWS)).astype(
        np.int64
    )


def as_pieces(weighted: bool, rows: Decisions, size: int) -> Iterator[Decisions]:
    """At most `size` at a time. `weighted` is whether any piece of the log is not one trial."""
    counts, trials = piece_counts(rows), rows.batch.numbers(str(rows.study.trials))
    origin = np.repeat(np.arange(len(rows)), counts)
    place = np.arange(len(origin)) - (counts.cumsum() - counts)[origin]
    sizes = (trials[origin] + place) // counts[origin]
    keys = scramble(rows.row_keys[origin] ^ scramble(place, 7))
    weights = sizes * (1 if rows.row_weight is None else rows.row_weight[origin])
    rates = {}
    for number, (metric, events) in enumerate(rows.rewards.items()):
        seeds = (scramble(rows.row_keys, number) >> np.uint64(32)).astype(np.int64)
        rates[metric] = _deal(np.array(events), np.array(trials), sizes, origin, seeds) / sizes
    for part in (slice(start, start + size) for start in range(0, len(origin), size)):
        weight = weights[part] if weighted else None
        own = {metric: rate[part] for metric, rate in rates.items()}
        yield Pieces.of(rows, origin[part], keys[part], weight, own)


class Pieces(Decisions):
    counts: Decisions
    origin: Ints  # each one's row of counts

    @classmethod
    def of(
        cls,
        counts: Decisions,
        origin: Ints,
        keys: Keys,
        weight: Floats | None,
        rates: dict[str, Floats],
    ) -> Pieces:
        whole = counts.batch
        pieces = cls(
            counts.schema, Batch(whole.frame.take(origin), whole.rows[origin], whole.decimal)
        )
        vars(pieces).update(
            counts=counts, origin=origin, row_keys=keys, row_weight=weight, rewards=rates
        )
        return pieces

    def where(self, keep: Bools) -> Decisions:
        weight = None if self.row_weight is None else self.row_weight[keep]
        rates = {metric: rate[keep] for metric, rate in self.rewards.items()}
        return self.of(self.counts, self.origin[keep], self.row_keys[keep], weight, rates)

    def ask(self, source: Callable[[Decisions], T]) -> T:
        """A candidate answers once for each row of counts, as it would in the gate."""
        answer: Any = self.counts.ask(source)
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
