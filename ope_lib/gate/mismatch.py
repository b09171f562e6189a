"""A log and a candidate that spell their actions differently are named, never guessed at."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ope_lib.errors import listing, nearest
from ope_lib.gate.profile import LogProfile
from ope_lib.log.labels import in_order, label_names
from ope_lib.policies.source import Source
from ope_lib.result_fields import Check
from ope_lib.study import Study

_NO_ACTIONS = {"index", "level_0", "total", "sum", "row", "id"}  # columns that exports add


def action_checks(
    study: Study, policies: dict[str, Source], profile: LogProfile, listed: set[str]
) -> Iterator[Check]:
    for name, named in profile.named.items():
        yield _check_actions(name, named, listed, policies[name])
    yield from _check_spellings(listed, study.action)
    if study.propensity_of and not (
        len(profile.logged) <= 2 and {*label_names([study.propensity_of])} <= listed
    ):
        yield Check(
            name="two actions",
            status="fail",
            message=f"--propensity-of needs {study.propensity_of!r} and one other action, and "
            f"the log has {listing(in_order(profile.logged), 5)}.",
            remedy="Name one of two actions, or log the probability of the action taken.",
            column=study.action,
        )
    if study.actions and (extra := profile.logged - set(label_names(study.actions))):
        yield Check(
            name="actions declared",
            status="fail",
            message=f"The log has {listing(in_order(extra), 5)}, which the study's actions lack.",
            remedy="List every action, spelled as in the log.",
            column=study.action,
        )


def _check_actions(name: str, named: set[str], known: set[str], source: Source) -> Check:
    """An action that is simply new passes: the audit weighs how much traffic it would get."""
    complete = source.lists_every_action
    title = f"candidate {name!r} names the log's actions"
    foreign, lacking = in_order(named - known).tolist(), in_order(known - named).tolist()
    if not foreign:
        return Check(name=title, status="pass", message=f"The actions of {name!r} fit the log's.")
    remedy = _remedy(foreign, lacking, named, known, complete) if lacking else None
    remedy = remedy or _sure_slip(foreign, known, complete, source.strays(foreign, known))
    found = f"Candidate {name!r} has {listing(foreign, 5)}, which the log lacks"
    if remedy is None:
        return Check(name=title, status="warn", message=f"{found}, and which counts as new.")
    if lacking:
        found += f", while the log has {listing(lacking, 5)}, which the candidate lacks"
    return Check(name=title, status="fail", message=f"{found}.", remedy=remedy, example=foreign[0])


def _check_spellings(logged: set[str], column: str) -> Iterator[Check]:
    first: dict[object, str] = {}
    for label in in_order(logged):
        if (twin := first.setdefault(label.casefold(), label)) != label:
            yield Check(
                name="actions spelled alike",
                status="warn",
                message=f"The log has both {twin!r} and {label!r}, which count as two actions.",
                remedy="If they are one, spell them alike.",
                column=column,
            )
            return


def _sure_slip(
    foreign: list[str], known: set[str], complete: bool, strays: list[str]
) -> str | None:
    if complete and (extra := [label for label in foreign if label.lower() in _NO_ACTIONS]):
        return f"If the column {extra[0]!r} is no action, take it out."
    spellings = {_plain(label): label for label in in_order(known)}
    for label in foreign:
        if twin := spellings.get(_plain(label)):
            return f"Did you mean {twin!r} for {label!r}? Spell each action alike in both."
    if strays:
        return f"If {strays[0]!r} is no action, take it out; else list every action with --actions."
    return None


def _plain(label: str) -> str:
    """Without letter case, or zeros that end a decimal."""
    return re.sub(r"^(\d+)[.,](\d+?)0*$", r"\1.\2", label.casefold())


def _remedy(
    foreign: list[str], lacking: list[str], named: set[str], known: set[str], complete: bool
) -> str | None:
    if all(label.isdecimal() for label in named | known):
        ours, theirs = sorted(map(int, known)), sorted(map(int, named))
        shifted = {ours[0], theirs[0]} == {0, 1} and ours[-1] - theirs[-1] == ours[0] - theirs[0]
        from_one = theirs[0] == 0 and ours[0] == 1 and len(ours) == ours[-1] <= 1000
        if from_one or (shifted and len(named) > 1):
            return (
                f"The log seems to count from {ours[0]} and the candidate from {theirs[0]}. "
                "Renumber one of them; or, if both are right, list every action with --actions."
            )
    for label in foreign[:20]:
        if close := _respelling(label, lacking[:2000], 0.6 if len(named) == 1 else 0.8):
            return f"Did you mean {close!r} for {label!r}? Spell each action alike in both."
    if complete:
        return "Spell each action alike in both. If it drops an action, give that a column of 0."
    if len(named) > 1 and not named & known:
        return "Use the log's labels; or, if the action is new, list every action with --actions."
    return None


def _respelling(label: str, options: list[str], likeness: float) -> str | None:
    """A near name, unless it differs by a number: item_17 is no slip for item_18."""

    def numbers(text: str) -> list[str]:
        return [digits.lstrip("0") for digits in re.findall(r"\d+", text)]

    alike = [option for option in options if numbers(option) == numbers(label)]
    return alike[0] if alike and label.isdecimal() else nearest(label, alike, likeness)
