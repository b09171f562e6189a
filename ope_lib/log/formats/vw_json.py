"""Parse Vowpal Wabbit's `--json`, in which an example is the context of a DSJSON event."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from pydantic_core import to_json

from ope_lib.log.formats import dsjson
from ope_lib.log.formats.decision_logs import Action, Decision, Ignored, Malformed, refuse
from ope_lib.log.formats.dsjson import Event
from ope_lib.log.formats.events import EventFormat
from ope_lib.log.formats.faults import Skips
from ope_lib.log.formats.json_lines import json_objects
from ope_lib.log.formats.text import TextFile
from ope_lib.study import Study

_FIELDS = ("action", "cost", "probability")
_LABEL = re.compile(r'(?i)"_label_cost"\s*:|"_label"\s*:\s*(?:"\d+:[^":]+:|\{[^}]*"cost")')


def json_format(top: list[str], study: Study) -> EventFormat | None:
    """None for a plain table, which it also is to a study that names the label's fields."""
    text = "".join(top)
    if dsjson.is_dsjson(top) and re.search(r'"(?:a|_outcomes)"\s*:\s*\[|"RewardValue"', text):
        return dsjson.DSJSON
    if study.action != "action" or f'"{study.propensity}"' in text:
        return None
    if re.search(r'"_multi"\s*:\s*\[', text):
        return ADF
    return CB if _LABEL.search(text) else None


def _parse(file: TextFile, skips: Skips, with_actions: bool) -> Iterator[Decision | Ignored]:
    for line, example in json_objects(file, skips):
        where = f"{file.name}, line {line}"
        if "_slots" in example or "_label_ca" in example:
            refuse("ccb" if "_slots" in example else "ca", where)
        try:
            yield _decision(line, example, with_actions)
        except Malformed as problem:
            skips.malformed(where, str(problem), to_json(example).decode())
            yield Ignored()


ADF = EventFormat("Vowpal Wabbit --json", partial(_parse, with_actions=True), first_place=0)
CB = EventFormat(
    "Vowpal Wabbit --cb --json", partial(_parse, with_actions=False), 1, listing="available"
)


def _decision(line: int, example: Event, with_actions: bool) -> Decision | Ignored:
    if ("_multi" in example) != with_actions:
        raise Malformed("either every example must list its actions in '_multi', or none")
    labels = [(example.get("_labelIndex"), _label(example))]
    if with_actions:
        actions = dsjson.described_actions(example["_multi"])
        labels += enumerate(map(_label, example["_multi"]))
    labels = [(place, label) for place, label in labels if label]
    if not labels:
        return Ignored("unlabelled examples")
    if len(labels) > 1:
        raise Malformed("more than one label has a cost")
    ((place, label),) = labels
    if with_actions:
        chosen = dsjson.whole(place, "_labelIndex")
        if not 0 <= chosen < len(actions):
            raise Malformed(f"_labelIndex is {chosen}, but there are {len(actions)} actions")
    elif (number := dsjson.whole(label.get("action"), "the label's action")) > 0:
        chosen, actions = 0, [Action(str(number), {})]
    else:
        raise Malformed("--cb numbers its actions from 1, and VW leaves out any other")
    cost, propensity = (dsjson.number(label.get(key), f"the {key}") for key in _FIELDS[1:])
    reward = None if cost is None else 0.0 - cost
    tag = str(example["_tag"]) if "_tag" in example else None
    context = dsjson.flatten(example)
    return Decision(line, actions, chosen, propensity, reward, context, with_actions, tag)


def _label(node: Event) -> Event:
    """From `_label`, as text or as an object, or from keys such as `_label_Cost`."""
    given = node.get("_label")
    if isinstance(given, str):
        given = dict(zip(_FIELDS, given.split(":", 2), strict=False))
    elif not isinstance(given, dict):
        given = {key[7:]: value for key, value in node.items() if key.startswith("_label_")}
    label = {key.lower(): value for key, value in given.items()}
    return label if "cost" in label else {}
