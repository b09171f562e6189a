"""Advice for a served study, whose user has a form and a study file, and no flags."""

from __future__ import annotations

import re

from ope_lib.study import Study

FIELDS = {"policies": "candidates", "metrics": "metrics", "reward_model": "model"}

_OPTIONS = {"policy": "policies", "guardrail": "guardrails", "metric": "metrics"}
# The next word is the flag's value unless it is an ordinary one.
_FLAG = re.compile(
    r"(?P<verb>\b(?:[Pp]ass|[Gg]ive) )?(?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)\b"
    r"(?: (?P<value>none|(?![a-z]+(?:[.,;:)]?(?:\s|$))|--)\S+?)(?=[.,;)]?(?:\s|$)))?"
)


def without_flags(text: str) -> str:
    """Flags of other programs, such as VW's, stay."""
    return _FLAG.sub(_as_option, text)


def _as_option(found: re.Match[str]) -> str:
    option = _OPTIONS.get(found["flag"], found["flag"].replace("-", "_"))
    if option not in Study.model_fields:
        return found[0]
    verb = found["verb"] and ("Set " if found["verb"].istitle() else "set ")
    value = found["value"] or (verb and Study.model_fields[option].annotation is bool and "true")
    named = FIELDS.get(option, option) + (f": {value}" if value else "")
    return f"{verb or ''}`{named}` in the {'form' if option in FIELDS else 'study file'}"
