"""Find the columns that a study names in the log, and those that it leaves to convention."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from ope_lib.errors import DataError, listing, nearest, suggest
from ope_lib.limits import MAX_FEATURES
from ope_lib.log.decisions import Stated
from ope_lib.log.labels import Labels, holds_lists, label_names
from ope_lib.log.table import Table, fold
from ope_lib.study import Study
from ope_lib.study.expressions import parse

_SHARE = r"([^=]+)= *([\d./%eE+-]+) *(?:,|$)"
_PEOPLE = (
    "user|customer|visitor|subscriber|player|patient|shopper|person|participant|respondent|student"
)
_ROLES = "client|member|account|subject|buyer|guest|viewer|listener|recipient|contact|cust|usr"
_ID = "_?(id|key|uuid|guid|hash|no|number)"
# In order of preference: a person spans devices, and a device spans sessions.
_UNIT_NAMES = (
    rf"(hashed_?)?({_PEOPLE}|{_ROLES}){_ID}|uid|id_({_PEOPLE})",
    _PEOPLE,
    "(user_?pseudo|distinct|full_?visitor|profile)_?id",
    "(household|device|cookie|anonymous|anon|browser|install|installation)_?id",
    "subject",
    "session_?id",
)
_FEWEST_SUBJECTS = 15


def stated_propensity(study: Study, log: Table) -> Stated:
    """A number, one for each action, "uniform" or "estimate"; None if the option names a column."""
    if study.propensity in log.columns:
        return None
    if study.propensity.lower() in ("uniform", "estimate"):
        return study.propensity.lower()
    if not re.fullmatch(f"(?:{_SHARE})+", study.propensity):
        return _fraction(study.propensity)
    names, written = zip(*re.findall(_SHARE, study.propensity), strict=True)
    shares = dict(zip(label_names(names), (_fraction(text) or 0 for text in written), strict=True))
    total = sum(shares.values())
    if len(shares) < len(names) or min(shares.values()) <= 0 or abs(total - 1) > 0.02:
        raise DataError(
            f"The shares {study.propensity!r} must be above 0 and add up to 1, one for each action."
        )
    return {name: share / total for name, share in shares.items()}


def _fraction(text: str) -> float | None:
    top, _, bottom = text.replace("%", "/100").partition("/")
    try:
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        return None


def assign_roles(
    study: Study, log: Table, others: Sequence[Table | None], group: str | None
) -> Study:
    """The study with each column spelled as in the log.

    `others` are the reward file and the action features, from which metrics may read too.
    `group` is the option that names groups of rows, which are the units unless others are.
    """

    def spell(name: str) -> str:
        found = (table.find(name) for table in (others[0], log, *others[1:]) if table)
        return next(filter(None, found), name)

    def spell_metric(name: str) -> str:
        return name if name in study.metrics else spell(name)

    changes: dict[str, Any] = {
        option: log.find(name) or name for option, name in study.columns.items()
    }
    changes["segment"] = [log.find(name) or name for name in dict.fromkeys(study.segment)]
    changes["known_before"] = [log.find(name) or name for name in study.known_before]
    changes["reward"] = list(dict.fromkeys(map(spell, study.goal_columns)))
    changes["guardrails"] = {spell_metric(name): loss for name, loss in study.guardrails.items()}
    changes["metrics"] = {n: str(parse(text).spelled(spell)) for n, text in study.metrics.items()}
    metrics = [*changes["reward"], *study.metrics, *changes["guardrails"]]
    for option in ("lower_is_better", "higher_is_better"):
        changes[option] = [_metric(spell_metric(name), metrics) for name in getattr(study, option)]
    if isinstance(study.min_lift, dict):
        changes["min_lift"] = {
            _metric(spell_metric(name), metrics): lift for name, lift in study.min_lift.items()
        }
    if stated_propensity(study, log) is None:
        changes["propensity"] = log.find(study.propensity) or study.propensity

    if study.unit is None and (unit := unit_column(log, changes["action"])):
        changes["unit"] = unit
    elif study.unit and study.unit.lower() == "none":
        changes["unit"] = None
    changes["unit"] = changes.get("unit") or changes.get(str(group))
    study = study.but(**changes)
    return study.but(features=_features(study, log))


def action_columns(study: Study, log: Table, table: Table | None) -> dict[str, pd.Series]:
    """Those of the action features that a metric reads, by the action's label."""
    names = [n for n in study.reward_columns if table and n in table.columns and n != study.action]
    if not (table and names and table.rows):
        return {}
    if both := [name for name in names if name in log.columns]:
        raise DataError(
            f"Both the log and {table.name} have {both[0]!r}, which a metric reads. Rename one."
        )
    key = table.find(study.action) or table.require("action")
    frame = pd.concat(batch.frame for batch in table.batches([key, *names]))
    frame = frame.set_axis(pd.Index(label_names(frame[key]), dtype="str"))
    frame.attrs["decimal"] = table.parts[0].decimal
    return {name: frame[name] for name in names}


