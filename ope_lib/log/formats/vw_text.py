"""Parse Vowpal Wabbit's text formats for `--cb` and `--cb_adf`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from ope_lib.errors import DataError
from ope_lib.limits import MAX_ACTIONS
from ope_lib.log.formats.decision_logs import (
    Action,
    Decision,
    Features,
    Ignored,
    Malformed,
    add_feature,
    refuse,
)
from ope_lib.log.formats.events import EventFormat
from ope_lib.log.formats.faults import Skips
from ope_lib.log.formats.text import TextFile
from ope_lib.redact import private

Block = list[tuple[int, str]]

# No probability is spelled like the seconds in 10:30:00, which may start a line of CSV.
_LABELLED = re.compile(
    r"\s*(?:\d+(?::[^\s|:,;]+)?\s+)*[^\s|:,;]+:[^\s|:]+:(?!\d\d)[\d.][\d.e+-]*(?:\s[^|]*)?\|"
)
_CERTAIN = re.compile(r"^\s*[^\s|:]+:[^\s|:]+:1(?:\.0*)?\s")
_SHARED = re.compile(r"\s*shared(?:\s[^|]*)?(?:\||$)")
_OTHER_KIND = re.compile(r"\s*(ccb|slates)\s+(?:shared|action|slot)\b|\s*(ca)\s+[^\s|]+:")


@dataclass(frozen=True)
class Line:
    labels: list[list[str]]  # each as its action, cost and probability, as far as given
    tag: str | None
    features: Features


def vw_format(top: list[str]) -> EventFormat | None:
    lines = [line for line in top if line[:1] != "#"]
    first = next((line for line in lines if line.strip()), "")
    labelled = (_LABELLED.match(line) for line in lines if "|" in line)
    if not (_SHARED.match(first) or _OTHER_KIND.match(first) or any(labelled)):
        return None
    return CB_ADF if any(map(_SHARED.match, lines)) or _in_blocks(lines) else CB


def _in_blocks(lines: list[str]) -> bool:
    """Under --cb_adf, a run of lines has several actions and one label."""
    votes = 0
    for _, run in groupby(lines, str.isspace):
        block = list(run)
        if len(block) == 1 and _CERTAIN.search(block[0]):  # may be a block of one action
            continue
        if labelled := list(filter(_LABELLED.match, block)):
            votes += 1 if len(labelled) == 1 < len(block) else -1
    return votes > 0


def parse_cb(file: TextFile, skips: Skips) -> Iterator[Decision | Ignored]:
    for number, text in _examples(file):
        if not text:
            continue
        if text.isspace() or _is_comment(text):
            yield Ignored(None if text.isspace() else "comment lines")
            continue
        try:
            yield _cb_decision(number, _parse_line(text), file.name)
        except Malformed as problem:
            skips.malformed(f"{file.name}, line {number}", str(problem), text)
            yield Ignored()


def parse_cb_adf(file: TextFile, skips: Skips) -> Iterator[Decision | Ignored]:
    for lines in _blocks(file):
        comments = [number for number, text in lines if _is_comment(text)]
        block = [line for line in lines if not _is_comment(line[1])] if comments else lines
        skips.add("comment lines", len(comments))
        if not block:
            yield Ignored()
        elif len(block) == 1 and _SHARED.match(block[0][1]):
            skips.add("shared lines without actions")
        else:
            event = _adf_decision(block, file.name, skips)
            if comments and isinstance(event, Decision):
                event.comment = comments[0]
            yield event


# A prediction names a place in "eligible". Under --cb it names an action, so that list is not one.
CB = EventFormat("Vowpal Wabbit --cb text", parse_cb, first_place=1, listing="available")
CB_ADF = EventFormat("Vowpal Wabbit --cb_adf text", parse_cb_adf, first_place=0)


def _examples(file: TextFile) -> Iterator[tuple[int, str]]:
    for number, text in file.lines():
        if other := _OTHER_KIND.match(text):
            refuse(other[1] or other[2], f"{file.name}, line {number}")
        yield number, text.removesuffix("\n")


def _is_comment(text: str) -> bool:
    """VW has no comments, and takes such a line for an example or for an action."""
    return text.startswith("#") and "|" not in text


def _blocks(file: TextFile) -> Iterator[Block]:
    """Only an empty line ends a block. Spaces are harmless where one ends or starts anyway."""
    block: Block = []
    spaces: Block = []
    for number, text in _examples(file):
        if text.isspace():
            spaces = [(number, text)] if block else []
            continue
        if block and (not text or (spaces and _SHARED.match(text))):
            yield block
            block, spaces = [], []
        if text:
            block += [*spaces, (number, text)]
            spaces = []
        if len(block) > MAX_ACTIONS + 1:
            raise DataError(
                f"{file.name}, line {block[0][0]} starts a block of more than {MAX_ACTIONS:,} "
                "actions. Put an empty line after each decision."
            )
    if block:
        yield block


def _cb_decision(number: int, line: Line, file: str) -> Decision | Ignored:
    if (logged := _logged(line)) is None:
        return _unlabelled([line], "lines")
    listed = [label[0].lstrip("0") for label in line.labels]
    if not all(action.isascii() and action.isdigit() for action in listed):
        raise Malformed("--cb numbers its actions from 1, and VW leaves out any other")
    if [len(label) for label in line.labels] == [1, 3] and listed[0] == listed[1]:
        raise DataError(
            f"{file}, line {number} is in the format of --eval, which puts a candidate's action "
            "before the label. Take that action out, and give it as a candidate file."
        )
    action, reward, propensity = logged
    names = list(dict.fromkeys(listed))
    actions = [_numbered_action(name) for name in names]
    chosen = names.index(action.lstrip("0"))
    return Decision(
        number, actions, chosen, propensity, reward, line.features, len(listed) > 1, line.tag
    )


def _adf_decision(block: Block, file: str, skips: Skips) -> Decision | Ignored:
    shared, found = Line([], None, {}), None
    lines: list[Line] = []
    actions: list[Action] = []
    for at, (number, text) in enumerate(block):
        try:
            if not _SHARED.match(text):
                line, action = _parse_action(text)
                if logged := _logged(line):
                    if found:
                        raise Malformed(f"this block has a label already, on line {found[0]}")
                    found = number, len(actions), logged  # the place counts, not the label's id
                lines.append(line)
                actions.append(action)
            elif at == 0:
                shared = _parse_line(text if "|" in text else "|")
            else:
                raise Malformed("a shared line must follow an empty line")
        except Malformed as problem:
            skips.malformed(f"{file}, line {number}", str(problem), text, "malformed blocks")
            return Ignored()
    if found is None:
        return _unlabelled(lines, "blocks")
    number, chosen, (_, reward, propensity) = found
    tag = None if shared.tag == "shared" else shared.tag
    return Decision(number, actions, chosen, propensity, reward, shared.features, id=tag)


def _logged(line: Line) -> tuple[str, float, float] | None:
    """The action, reward and propensity of the one label that has a cost and a probability."""
    logged = None
    for action, *numbers in line.labels:
        values = [_number(text, "a cost or probability") for text in numbers]
        if len(values) > 2:
            raise Malformed("a label must be action:cost:probability")
        if len(values) == 2 and values[1] != 0:
            if logged:
                raise Malformed("more than one label has a cost and a probability")
            logged = action, 0.0 - values[0], values[1]
    return logged


def _unlabelled(lines: list[Line], what: str) -> Ignored:
    if any(len(label) > 1 for line in lines for label in line.labels):
        return Ignored(f"{what} with a cost but no positive probability")
    if any(_LABELLED.match(f"{line.tag}|") for line in lines):
        return Ignored(f"{what} whose label touches the bar, which makes it a tag")
    return Ignored(f"unlabelled {what}")


@lru_cache(maxsize=4096)
def _numbered_action(name: str) -> Action:
    return Action(name, {})


@lru_cache(maxsize=4096)  # most blocks offer the same actions again
def _parse_action(text: str) -> tuple[Line, Action]:
    if text.isspace():
        raise Malformed("this line holds only spaces, so VW takes it for an action, not for an end")
    line = _parse_line(text)
    return line, Action(line.tag, line.features)


def _parse_line(text: str) -> Line:
    head, bar, namespaces = text.partition("|")
    if not bar:
        raise Malformed("there is no bar (|) before the features")
    tokens = head.split()
    has_tag = tokens and (not head[-1].isspace() or tokens[-1].startswith("'"))
    tag = tokens.pop().removeprefix("'") if has_tag else None
    return Line([token.split(":") for token in tokens], tag, _parse_features(namespaces))


def _parse_features(text: str) -> Features:
    """A feature is named as in VW, `namespace^name`; `key=word` becomes a category."""
    features: Features = {}
    for namespace in text.split("|"):
        tokens = namespace.split()
        prefix, scale = "", 1.0
        if tokens and not namespace[0].isspace():
            name, _, factor = tokens.pop(0).partition(":")
            prefix, scale = f"{name}^", _number(factor or "1", "a namespace's weight")
        for place, token in enumerate(tokens):
            name, colon, value = token.partition(":")
            if colon:
                try:
                    number = float(value) * scale
                except ValueError:  # VW reads name:word as a category too
                    add_feature(features, prefix + name, value)
                else:
                    add_feature(features, prefix + (name or str(place)), _finite(number))
            elif scale == 1 and "=" in name:
                key, _, word = name.partition("=")
                add_feature(features, prefix + key, word)
            else:
                add_feature(features, prefix + name, scale)
    return features


def _finite(number: float) -> float:
    return number if math.isfinite(number) else 0.0


def _number(text: str, what: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise Malformed(f"{what} must be a number, but is {private(text, 40)}")
    return number
