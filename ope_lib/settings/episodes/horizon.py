"""Weights multiply along an episode, so the effective sample shrinks with each step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit.diagnostic import Diagnostic, could_mislead, found, passed, widen_overlap
from ope_lib.audit.sample_size import FEWEST_EFFECTIVE_ROWS
from ope_lib.result_fields import Check, Interval, StepOverlap
from ope_lib.scoring.batch import Scores
from ope_lib.scoring.statistics import effective
from ope_lib.scoring.totals import Case
from ope_lib.settings.episodes.batch import EpisodeBatch
from ope_lib.settings.episodes.trajectories import Weights
from ope_lib.words.text import counted

NAME = "horizon"
NOTICED, MOST_BEYOND = 0.05, 0.25  # shares of the reward, past the horizon
NEXT_TO_NONE = 5  # effective episodes, with which only the model speaks
MODEL_ERROR = 0.5  # the share of the reward by which it may then be off
SHOWN = 100


@dataclass(frozen=True)
class Horizon(Diagnostic):
    per = "policy and metric"
    weights: Weights = field(compare=False)  # already of the whole log
    size: Floats = field(compare=False)  # Σ |r| at each step

    @classmethod
    def of(cls, scores: Scores) -> Self:
        steps = cast(EpisodeBatch, scores.batch).by_step
        return cls(steps.weights[scores.policy], steps.rewards[scores.policy, scores.metric].size)

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        ess, horizon = self._ess, self._steps_with(FEWEST_EFFECTIVE_ROWS)
        worth = f"the {self.weights.rows[0]:,.0f} episodes are worth"
        if horizon == len(ess):
            yield passed(
                NAME, f"At every step, {worth} at least {ess.min():,.0f} for this candidate."
            )
            return
        if not horizon:
            message = f"The log is worth {counted(int(ess[0]), 'episode')} for this candidate"
            message += f", and a verdict needs {FEWEST_EFFECTIVE_ROWS}."
            yield found(NAME, True, message, widen_overlap(case))
            return
        stakes = self._stakes(horizon, case.study.discount)
        whole, blind = stakes.sum() or 1, stakes[self._steps_with(NEXT_TO_NONE) :].sum()
        beyond = stakes[horizon:].sum() / whole
        fails = beyond > MOST_BEYOND
        fails |= blind > NOTICED * whole and could_mislead(MODEL_ERROR * blind, lift)
        message = (
            f"The log can judge {horizon:,} of its {counted(len(ess), 'step')}: at step "
            f"{horizon + 1:,}, {worth} {np.floor(ess[horizon]):.0f} for this candidate, and a "
            f"step needs {FEWEST_EFFECTIVE_ROWS}. About {beyond:.0%} of {case.metric!r} comes from "
            "there on."
        )
        remedy = (
            "Log more episodes, have the logger follow the candidate more often, or keep only each "
            f"episode's first {counted(horizon, 'step')}."
        )
        matters = fails or beyond > NOTICED
        yield found(NAME, fails, message, remedy) if matters else passed(NAME, message)

    def figures(self, case: Case) -> dict[str, Any]:
        sums, ess = self.weights, self._ess
        discount = case.study.discount ** np.arange(len(ess), dtype=float)
        overall = effective(discount @ sums.total, discount @ sums.squares) / (discount @ sums.rows)
        steps = [
            StepOverlap(step=t + 1, episodes=sums.rows[t], ess=ess[t], mean_weight=sums.mean[t])
            for t in np.unique(np.linspace(0, len(ess) - 1, SHOWN).round().astype(int))
        ]
        horizon = self._steps_with(FEWEST_EFFECTIVE_ROWS)
        return {"ess": overall * sums.rows[0], "steps": steps, "horizon": horizon}

    @property
    def _ess(self) -> Floats:
        return effective(self.weights.total, self.weights.squares)

    def _steps_with(self, least: float) -> int:
        return int(np.append(self._ess.round(6) < least, True).argmax())

    def _stakes(self, horizon: int, discount: float) -> Floats:
        """What each step adds to the size of an episode's reward under the candidate. Past the
        horizon, its episodes are taken to last at least as long as production's."""
        sums = self.weights
        running = sums.arriving * np.append(1, sums.normaliser[:-1]) / sums.rows[0]
        usual = running[horizon] * sums.rows[horizon:] / sums.rows[horizon]
        running[horizon:] = np.maximum(running[horizon:], usual)
        return np.asarray(running * self.size / sums.rows * discount ** np.arange(len(running)))