def unit_column(log: Table, action: str) -> str | None:
    for pattern in _UNIT_NAMES:
        for column in log.columns:
            fits = column != action and re.fullmatch(pattern, fold(column).rpartition(".")[2])
            if fits and (pattern != "subject" or _holds_ids(log, column)):
                return column
    return None


def _holds_ids(log: Table, column: str) -> bool:
    """A trial's subjects are many codes, with a digit and no space. A mail's are words."""
    first = next(log.batches([column]), None)
    if first is None or holds_lists(first.frame[column]):
        return False
    names = Labels.of(first.frame[column]).names
    return len(names) >= _FEWEST_SUBJECTS and bool(names.str.fullmatch(r"\S*\d\S*").all())


def required_columns(study: Study, log: Table, elsewhere: Sequence[str]) -> dict[str, str]:
    """Each column that the log must have, with what to do if it does not."""
    options = {name: option for option, name in study.columns.items()}
    options |= {name: "reward" for name in study.reward_columns if name not in elsewhere}
    options |= dict.fromkeys(
        options.keys() & set(study.reward_columns) - {*study.metric_names, study.action}, "metric"
    )
    options |= {name: "features" for name in study.features if name not in options}
    options |= {name: "segment" for name in study.segment if name not in options}
    remedies = {
        name: f"{_hint(name, log)} Name the column with --{option.replace('_', '-')}."
        for name, option in options.items()
    }
    if stated_propensity(study, log) is None:
        remedies[study.propensity] = (
            f"{_hint(study.propensity, log)} Propensities are never assumed. Pass --propensity "
            "with the column's name; with a number or 'uniform' if actions were drawn at random; "
            "or with 'estimate', and --features, to fit them."
        )
    return remedies


def _hint(name: str, log: Table) -> str:
    if name in log.columns:
        return ""
    close = nearest(name, log.columns)
    return f"Did you mean {close!r}?" if close else f"The log has {listing(log.columns)}."


def _metric(name: str, metrics: list[str]) -> str:
    if name not in metrics:
        raise DataError(f"{name!r} is not one of the study's rewards. {suggest(name, metrics)}")
    return name


def _features(study: Study, log: Table) -> list[str]:
    never_matched = {*study.outcomes, study.id, study.unit, study.eligible, study.row_weight}
    never_matched.add(study.episode)
    features = []
    for pattern in study.features:
        if (column := log.find(pattern)) or not set(pattern) & set("*?["):
            if column in study.outcomes:
                raise DataError(
                    f"Column {column!r} is among the features, but it is the action, its "
                    "propensity or an outcome. A model that reads it reports production's value "
                    "for every candidate. Remove it from the features."
                )
            features.append(column or pattern)
            continue
        matched = [name for name in log.columns if fnmatchcase(name.lower(), pattern.lower())]
        if not matched:
            raise DataError(
                f"No column matches the features {pattern!r}. The log has {listing(log.columns)}."
            )
        features += [name for name in matched if name and name not in never_matched]
    features = list(dict.fromkeys(features))
    if len(features) > MAX_FEATURES:
        raise DataError(
            f"There are {len(features):,} features; the limit is {MAX_FEATURES:,}. Name fewer."
        )
    return features
