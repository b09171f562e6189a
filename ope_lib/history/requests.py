"""What a run's parameters may change. They come from a form, and are not trusted."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path
from typing import Any

from ope_lib.errors import DataError, nearest, suggest
from ope_lib.history.served import Served
from ope_lib.history.wording import FIELDS
from ope_lib.study import Study
from ope_lib.study.expressions import parse
from ope_lib.study.specs import FORMS, Spec

LONGEST_SPEC = 500

_RULES, _OF_A_TABLE = {"uniform", "always", "mix"}, {"file", "vw"}
_OF_COLUMNS = {"column", "probs", "logged"}
_BETWEEN = r",;|&\n"  # what people put between the items of a list


def requested(
    served: Served, candidates: Sequence[str], metrics: Sequence[str], model: str | None
) -> Study:
    """The study with these in place of its own. What is left empty stays as it is."""
    study = served.study
    candidates, metrics = _filled(candidates), _filled(metrics)
    named = [each for text in candidates for each in _candidates(served, text)]
    if len(policies := dict(named)) < len(named):
        raise DataError("Two candidates have the same name. Give each its own.")
    changes: dict[str, Any] = {"reward_model": model} if model else {}
    if policies and study.baseline:
        policies.setdefault(study.baseline, study.policies[study.baseline])
    if policies and policies != study.policies:
        changes["policies"] = policies
    if metrics and set(metrics) != set(study.metric_names) - set(study.guardrails):
        changes |= _for_metrics(study, metrics)
    return _built(study, **changes)


def _filled(boxes: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, boxes))))


def _built(study: Study, **changes: Any) -> Study:
    try:
        return study.but(**changes)
    except DataError as slip:
        named = re.sub(r"^Option '(\w+)'", lambda o: f"`{FIELDS.get(o[1], o[1])}`", str(slip))
        raise DataError(named) from None


def _for_metrics(study: Study, metrics: list[str]) -> dict[str, Any]:
    """Each is one of the study's, another column, or NAME=EXPRESSION."""
    columns, written = [], {n: text for n, text in study.metrics.items() if n in study.guardrails}
    for metric in metrics:
        name, equals, text = (part.strip() for part in metric.partition("="))
        if metric not in study.metric_names:
            _check_one("metrics", metric, study.metric_names)
        if equals and not (name and text and name[-1] not in "<>!" and text[0] != "="):
            raise DataError(f"Write {metric!r} as NAME=EXPRESSION. Guardrails are the study's.")
        if equals and name in [*study.metric_names, *written]:
            raise DataError(f"There is a metric {name!r} already. Give yours another name.")
        if equals or metric in study.metrics:
            written[name] = text or study.metrics.get(name, "")
        else:
            columns.append(metric)
        for column in parse(written[name]).columns if name in written else [metric]:
            _check_column(study, column, [] if name in written else study.metric_names)
    kept = [*columns, *written, *study.guardrails]
    changes: dict[str, Any] = {
        "reward": columns,
        "metrics": written,
        "lower_is_better": [name for name in study.lower_is_better if name in kept],
        "higher_is_better": [name for name in study.higher_is_better if name in kept],
    }
    if isinstance(study.min_lift, dict):
        changes["min_lift"] = {name: lift for name, lift in study.min_lift.items() if name in kept}
    if study.predictions is not None:  # they are of the study's own rewards
        given = study.predictions
        given = given if isinstance(given, dict) else {study.row_metrics[0]: given}
        changes["predictions"] = {name: given[name] for name in kept if name in given} or None
    return changes


def _candidates(served: Served, text: str) -> list[tuple[str, str]]:
    """`text` names one of the study's candidates or sweeps, or is NAME=SPEC."""
    known, name = served.study.policies, text.strip()
    if own := [name] if name in known else [n for n in known if n.startswith(f"{name}[")]:
        return [(each, known[each]) for each in own]
    if len(text) > LONGEST_SPEC or "://" in text:
        raise DataError(f"A run's candidate holds no URL, and at most {LONGEST_SPEC} characters.")
    _check_one("candidates", text, known)
    name, equals, written = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise DataError(
            f"The study has no candidate {text!r}. {suggest(text, known)} "
            "To try another, write it as NAME=SPEC."
        )
    specs = _built(Study(), policies={name: written}).policies  # a sweep's are checked one by one
    return [(each, _checked(served, each, Spec.parse(spec))) for each, spec in specs.items()]


def _check_one(field: str, text: str, known: Collection[str]) -> None:
    """Two in one box would pass for one with a long name, or with a long action."""
    items = re.sub(r"\s*([=:])\s*", r"\1", re.sub(r"\{.*?\}", "", text.strip()))
    name, equals, given = items.partition("=")
    letter = rf"[^\s{_BETWEEN}]"
    own = "|".join(re.escape(each.partition("[")[0]) for each in known)
    own = rf"(?i:{own})(?!{letter})"
    in_name = re.findall(rf"(?<!{letter})(?:{own}|{letter}+=)", name + equals)
    # A space alone starts no other: an action may be 'Banner B', and a candidate 'b'.
    another = rf"[{_BETWEEN}]\s*{own}|[\s{_BETWEEN}]{letter}+=(?i:{'|'.join(FORMS)})"
    follows = field == "candidates" and re.search(another, given)  # an expression may name others
    if len(in_name) > 1 or re.search("[,;\n]", name) or follows:
        raise DataError(
            f"{text!r} reads as several {field}. Give each its own box in `{field}`, with Add "
            "item. If it is one, give it a name of one word."
        )


def _checked(served: Served, name: str, spec: Spec) -> str:
    spec.check()
    if spec.innermost.kind in FORMS.keys() - _RULES - _OF_A_TABLE - _OF_COLUMNS:
        raise DataError(
            f"Candidate {name!r} would load code or a model, which only the study file may ask for."
        )
    if column := column_of(spec):
        _check_column(served.study, column)
    return str(spec.with_path(lambda path: _allowed(served, path)))


def column_of(spec: Spec) -> str | None:
    """The column or prefix that it reads. Scores may be given as a bare prefix."""
    inner = spec.innermost
    if inner.kind in FORMS:
        return inner.argument if inner.kind in _OF_COLUMNS else None
    return str(inner)


def _check_column(study: Study, name: str, metrics: Sequence[str] = ()) -> None:
    """A report or an error would show what any other column holds."""
    read = (column_of(Spec.parse(spec)) for spec in study.policies.values())
    own = [*study.reward_columns, *filter(None, read)]
    if name not in own and not any(fnmatchcase(name, glob) for glob in study.allow_columns):
        known = [*(metrics or own), *study.allow_columns]
        hint = suggest(name, dict.fromkeys(known))
        if not nearest(name, known):
            hint += " For another column, list it in the study file's `allow_columns`."
        raise DataError(f"The study has no {'metric' if metrics else 'column'} {name!r}. {hint}")


def _allowed(served: Served, path: str) -> str:
    file = (served.path.parent / path.replace("\0", "")).resolve()
    inside = any(file.is_relative_to(Path(folder).resolve()) for folder in served.study.allow)
    if not (inside and file.is_file()) or has_magic(str(file)) or str(file) != str(file).strip():
        raise DataError(f"{path!r} is no file in a folder that the study lists under `allow`.")
    return str(file)
