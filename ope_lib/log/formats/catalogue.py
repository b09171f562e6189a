"""Give a label to each action of DSJSON and Vowpal Wabbit logs, which may only describe them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

import pandas as pd

from ope_lib.limits import MAX_ACTIONS
from ope_lib.log.formats.decision_logs import Action, FeatureColumns, Features
from ope_lib.log.labels import label_names

# The best first. "words" are the features less their numbers, which often change with the context.
NAMINGS: tuple[str, ...] = ("id", "features", "words")
_MOST_LABELS = {"id": MAX_ACTIONS // 2, "features": 10_000, "words": 10_000}
_LABEL_LENGTH = 60


@dataclass
class TooManyActions(Exception):
    """Under this naming few actions are seen twice, so the labelling must start again."""

    naming: str


@dataclass
class Catalogue:
    """Labels an event's actions by the first of `namings` that can, or else by their places."""

    first_place: int
    namings: tuple[str, ...]
    features: dict[str, Features] = field(default_factory=dict)  # those that never change
    offers: Counter[str] = field(default_factory=Counter)  # actions labelled, by naming
    changing: bool = False
    tagged: int = 0  # events in which every action has an id
    clashing: int = 0  # those in which unlike actions share one

    def labels(self, actions: Sequence[Action]) -> list[str]:
        for naming in self.namings:
            labels = [action.labels.get(naming) or _label(action, naming) for action in actions]
            distinct = all(labels) and len(set(labels)) == len(labels)
            # An id on only some actions, such as a tag on the chosen one, would give it away.
            if all(labels) or (naming != "id" and any(labels)):
                if naming == "id":
                    self.tagged += 1
                    self.clashing += not distinct and _clash(labels, actions)
                labels = labels if distinct else _numbered(labels)
                self._enter(labels, actions, naming)
                return labels
        self.offers["place"] += len(actions)
        return [str(self.first_place + place) for place in range(len(actions))]

    def check_reuse(self) -> None:
        if 2 * self.clashing > self.tagged:  # these ids name an event or a kind, not an item
            raise TooManyActions("id")
        for naming in NAMINGS[1:]:
            if not self.offers["id"] and 200 < self.offers[naming] < 2 * len(self.features):
                raise TooManyActions(naming)

    def frame(self) -> pd.DataFrame | None:
        columns = FeatureColumns(["action"])
        for row, features in enumerate(self.features.values()):
            columns.add(row, dict(sorted(features.items())))
        arrays = columns.take(len(self.features))
        if not arrays or self.offers["place"]:
            return None
        by_name = {name: array.to_pandas() for name, array in arrays.items()}
        return pd.DataFrame({"action": list(self.features), **by_name})

    def notes(self) -> Iterator[str]:
        if self.offers["place"]:
            yield (
                "Actions without a lasting id or features are labelled by their place in each "
                f"event, from {self.first_place}. A place may stand for another action in each."
            )
        if self.changing:
            yield "The reward model leaves out action features that change between events."

    def _enter(self, labels: list[str], actions: Sequence[Action], naming: str) -> None:
        self.offers[naming] += len(labels)
        for label, action in zip(labels, actions, strict=True):
            known = self.features.setdefault(label, action.features)
            if known is not action.features and known != action.features:
                self.features[label] = dict(known.items() & action.features.items())
                self.changing = True
        if len(self.features) > _MOST_LABELS[naming]:
            raise TooManyActions(naming)


def _label(action: Action, naming: str) -> str:
    if naming == "id":
        text = action.id or ""
    else:
        features = sorted(action.features.items())
        if naming == "words":
            features = [pair for pair in features if isinstance(pair[1], str) or pair[1] == 1]
        text = _describe(features)
    # Spell it as it will be matched, so that two labels of one event cannot merge later.
    may_change = re.search(r"(?i)^\s*(?:-?\d+[.,]0+|true|false)\s*$", text)
    action.labels[naming] = label_names([text])[0] if may_change else text.strip()
    return action.labels[naming]


def _describe(features: list[tuple[str, float | str]]) -> str:
    """Such as `article=sports`. A namespace that all the features share is left out."""
    spaces = {name.rpartition("^")[0] for name, _ in features}
    shared = f"{spaces.pop()}^" if len(spaces) == 1 else ""
    text = " ".join(_word(name.removeprefix(shared), value) for name, value in features)
    if len(text) <= _LABEL_LENGTH:
        return text
    digest = blake2b(text.encode(), digest_size=6).hexdigest()
    return f"{text[: _LABEL_LENGTH - len(digest) - 1]}~{digest}"


def _word(name: str, value: float | str) -> str:
    if isinstance(value, str):
        return f"{name}={value}"
    return name if value == 1 else f"{name}:{repr(value).removesuffix('.0')}"


def _clash(labels: list[str], actions: Sequence[Action]) -> bool:
    last = dict(zip(labels, actions, strict=True))
    pairs = zip(labels, actions, strict=True)
    return any(last[label].features != action.features for label, action in pairs)


def _numbered(labels: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for label in labels:
        unique = base = label or "(no features)"
        while unique in taken:
            copies[base] += 1
            unique = f"{base} #{copies[base] + 1}"
        taken[unique] = None
    return list(taken)
