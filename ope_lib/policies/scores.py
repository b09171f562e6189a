"""Turn scores into probabilities, over the actions that are open to each row."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ope_lib.arrays import Bools, Floats
from ope_lib.errors import DataError
from ope_lib.log.decisions import Decisions
from ope_lib.log.labels import Labels, in_order
from ope_lib.policies.simple import Uniform
from ope_lib.policies.source import ActionValues, Source

# Takes each score's distance below its row's best (-inf where closed), and which are open.
Rule = Callable[[Floats, Bools], Floats]


def epsilon_greedy(epsilon: float) -> Rule:
    def rule(gap: Floats, is_open: Bools) -> Floats:
        return (1 - epsilon) * _shares(gap == 0) + epsilon * _shares(is_open)  # ties split evenly

    return rule


def softmax(temperature: float) -> Rule:
    return lambda gap, is_open: _shares(np.exp(gap / temperature))


class FromScores(Source):
    def __init__(self, scores: Source, rule: Rule, explores: bool) -> None:
        if scores.logged_only or scores.always_valid:
            raise DataError("Scores must tell the actions apart. Give a prefix, or file:PATH.")
        self.scores, self.rule = scores, rule
        self.columns, self.width, self.keys = scores.columns, scores.width, scores.keys
        self.lists_every_action, self.table = scores.lists_every_action, scores.table
        self.learned_from, self.trained_until = scores.learned_from, scores.trained_until
        self.explores = explores and not scores.lists_every_action

    def strays(self, foreign: list[str], known: set[str]) -> list[str]:
        """A version or a time among the scores could win, and no sum shows that it is no action."""
        series = set(map(_series, known))
        return [name for name in foreign if self.lists_every_action and _series(name) not in series]

    def choose(self, decisions: Decisions) -> ActionValues:
        scored = self.scores.choose(decisions)
        if self.explores and len(decisions.schema.open_actions):
            scored = _with_unscored(scored, Uniform().choose(decisions).actions)
        is_open = np.broadcast_to(scored.actions.codes >= 0, scored.values.shape)
        if decisions.eligible is not None:
            is_open = is_open & decisions.allows(scored.actions)
        scores = np.where(is_open, scored.values, -np.inf)
        # A row with a missing score comes out as NaN, which the gate names.
        with np.errstate(invalid="ignore"):
            gap = scores - scores.max(1, keepdims=True)
            return replace(scored, values=self.rule(gap, is_open))


def _series(label: str) -> str:
    """The same for item_17 and item_18, for A and B, and for two long codes."""
    label = re.sub(r"\b(?=[A-Z-]*\d)[\dA-Z-]{8,}\b|\b(?=[a-f-]*\d)[\da-f-]{8,}\b", "0", label)
    return re.sub(r"\d+", "0", re.sub(r"(?<![^\W_])[^\W\d_](?![^\W_])", "a", label))


def _with_unscored(scored: ActionValues, offered: Labels) -> ActionValues:
    """Add the open actions that a row has no score for, below all that it has."""
    names = in_order({*scored.actions.names, *offered.names})
    row = np.arange(len(scored.values))[:, None] * (len(names) + 1)
    own, more = (row + labels.codes_in(names) for labels in (scored.actions, offered))
    codes = np.hstack([own - row, np.where(np.isin(more, own), -1, more - row)])
    values = np.hstack([scored.values, np.full(more.shape, -np.inf)])
    return ActionValues(Labels(codes, names), values, shared=False, matches=scored.matches)


def _shares(odds: Floats | Bools) -> Floats:
    shares: Floats = odds / odds.sum(1, keepdims=True)
    return shares
