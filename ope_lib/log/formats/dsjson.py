"""Parse DSJSON, the log of Azure Personalizer and of Vowpal Wabbit's decision service."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from ope_lib.log.formats.arrow import cell_text
from ope_lib.log.formats.decision_logs import (
    Action,
    Decision,
    Features,
    Ignored,
    Malformed,
    Overlooked,
    Slot,
    add_feature,
    refuse,
)
from ope_lib.log.formats.events import EventFormat
from ope_lib.log.formats.faults import Skips
from ope_lib.log.formats.json_lines import json_objects
from ope_lib.log.formats.text import TextFile
from ope_lib.redact import private

Event = dict[str, Any]


def is_dsjson(top: list[str]) -> bool:
    text = "".join(top)
    has_label = re.search(r'(?i)"(?:_label_?[a-z]+|_outcomes|_multi)"\s*:', text)
    has_context = re.search(r'"c"\s*:\s*\{', text)
    return bool(has_label and has_context) or ('"RewardValue"' in text and '"EnqueuedTime' in text)


def parse(file: TextFile, skips: Skips) -> Iterator[Decision | Ignored]:
    for line, event in json_objects(file, skips, checkpoints=True):
        if "_label_ca" in event:
            refuse("ca", f"{file.name}, line {line}")
        if "a" not in event and "_outcomes" not in event:
            dangling = "RewardValue" in event
            skips.add("rewards without a decision" if dangling else "events without actions")
        elif _is_true(event.get("_skipLearn")):
            skips.add("events marked _skipLearn")
        elif _is_true(event.get("DeferredAction")) and not _was_activated(event):
            yield Ignored("deferred events that were never activated")
        else:
            try:
                yield from _slots(line, event) if "_outcomes" in event else [_decision(line, event)]
            except Malformed as problem:
                skips.malformed(f"{file.name}, line {line}", str(problem), to_json(event).decode())
                if isinstance(problem, Overlooked):
                    yield Ignored()


DSJSON = EventFormat("DSJSON", parse, first_place=1, has_event_ids=True)


def _is_true(flag: object) -> bool:
    return flag is not None and str(flag).lower() in ("true", "1")


def _was_activated(event: Event) -> bool:
    outcomes = event.get("o")
    return isinstance(outcomes, list) and any(
        _is_true(outcome.get("ActionTaken")) or outcome.get("DeferredAction") is False
        for outcome in outcomes
        if isinstance(outcome, dict)
    )


def _decision(line: int, event: Event) -> Decision:
    label = {key.lower(): value for key, value in event.items() if key.startswith("_")}
    context = event.get("c") or {}
    if not isinstance(context, dict) or not isinstance(event["a"], list) or not event["a"]:
        raise Malformed("'c' must be an object, and 'a' a list of actions")
    ranked = [place if type(place) is int else whole(place, "a") for place in event["a"]]
    first = 0 if 0 in ranked else 1
    places = [place - first for place in ranked]
    if context.get("_multi") is None:
        actions = [Action(str(first + place), {}) for place in range(len(ranked))]
    else:
        actions = described_actions(context["_multi"])
    chosen = _chosen(label, places, first)
    if not 0 <= chosen < len(actions):
        fault = Overlooked if label.get("_labelindex") is None else Malformed
        raise fault(f"action number {chosen + 1} was chosen, but there are {len(actions)}")
    propensity = _propensity(label, _listed_probability(event, places, chosen), _kept(event))
    return replace(
        _shared(line, event, actions), chosen=chosen, propensity=propensity, **_rewards(label)
    )


def _slots(line: int, event: Event) -> list[Decision]:
    """A multi-slot (CCB) event has a cost for each slot, and a slate one cost for them all."""
    context, outcomes = event.get("c"), event["_outcomes"]
    if not (
        isinstance(context, dict) and _are_objects(outcomes) and outcomes and context.get("_multi")
    ):
        raise Malformed("an event with slots needs '_outcomes' and '_multi', as lists of objects")
    common = _shared(line, event, described_actions(offered := context["_multi"]))
    described = context["_slots"] if _are_objects(context.get("_slots")) else []
    is_slate = any("_slot_id" in action for action in offered)
    decisions: list[Decision] = []
    for at, outcome in enumerate(outcomes):
        slot = described[at] if at < len(described) else {}
        chosen = whole(_first(outcome.get("_a")), "_a")
        if is_slate:  # _a counts within the slot's own actions
            places = [i for i, action in enumerate(offered) if action.get("_slot_id") == at]
            chosen = places[chosen] if 0 <= chosen < len(places) else -1
        else:
            included = slot.get("_inc") if isinstance(slot.get("_inc"), list) else None
            taken = {decision.chosen for decision in decisions}
            free = (i for i in range(len(offered)) if i not in taken)
            places = [i for i in free if not included or i in included]
        if chosen not in places:
            raise Malformed(f"slot {at + 1} chose {outcome['_a']}, which is not open to it")
        label = outcome
        if "_label_cost" in event:  # known only once the last slot is filled
            label = event if outcome is outcomes[-1] else {"_label_cost": 0}
        decisions.append(
            replace(
                common,
                chosen=chosen,
                propensity=number(_first(outcome.get("_p")), "_p"),
                context=common.context | flatten({"slot": slot}),
                slot=Slot(at + 1, places),
                **_rewards(label),
            )
        )
    return decisions


def _shared(line: int, event: Event, actions: list[Action]) -> Decision:
    """All of a decision but its choice and its reward."""
    kept = _kept(event)
    return Decision(
        line,
        actions,
        chosen=0,
        propensity=None,
        reward=None,
        context=flatten(event.get("c") or {}),
        id=cell_text(event.get("EventId")) or None,
        time=_in_utc(cell_text(event.get("Timestamp"))),
        weight=1 / kept if kept < 1 else None,
    )


def _rewards(label: Event) -> dict[str, Any]:
    keys = {"reward": "_label_cost", "original_reward": "_original_label_cost"}
    costs = {name: number(label.get(key), key) for name, key in keys.items()}
    return {name: None if cost is None else 0.0 - cost for name, cost in costs.items()}


def _kept(event: Event) -> float:
    kept = 1 - (number(event.get("pdrop"), "pdrop") or 0)
    if not 0 < kept <= 1:
        fault = Overlooked if kept else Malformed
        raise fault(f"pdrop must lie in [0, 1), but is {private(event['pdrop'])}")
    return kept


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _first(value: Any) -> Any:
    return next(iter(value), None) if isinstance(value, list) else value


def described_actions(described: Any) -> list[Action]:
    if not _are_objects(described):
        raise Malformed("'_multi' must be a list of objects")
    return [_action(to_json(one)) for one in described]


@lru_cache(maxsize=4096)  # most events offer the same actions again
def _action(text: bytes) -> Action:
    described = from_json(text)
    inner = described.get("i")
    ids = (described.get("_tag"), inner.get("id") if isinstance(inner, dict) else None)
    return Action(next(filter(None, map(cell_text, ids)), None), flatten(described))


def _chosen(label: Event, places: list[int], first: int) -> int:
    if label.get("_labelindex") is not None:
        return whole(label["_labelindex"], "_labelIndex")
    if label.get("_label_action") is not None:
        return whole(label["_label_action"], "_label_Action") - first
    return places[0]


def _listed_probability(event: Event, places: list[int], chosen: int) -> float | None:
    listed = event.get("p", event.get("_p"))  # in the order of "a", not of "_multi"
    if isinstance(listed, list) and chosen in places[: len(listed)]:
        return number(listed[places.index(chosen)], "p")
    return None


def _propensity(label: Event, listed: float | None, kept: float) -> float | None:
    stated = number(label.get("_label_probability"), "_label_probability")
    if stated is None or listed is None:
        return listed if stated is None else stated
    # One converter folds 1 - pdrop into the probability, and the row's weight has it already.
    return listed if kept < 1 and math.isclose(stated, listed * kept, rel_tol=1e-5) else stated


def _in_utc(time: str | None) -> str | None:
    return f"{time}Z" if time and re.search(r"T[\d:.]+$", time) else time or None


def number(value: Any, key: str) -> float | None:
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        raise Malformed(f"{key} must be a number, but is {private(value, 40)}") from None


def whole(value: Any, key: str) -> int:
    read = number(value, key)
    if read is None or not read.is_integer():
        raise Malformed(f"{key} must be a whole number, but is {private(value, 40)}")
    return int(read)


def flatten(node: Event) -> Features:
    features: Features = {}
    _collect(node, "", features)
    return features


def _collect(node: Event, prefix: str, features: Features) -> None:
    """A feature is named as in VW: `namespace^key`."""
    for key, value in node.items():
        if key == "_text" and isinstance(value, str):
            for word in value.split():
                add_feature(features, prefix + word, 1.0)
        elif not key.startswith("_"):
            _collect_value(value, prefix + key, features)


def _collect_value(value: Any, name: str, features: Features) -> None:
    if isinstance(value, str):
        add_feature(features, name, value)
    elif isinstance(value, dict):
        _collect(value, f"{name}^", features)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            _collect_value(
                item, f"{name}^{place}" if isinstance(item, int | float) else name, features
            )
    elif value is not None and abs(value) < 1e300:
        add_feature(features, name, float(value))
