"""Turn scores into probabilities, over the actions that are open to each row."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from ope_lib.arrays import Bools, Floats
from ope_lib.errors import DataError
from ope_lib.log.decisions import Decisions
from ope_lib.policies.simple import Uniform
from ope_lib.policies.source import ActionValues, Source


class FromScores(Source):
    """A softmax, which with no temperature is greedy. `epsilon` is spread over the open actions."""

    def __init__(self, scores: Source, temperature: float = 0, epsilon: float = 0) -> None:
        if scores.logged_only or scores.always_valid:
            raise DataError("Scores must tell the actions apart. Give a prefix, or file:PATH.")
        self.scores, self.temperature, self.epsilon = scores, temperature, epsilon
        self.columns, self.width, self.keys = scores.columns, scores.width, scores.keys
        self.lists_every_action, self.table = scores.lists_every_action, scores.table
        self.learned_from, self.trained_until = scores.learned_from, scores.trained_until
        self.explores = scores.explores or (epsilon > 0 and not scores.lists_every_action)

    def strays(self, foreign: list[str], known: set[str]) -> list[str]:
        """A version or a time among the scores could win, and no sum shows that it is no action."""
        series = set(map(_series, known))
        return [name for name in foreign if self.lists_every_action and _series(name) not in series]

    def choose(self, decisions: Decisions) -> ActionValues:
        scored = self.scores.choose(decisions)
        rows, actions = scored.rows, scored.actions
        is_open = np.broadcast_to(actions.codes >= 0, scored.values.shape)
        if decisions.eligible is not None:
            is_open = is_open & decisions.allows(actions)
        offered = np.zeros(len(decisions))  # open actions that need no score: `uniform` has them
        scores, beyond = np.where(is_open, scored.values, -np.inf), is_open
        if self.explores and len(known := decisions.schema.open_actions):
            lists = decisions.eligible
            offered += lists.sizes if lists else len(known)
            beyond = is_open & (actions.codes_in(known) < 0)
        # A row with a missing score comes out as NaN, which the gate names.
        with np.errstate(invalid="ignore", divide="ignore"):
            odds, least = self._odds(scored, scores, is_open ^ beyond)
            share = (1 - self.epsilon) / (scored.total(odds) + offered * least)
            each = self.epsilon / (offered + scored.total(beyond))
            values = odds * share[rows] + beyond * each[rows]
            spread = offered * (each + np.where(least, least * share, 0))
        chosen = replace(scored, values=values, even=None)
        if not (spread > 0).any():
            return chosen
        parts = (chosen, np.ones(len(decisions))), (Uniform().choose(decisions), spread)
        return replace(ActionValues.summed(parts), matches=scored.matches)

    def _odds(
        self, scored: ActionValues, scores: Floats, offered: Bools
    ) -> tuple[Floats | Bools, Floats | Bools | float]:
        """Those of the listed actions, and those that each offered action has besides."""

        def of(gap: Floats) -> Floats | Bools:
            return np.exp(gap / self.temperature) if self.temperature else gap == 0  # ties split

        rows, even = scored.rows, scored.even
        if even is None:
            return of(scores - scored.largest(scores)[rows]), 0.0
        # The scores are another rule's, whose even share every offered action has.
        scores = scores + offered * even[rows]
        best = np.maximum(scored.largest(scores), even)
        least = of(even - best).astype(float)
        return of(scores - best[rows]) - offered * least[rows], least


def _series(label: str) -> str:
    """The same for item_17 and item_18, for A and B, and for two long codes."""
    label = re.sub(r"\b(?=[A-Z-]*\d)[\dA-Z-]{8,}\b|\b(?=[a-f-]*\d)[\da-f-]{8,}\b", "0", label)
    return re.sub(r"\d+", "0", re.sub(r"(?<![^\W_])[^\W\d_](?![^\W_])", "a", label))
