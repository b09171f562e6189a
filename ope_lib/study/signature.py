"""Show the Study's options as a function's own keywords, to `help()` and to notebooks."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from ope_lib.study import Study

F = TypeVar("F", bound=Callable[..., Any])

# Python may give more than the Study holds: one name for a list of them, or a path for text.
_ACCEPTED = {
    "list[str]": "str | Iterable[str | int]",
    "list[Any]": "Any",
    "dict[str, Any]": "Mapping[str, Any]",
    "dict[str, str]": "Mapping[str, str]",
    "datetime | None": "date | str | None",
    "propensity": "str | float | Mapping[Any, float]",
    "propensity_of": "str | int | None",
    "guardrails": "str | Iterable[str] | Mapping[str, float | str | None]",
    "scratch": "str | PathLike[str] | None",
    "pair_features": "Any",
    "trained_until": "Mapping[str, date | str]",
    "cost": "str | Mapping[Any, float | str]",
    "detect": "float | str | None",
}


def keywords(learning: bool = False) -> dict[str, tuple[str, Any]]:
    """Each option of a single run, with its type and its default."""
    found: dict[str, tuple[str, Any]] = {"study": ("Study | str | PathLike[str] | None", None)}
    for name, field in Study.of_a_run(learning).items():
        if name not in ("log", "policies"):
            kind = _spelled(field.annotation)
            found[name] = _ACCEPTED.get(name) or _ACCEPTED.get(kind, kind), field.default
    return found


def shows_options(function: F, only: Container[str] | None = None) -> F:
    own, options = inspect.signature(function), keywords(learning=function.__name__ == "learn")
    parameters = [each for each in own.parameters.values() if each.kind != each.VAR_KEYWORD]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in options.items()
        if only is None or name in only
    ]
    lines = {name: field.description for name, field in Study.model_fields.items()}
    lines["study"] = "A Study, or a study file, to start from."
    listed = "".join(f"\n    {p.name}: {lines[p.name]}" for p in parameters if p.name in lines)
    function.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:{listed}"
    function.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    return function


def _spelled(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _spelled(parts[0])
    if origin in (Union, UnionType):
        return " | ".join(map(_spelled, parts))
    if origin:
        return f"{origin.__name__}[{', '.join(map(_spelled, parts))}]"
    return "None" if kind is type(None) else getattr(kind, "__name__", repr(kind))
