"""Doubly robust nonstationary rejection sampling (Dudík, Erhan, Langford and Li, 2012).

Every row scores the learner as it stands, and counts c times. A row that is kept is its next step.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any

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
        self.learners: list[Learner] = []
        for _ in range(how.runs):
            self.learners.append(self._fresh())
        self.taken = [0] * how.runs  # steps, in each lane
        self.totals = StepTotals(checked.buckets.count, how.runs, self.random)
        self.recorded = Recorded(checked.actions, stream.log.rows, stream.scratch)
        self.capping = Capping(len(names))

    def run(self) -> None:
        stream, (logged, weights, rewards) = self.stream, np.hstack(self.stream.preview)
        own = Acceptance(len(self.actions), stream.least_propensity, self.how.max_capped)
        # A learner's first rows may miss the heavy ones, so a uniform one's rate caps its own.
        even = deepcopy(own)
        even.observe(logged.astype(np.int64), weights, rewards, 0, PREVIEW_STEPS)
        witness, first = fresh(self.source, self.actions, 0), next(stream.blocks())
        alone = self.how.runs == 1 and not self.how.steps
        before = [] if alone else [self._play(*deepcopy(first), witness=witness) for _ in range(2)]
        for n, (rows, contexts) in enumerate(stream.blocks()):
            rate = min(own.rate, even.rate) if n * BLOCK < PREVIEW_ROWS else own.rate
            self._replay(rows, contexts, rate, own)
        stream.path.unlink()
        # Two separate changes agree in sign only by chance, if the witness merely draws at random.
        moves = [self._play(*deepcopy(first), witness=witness)[0] - dist for dist, _ in before]
        agreement = np.vecdot(*np.round(moves, 6)) if moves else np.zeros(1)
        if agreement.sum() > CHANGED * np.linalg.norm(agreement):
            raise DataError(
                "A copy of the learner that was never updated changed its answers during the "
                "replay. Keep its state on the object, not in its class, module or a closure, and "
                "change that state in update(), not in probabilities()."
            )

    def _replay(
        self, rows: np.ndarray, contexts: list[Context], rate: float, acceptance: Acceptance
    ) -> None:
        before, logged = sum(self.taken), rows["logged"]
        bars = self.random.random(len(rows)) * rows["propensity"] / rate
        dist, steps = self._play(rows, contexts, bars)
        weights = dist[np.arange(len(rows)), logged] / rows["propensity"]
        scores = np.vecdot(dist, rows["scores"])
        self.totals.add(rows["bucket"], steps, rate, scores, rows["reward"])
        self.recorded.add(rows["row"], dist)
        self.capping.add(logged, rate * weights, rows["reward"])
        kept = sum(self.taken)
        acceptance.observe(logged, weights, rows["reward"], kept - before, kept / self.runs)

    @property
    def runs(self) -> int:
        """With those that were started afresh and came to their end."""
        return sum(max(taken // (self.how.steps or taken + 1), 1) for taken in self.taken)

    def _play(
        self, rows: np.ndarray, contexts: list[Context], bars: Any = np.inf, witness: Any = None
    ) -> tuple[Floats, Ints]:
        """The learner's probabilities on each row, and how many steps it had taken by then. It
        learns where that of the logged action passes the bar."""
        dist, steps = np.zeros((len(rows), len(self.actions))), []
        lanes, offers = self.totals.lane_of(rows["bucket"]), rows["open"]
        limited, last = not offers.all(), self.how.steps or np.inf
        columns = map(
            np.ndarray.tolist, np.broadcast_arrays(lanes, rows["logged"], rows["reward"], bars)
        )
        for n, (context, lane, logged, reward, bar) in enumerate(
            zip(contexts, *columns, strict=True)
        ):
            actions, places = self.menu(offers[n].tobytes()) if limited else (self.actions, None)
            learner, own = self.learners[lane] if witness is None else witness, dist[n]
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
                own[self._place_of(key)] += probability
        except (TypeError, ValueError):
            raise _Unfit(
                f"returned {private(answer)} for {len(actions):,} actions. Return a probability "
                "for each in their order, or a dict such as {action: 1}."
            ) from None

    def _place_of(self, key: Any) -> int:
        try:
            return int(self.place(key))
        except ValueError:
            raise _Unfit(
                f"named the action {private(key)}, and the log has "
                f"{listing(map(str, self.actions), 6)}. Spell it as the log does."
            ) from None

    def _check(self, rows: np.ndarray, dist: Floats) -> None:
        sums, least = dist.sum(1), dist.min(1)
        if (bad := ~((np.abs(sums - 1) <= TOLERANCE) & (least >= 0))).any():
            n = bad.argmax()
            raise self._fault(
                rows[n],
                f"gave probabilities that sum to {sums[n]:.6g}, the least being {least[n]:.6g}. "
                "They must be numbers of at least 0 that sum to 1.",
            )
        for n, place in np.argwhere(dist * ~rows["open"])[:1]:
            closed = f"picked {self.actions[place]!r}, which is not eligible."
            raise self._fault(rows[n], f"{closed} Keep to the actions that it is given.")

    def _fault(self, record: np.ndarray, what: str) -> DataError:
        return DataError(f"At {self.stream.log.locate(int(record['row']))}, the learner {what}")

    def _fresh(self) -> Learner:
        learner = fresh(self.source, self.actions, int(self.random.integers(2**31)))
        if any(learner is other for other in self.learners):
            raise DataError("Two runs got the same learner. Make a new one on each call.")
        return learner

    def _menu(self, offered: bytes) -> tuple[tuple[Action, ...], Ints]:
        places = np.flatnonzero(np.frombuffer(offered, bool))
        return tuple(self.actions[place] for place in places), places


class _Unfit(Exception):
    """An answer that cannot be read as probabilities."""
