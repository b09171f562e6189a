"""The command's flags, made from the Study's fields."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Container
from typing import Any, get_origin

from ope_lib.errors import DataError
from ope_lib.study import Study, as_mapping
from ope_lib.study.fields import metavar
from ope_lib.study.file import make_study

_FLAGS = {"policies": "--policy", "guardrails": "--guardrail", "metrics": "--metric"}
_BY_NAME = {"policies", "loggers", "guardrails", "min_lift", "metrics", "trained_until", "cost"}
_EXAMPLES = {
    "min_lift": "click=0.01",
    "metrics": "profit=revenue-cost",
    "log": "old=old.csv",
    "cost": "mail=0.10",
    "trained_until": "new=2026-03-01",
}


def add_study_flags(
    parser: ArgumentParser, learning: bool = False, listed: Container[str] = Study.model_fields
) -> None:
    """Help shows those that are `listed`."""
    logs = Study.model_fields["log"].description
    parser.add_argument("log", nargs="*", metavar="LOG", default=SUPPRESS, help=logs)
    parser.add_argument("--study", metavar="FILE", help="A study file; flags override its options.")
    group = parser.add_argument_group("study options")
    for name, field in Study.of_a_run(learning).items():
        if name == "log":
            continue
        settings: dict[str, Any] = {"action": "store_true"}
        if field.annotation is not bool:
            action = "append" if _repeatable(name) else "store"
            settings = {"metavar": metavar(name), "action": action}
        shown = field.default and field.annotation is not bool
        default = f" Default: {','.join(map(str, _listed(field.default)))}." if shown else ""
        text = f"{field.description}{' Repeatable.' if _repeatable(name) else ''}{default}"
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        text = text.replace("%", "%%") if name in listed else SUPPRESS
        group.add_argument(flag, dest=name, default=SUPPRESS, help=text, **settings)


def study_from(args: Namespace) -> Study:
    given = {name: value for name, value in vars(args).items() if name in Study.model_fields}
    options = {name: _parsed(name, value) for name, value in given.items() if value != []}
    logs = options.get("log", [])
    if args.study is None and len(logs) == 1 and logs[0].endswith((".yaml", ".yml")):
        return make_study(options.pop("log")[0], **options)
    return make_study(args.study, **options)


def _parsed(name: str, value: Any) -> Any:
    if name in ("min_lift", "cost") and len(value) == 1 and "=" not in value[0]:
        return value[0]
    if name in _BY_NAME:
        return by_name(name, value)
    if "," in metavar(name):
        return [item.strip() for text in _listed(value) for item in text.split(",") if item.strip()]
    return value


def by_name(option: str, texts: list[str]) -> Any:
    for text in texts:
        name, equals, _ = text.partition("=")
        if (not equals and option != "guardrails") or not name.strip() or "://" in name:
            raise DataError(f"Give {text!r} a name, as in {_EXAMPLES.get(option, 'new=uniform')}.")
    try:
        return as_mapping(texts)
    except ValueError as twice:
        raise DataError(f"Give each its own name: {twice}.") from None


def _repeatable(name: str) -> bool:
    return name in _BY_NAME or get_origin(Study.model_fields[name].annotation) is list


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
