"""Study files: YAML with the options as keys, and paths relative to the file."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ope_lib.errors import DataError
from ope_lib.files import expanded, local
from ope_lib.limits import MAX_ACTIONS
from ope_lib.study import Study, as_mapping
from ope_lib.study.fields import metavar
from ope_lib.study.specs import Spec, swept

_PATHS = "store", "allow", *(n for n in Study.model_fields if metavar(n) in ("LOG", "FILE", "DIR"))
_SPECS = ("policies", "loggers", "predictions", "pair_features")
_WITH_COMMAS = [name for name in Study.model_fields if "," in metavar(name)]  # as their flags
_MOST_LEVELS, _MOST_VALUES = 10, 2 * MAX_ACTIONS
_PASTED_SPACE = re.compile(rb"(?m)^( *[\w-]+:)\xc2\xa0")  # a no-break space after a key
_HINTS = {
    "UTF-8": "Save it as UTF-8.",
    r"'\t'": "Indent with spaces, not tabs.",
    "escape": "Write paths with / or in single quotes.",
    "twice": "Keep one.",
}


def make_study(study: Study | str | os.PathLike[str] | None = None, **options: Any) -> Study:
    """The given study or study file, if any, with `options` in place of its own."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(study, Study):
        return study.but(**options)
    return Study.build(**(read_options(local(study)) if study else {}) | options)


def read_options(path: Path) -> dict[str, Any]:
    import yaml

    try:
        # Every scalar stays text, so that `no`, `007` and `1:30` are what they say.
        options = yaml.load(_PASTED_SPACE.sub(rb"\1 ", path.read_bytes()), _strict_loader())
        _check_nesting(options)
    except RecursionError:
        raise DataError(
            f"{path} nests or repeats its lists more than any option needs. Write them out plainly."
        ) from None
    except OSError as error:
        raise DataError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
        hints = (hint for words, hint in _HINTS.items() if words in problem)
        hint = next(hints, "Quote any value with * or : in it.")
        raise DataError(f"{path}{place} is not valid YAML: {problem}. {hint}") from None
    if not isinstance(options, dict):
        raise DataError(f"{path} must hold options, one to a line, such as 'log: decisions.csv'.")

    def locate(name: str) -> str:
        return name if "://" in name else str(path.absolute().parent / expanded(name))

    def locate_spec(text: str) -> str:
        spec = Spec.parse(text)
        return text if (moved := spec.with_path(locate)) == spec else str(moved)

    options = {key.replace("-", "_"): value for key, value in options.items() if value is not None}
    for key in _WITH_COMMAS:
        if isinstance(text := options.get(key), str):
            options[key] = [item.strip() for item in text.split(",")]
    for key in options.keys() & {"policies", "loggers"}:
        with suppress(ValueError):  # which the Study reports
            options[key] = named = as_mapping(options[key])
            if key == "policies" and isinstance(named, dict):  # a list may be of paths
                options[key] = swept(named)
    options |= {key: _each(options[key], locate) for key in _PATHS if key in options}
    options |= {key: _each(options[key], locate_spec) for key in _SPECS if key in options}
    return {"name": path.stem, **options}


def _check_nesting(options: object) -> None:
    """Aliases of aliases let a few lines stand for billions of values."""
    level = [options]
    for _ in range(_MOST_LEVELS):
        nested = [
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, list | dict)
        ]
        if sum(map(len, nested)) > _MOST_VALUES:
            break
        if not (level := [item for items in nested for item in items]):
            return
    raise RecursionError


def _each(value: Any, change: Any) -> Any:
    if isinstance(value, list):
        return [_each(item, change) for item in value]
    if isinstance(value, dict):
        return {key: _each(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, str) else value


def _strict_loader() -> Any:
    import yaml

    class Loader(yaml.BaseLoader):
        def construct_scalar(self, node: Any) -> Any:
            return None if node.style is None and node.value in ("", "~", "null") else node.value

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if str(key.value) in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(str(key.value))
            return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    return Loader
