"""Episodes that the log holds only in part, and those that were dropped for a bad row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.audit.diagnostic import Diagnostic, could_mislead, found, passed
from ope_lib.audit.lost_rows import LostRows
from ope_lib.log.table import Job
from ope_lib.result_fields import Check, Interval
from ope_lib.scoring.batch import ScoredBatch, Scorer, Scores
from ope_lib.scoring.totals import Case
from ope_lib.settings.episodes.batch import EpisodeBatch
from ope_lib.settings.episodes.single_steps import stepwise

NOTICED, MOST_MISSING = 0.02, 0.1  # shares of an episode's steps
BINS, BINS_PER_DOUBLING = 800, 16  # of a duration in milliseconds
LEAST_SEEN = 0.2  # of the episodes, so that one that is far longer than the rest says little


@dataclass(frozen=True)
class CutOff(Diagnostic):
    """A step that comes some time into its episode can be seen only in episodes that began that
    long before the log's end. So it stands for the same step in the others, as in inverse
    probability of censoring weights (Robins and Rotnitzky, 1992)."""

    per = "policy and metric"
    episodes: Floats  # by the time from their start to the log's end
    steps: Floats  # with their discount, by the time since their episode's start
    lift: Floats  # what they add to it, likewise

    @classmethod
    def of(cls, scores: Scores) -> Self | None:
        batch = cast(EpisodeBatch, scores.batch)
        if not batch.study.time:
            return None

        def by(duration: str, values: Floats) -> Floats:
            bins = BINS_PER_DOUBLING * np.log2(
                1 + 1000 * batch.decisions.group[duration].to_numpy()
            )
            return np.bincount(np.minimum(bins.astype(int), BINS - 1), values, BINS).astype(float)

        weights = batch.by_step.weights[scores.policy]
        rewards = batch.by_step.rewards[scores.policy, scores.metric].weighted * weights.normaliser
        gain = (rewards / weights.rows)[batch.step] - scores.rows.reward
        discount = batch.discount
        return cls(by("remaining", batch.opens), by("age", discount), by("age", discount * gain))

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        seen, name = self.episodes[::-1].cumsum()[::-1] / self.episodes.sum(), "episodes finished"
        unseen = 1 / np.maximum(seen, LEAST_SEEN) - 1
        share = self.steps @ unseen / (self.steps @ (1 + unseen))
        if share <= NOTICED:
            yield passed(name, "Nearly all episodes began early enough to finish within the log.")
            return
        bias = self.lift @ unseen / self.episodes.sum()
        yield found(
            name,
            share > MOST_MISSING or could_mislead(abs(bias), lift),
            f"Some episodes seem to have been running when the log ended. About {share:.0%} of "
            f"the steps are missing, which could move the lift in {case.metric!r} by {bias:+.2g}.",
            "Set --end, or a served study's delay, so that only episodes that had time to finish "
            "are taken. If all did finish, give --step and no --time.",
        )


@dataclass(frozen=True)
class LostSteps(LostRows):
    """On the bad rows' own weights. Even if they fall at random, long episodes have more."""

    @classmethod
    def of_log(cls, scorer: Scorer, log: Job) -> Self | None:
        return super().of_log(replace(scorer, score=ScoredBatch), log)

    def checks(self, case: Case, lift: Interval) -> Iterator[Check]:
        yield from super().checks(stepwise(case), lift)
        log = case.scorer.checked.profile
        shorter = 1 - log.used / log.groups / (log.seen / (log.groups + log.spoiled))
        if shorter > NOTICED:
            yield found(
                "long episodes kept",
                shorter > MOST_MISSING or could_mislead(2 * shorter * abs(lift.point or 0), lift),
                f"The dropped episodes are the longer ones: those left have {shorter:.0%} fewer "
                "steps than the whole log's, and so understate what comes late.",
                "Mend the bad rows. If an empty reward means none, pass --missing-reward 0.",
            )
