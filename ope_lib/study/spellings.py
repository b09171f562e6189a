"""The kinds of option, each with the ways in which people write it."""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema

from ope_lib.redact import redact


def describe(value: object) -> str:
    """What stands for an input wherever a study is shown or stored: never data or a secret."""
    if isinstance(value, str):
        return redact(value)
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def name_of(value: object) -> str:
    return describe(value).strip("<>")


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: object) -> object:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_names(value: Any) -> object:
    if isinstance(value, str):
        return [value]
    if hasattr(value, "iloc") and not all(isinstance(name, str) for name in value.to_numpy()):
        raise ValueError("give the name of a column, and put the values in the log")
    return list(value) if hasattr(value, "__iter__") else _as_list(value)


def as_mapping(value: object) -> object:
    """A mapping may be typed as a list of one-line mappings, or of NAME=VALUE."""
    if not isinstance(value, str | list):
        return value
    pairs: dict[object, object] = {}
    for item in [value] if isinstance(value, str) else value:
        if not isinstance(item, str | dict):
            raise ValueError("give each a name, as in {'new': ...}")
        name, equals, given = str(item).partition("=")
        more = item if isinstance(item, dict) else {name.strip(): given if equals else None}
        if twice := pairs.keys() & more.keys():
            raise ValueError(f"the name {twice.pop()!r} is given twice")
        pairs |= more
    return pairs


def _all_given(named: dict[str, Any]) -> dict[str, Any]:
    if any(value is None for value in named.values()):
        raise ValueError("give each a name and a policy, as in new=uniform")
    return named


def _as_time(value: object) -> object:
    """Left to pydantic, 20260302 would be seconds since 1970."""
    if not isinstance(value, str | int | float):
        return value
    text = str(value).strip()
    with suppress(ValueError, OverflowError):
        # A date in words must be whole. One in numbers alone is certain only with the year first.
        if not (re.search(r"(?i)[a-z]{3}", text) and re.search(r"(?<!\d)\d{4}\b", text)):
            return datetime.fromisoformat(text.replace("/", "-"))
        from dateutil.parser import parse

        if re.match(r"\d{4}\D\d", text) is None:
            one, other = (parse(text, default=datetime(2000, n, n)) for n in (1, 2))
            if one == other:
                return one
    raise ValueError("write it as 2026-03-02, as 2026-03-02 14:30 or as 2 Mar 2026")


def as_limits(value: object) -> object:
    """`wait<=300` has been split at its =, if at all."""
    if not isinstance(pairs := as_mapping(value), dict):
        return pairs
    limits = {
        name: re.fullmatch(r"(.+?) *([<>])=? *([^<>]+)", f"{name}{'' if given is None else given}")
        for name, given in pairs.items()
        if re.search("[<>]", f"{name}{given}")
    }
    for name, found in limits.items():
        if not (found and re.fullmatch(_NUMBER, found[3].strip())):
            raise ValueError(f"write the limit in {name!r} as a plain number, as in rate<=0.05")
    return dict(
        (found[1], f"{found[2]}={found[3].strip()}")
        if (found := limits.get(name))
        else (name, given)
        for name, given in pairs.items()
    )


def as_shares(value: object) -> object:
    return ",".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else value


def as_duration(value: object) -> object:
    return f"{value / timedelta(hours=1):.12g}h" if isinstance(value, timedelta) else value


def _as_amount(value: object) -> float | str:
    with suppress(ValueError):
        if 0 < (size := float((text := str(value).strip()).removesuffix("%"))) < math.inf:
            return f"{size!r}%".replace(".0%", "%") if text.endswith("%") else size
    raise ValueError("give a size above 0, such as 0.01 or 5%, also where lower is better")


def _as_folder(value: object) -> object:
    if not isinstance(path := _path_as_text(value), str | None) or "://" in (path or ""):
        raise ValueError("give the path of one local folder")
    return path


def as_costs(value: object) -> object:
    return value if isinstance(value, str) and "=" not in value else as_mapping(value)


# Text in a study file or a flag; from Python, also a live object such as a DataFrame.
Input = Annotated[
    Any,
    BeforeValidator(_path_as_text),
    PlainSerializer(describe, when_used="json-unless-none"),
    WithJsonSchema({"type": "string"}),
]
Inputs = Annotated[list[Input], BeforeValidator(_as_list)]
Names = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_names)]
Named = Annotated[dict[str, Input], BeforeValidator(as_mapping), AfterValidator(_all_given)]
Column = Annotated[str, Field(min_length=1)]
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"
Limit = Annotated[str, Field(pattern=f"^[<>]={_NUMBER}$")]
Time = Annotated[datetime | None, BeforeValidator(_as_time)]
Amount = Annotated[float | str, BeforeValidator(_as_amount)]
Folder = Annotated[str | None, BeforeValidator(_as_folder)]
