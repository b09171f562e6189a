"""Doubly robust nonstationary rejection sampling (Dudík, Erhan, Langford and Li, 2012).

Every row scores the learner as it stands, and counts c times. A row that is kept is its next step.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from ope_lib.arrays import Floats, Ints
from ope_lib.errors import DataError, listing
from ope_lib.log.labels import label_names
from ope_lib.online.acceptance import Acceptance, Capping
from ope_lib.online.copies import fresh
from ope_lib.online.learners import Action, Context, Learner
from ope_lib.online.options import Replaying
from ope_lib.online.recorded import Recorded
from ope_lib.online.step_totals import StepTotals
from ope_lib.online.stream import BLOCK, PREVIEW_ROWS, Stream
from ope_lib.redact import private

PREVIEW_STEPS = 100
CHANGED = 5  # standard errors, which chance passes less than 4 times in a million
TOLERANCE = 1e-4  # of a sum of probabilities, as single precision leaves it


class Sampler:
    """Each unit belongs to one lane, so that the lanes' learners share no luck."""

    def __init__(self, stream: Stream, source: Any, how: Replaying) -> None:
        checked, self.stream, self.source = stream.scorer.checked, stream, source
        self.how, self.random = how, np.random.default_rng(checked.study.seed)
        names = checked.actions.tolist()
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names)
        self.actions: tuple[Action, ...] = tuple(map(int, names) if whole else names)
        self.menu = lru_cache(4096)(self._menu)
        self.place = lru_cache(None)(lambda key: names.index(label_names([key])[0]))
        self.learners = [self._fresh() for _ in range(how.runs)]
        if len(set(map(id, self.learners))) < how.runs:
            raise DataError("Two runs got the same learner. Make a new one on each call.")
        self.taken = [0] * how.runs  # steps, in each lane
        self.totals = StepTotals(checked.buckets.count, how.runs, self.random)
        self.recorded = Recorded(checked.actions, stream.log.rows, stream.scratch)
        self.capping = Capping(len(names))
        self.familiarity = np.zeros(checked.buckets.count)  # its own lane's scores, less another's

    def run(self) -> Self:
        stream, preview = self.stream, np.hstack(self.stream.preview)
        own = Acceptance(len(self.actions), stream.least_propensity, self.how.max_capped)
        # A learner's first rows may miss the heavy ones, so a uniform one's rate caps its own.
        even = deepcopy(own)
        even.observe(preview[0].astype(np.int64), preview[1], preview[2], 0, PREVIEW_STEPS)
        may_remember = stream.scorer.checked.study.unit and stream.columns and self.how.runs > 1
        check_witness = self._witness() if self.how.runs > 1 or self.how.steps else lambda: None
        for n, (rows, contexts) in enumerate(stream.blocks()):
            rate = min(own.rate, even.rate) if n * BLOCK < PREVIEW_ROWS else own.rate
            before, logged, rewards = sum(self.taken), rows["logged"], rows["reward"]
            bars = self.random.random(len(rows)) * rows["propensity"] / rate
            if may_remember:
                lanes = self.learners, self.learners[1:] + self.learners[:1]
                known, strange = (self._ask(rows, contexts, each) for each in lanes)
                lead = np.vecdot(known - strange, rows["scores"])
                np.add.at(self.familiarity, rows["bucket"], rate * lead)
            dist, steps = self._play(rows, contexts, bars, self.learners)
            weights = dist[np.arange(len(rows)), logged] / rows["propensity"]
            self.totals.add(rows["bucket"], steps, rate, np.vecdot(dist, rows["scores"]), rewards)
            self.recorded.add(rows["row"], dist)
            self.capping.add(logged, rate * weights, rewards)
            kept = sum(self.taken)
            own.observe(logged, weights, rewards, kept - before, kept / self.runs)
            if n == 0:  # too, since shared state may end on the action that it began with
                check_witness()
        check_witness()
        return self

    def _witness(self) -> Callable[[], None]:
        """A test that a copy which is never updated still answers as it does now. If it merely
        draws at random, two separate changes in a row's answer agree only by chance."""
        (rows, contexts), copy = next(self.stream.blocks()), fresh(self.source, self.actions, 0)

        def answers() -> Floats:
            return np.array([self._ask(rows, contexts, [copy] * self.how.runs) for _ in (0, 1)])

        def check(before: Floats) -> None:
            agreement = np.vecdot(*(answers() - before).round(6))
            if agreement.sum() > CHANGED * np.linalg.norm(agreement):
                raise DataError(
                    "A copy of the learner that was never updated changed its answers. Keep its "
                    "state on the object, not in a class, module or closure, and change it in "
                    "update() alone."
                )

        return partial(check, answers())

    def _ask(self, rows: np.ndarray, contexts: list[Context], learners: list[Learner]) -> Floats:
        return self._play(rows, deepcopy(contexts), np.full(len(rows), np.inf), learners)[0]

    @property
    def runs(self) -> int:
        """With those that were started afresh and came to their end."""
        return sum(max(taken // (self.how.steps or taken + 1), 1) for taken in self.taken)

    def _play(
        self, rows: np.ndarray, contexts: list[Context], bars: Floats, learners: list[Learner]
    ) -> tuple[Floats, Ints]:
        """The learner's probabilities on each row, and how many steps it had taken by then. It
        learns where that of the logged action passes the bar."""
        dist, steps = np.zeros((len(rows), len(self.actions))), []
        lanes, offers = self.totals.lane[rows["bucket"]], rows["open"]
        limited, last = not offers.all(), self.how.steps or np.inf
        columns = (each.tolist() for each in (lanes, rows["logged"], rows["reward"], bars))
        for n, (lane, logged, reward, bar) in enumerate(zip(*columns, strict=True)):
            actions, places = self.menu(offers[n].tobytes()) if limited else (self.actions, None)
            learner, context, own = learners[lane], contexts[n], dist[n]
            steps.append(self.taken[lane] % last)
            try:
                self._fill(own, learner.probabilities(context, actions), actions, places)
                if own[logged] <= bar:
                    continue
                learner.update(context, self.actions[logged], reward, own.item(logged))
            except (Exception, SystemExit) as error:
                self._check(rows[:n], dist[:n])  # which may be what it choked on
                what = f"raised {type(error).__name__}: {private(error, 400)}"
                raise self._fault(rows[n], str(error) if type(error) is _Unfit else what) from error
            self.taken[lane] += 1
            if self.taken[lane] % last == 0:
                self.learners[lane] = self._fresh()
        self._check(rows, dist)
        return dist / dist.sum(1, keepdims=True), np.array(steps, np.int64)

    def _fill(self, own: Floats, answer: Any, actions: Sequence[Action], at: Ints | None) -> None:
        try:
            if not hasattr(answer, "items"):
                if len(answer) != len(actions) or isinstance(answer, str):
                    raise ValueError
                own[slice(None) if at is None else at] = answer
                return
            for key, probability in answer.items():
                own[self.place(key)] += probability
        except (TypeError, ValueError):
            raise _Unfit(
                f"returned {private(answer)} for the actions {listing(map(str, actions), 6)}. "
                "Return a probability for each in their order, or a dict such as {action: 1}."
            ) from None

    def _check(self, rows: np.ndarray, dist: Floats) -> None:
        sums, least = dist.sum(1), dist.min(1)
        if (bad := ~((np.abs(sums - 1) <= TOLERANCE) & (least >= 0))).any():
            n, rule = bad.argmax(), "They must be numbers of at least 0 that sum to 1."
            gave = f"gave probabilities that sum to {sums[n]:.6g}, the least being {least[n]:.6g}."
            raise self._fault(rows[n], f"{gave} {rule}")
        for n, place in np.argwhere(dist * ~rows["open"])[:1]:
            closed = f"picked {self.actions[place]!r}, which is not eligible."
            raise self._fault(rows[n], f"{closed} Keep to the actions that it is given.")

    def _fault(self, record: np.ndarray, what: str) -> DataError:
        return DataError(f"At {self.stream.log.locate(int(record['row']))}, the learner {what}")

    def _fresh(self) -> Learner:
        return fresh(self.source, self.actions, int(self.random.integers(2**31)))

    def _menu(self, offered: bytes) -> tuple[tuple[Action, ...], Ints]:
        places = np.flatnonzero(np.frombuffer(offered, bool))
        return tuple(self.actions[place] for place in places), places


class _Unfit(Exception):
    """An answer that cannot be read as probabilities."""
