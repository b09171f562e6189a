"""A study that runs again and again."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ope_lib.errors import DataError, suggest
from ope_lib.files import local
from ope_lib.history.drift import CHECKS
from ope_lib.history.store import Store
from ope_lib.history.windows import DAY, Calendar
from ope_lib.log.table import fold
from ope_lib.outputs import POLICY
from ope_lib.pipeline import with_candidates
from ope_lib.study import Study
from ope_lib.study.expressions import parse
from ope_lib.study.file import make_study
from ope_lib.study.specs import Spec

# The study files that runs may use, separated as in PATH. A run's parameters name no file.
STUDIES = "OPE_STUDIES"

# Windows add up whatever these options are. Every other one, also a future one, parts a series.
_IRRELEVANT = {
    *(
        "policies",
        "baseline",
        "version",
        "reward",
        "metrics",
        "guardrails",
    ),  # a series names its own
    *("lower_is_better", "higher_is_better", "min_lift", "level"),  # applied to the sum
    *("name", "segment", "estimators", "seed", "jobs", "cluster", "scratch", "store"),
    *("select", "detect", "power", "max_cost", "daily_rows"),
    *("id", "drop_invalid", "suite", "fail_on", "encoding"),  # whether a window passes
    *("policy_class", "cost", "budget", "explore", "holdout", "relearn", "trained_until"),
    *("start", "end", "as_of", "schedule", "window", "delay", "notify", "allow", "allow_columns"),
}
# With known propensities, the default estimators are unbiased whatever their model.
_OF_MODELS = {
    *("features", "action_features", "pair_features", "known_before", "predictions"),
    *("feature_file", "feature_key", "feature_time"),
    *("reward_model", "propensity_model", "fitting", "folds", "split", "train_rows"),
}
# All that the series of release 0.1 were named after.
_FIRST_COUNTED = {
    *("action", "propensity", "unit", "time", "position", "slate", "eligible", "row_weight"),
    *("continuous", "estimator", "reward_range", "missing_reward", "actions"),
}
# That release stored these with the folder of the time, so they cannot be compared.
_PATHS = {"log", "reward_file", "action_features", "pair_features", "predictions", "loggers"}


@dataclass(frozen=True)
class Served:
    study: Study
    path: Path
    calendar: Calendar
    store: Store

    @classmethod
    def load(cls, file: str | Path) -> Served:
        path = local(file).absolute()
        study = make_study(path)
        _check(study)
        store = Path(study.store or path.parent / "ope-history" / study.name)
        return cls(study, path, Calendar.of(study), Store(store))

    @classmethod
    def named(cls, name: str, studies: str = "") -> Served:
        files = list(filter(None, (studies or os.environ.get(STUDIES, "")).split(os.pathsep)))
        if not files:
            raise DataError(f"No study is served. Set {STUDIES} to the path of its file.")
        known, faults = {}, []
        for file in files:
            try:
                served = cls.load(file)
                known[served.study.name] = served
            except DataError as fault:  # a slip in one file must not stop the other studies
                faults.append(fault)
        if name not in known:
            raise (faults or [DataError(f"No study {name!r} is served. {suggest(name, known)}")])[0]
        return known[name]

    @property
    def windowed(self) -> bool:
        """Whether a run that names no window takes the latest, or else the whole log."""
        return bool(self.study.time and (self.study.schedule or self.study.window))

    @property
    def by_days(self) -> bool:
        """Whether its form takes days, or else times."""
        return self.calendar.length >= DAY

    @property
    def defaults(self) -> dict[str, Any]:
        """The parameters of an evaluation of the study as it is."""
        study = self.study
        return {
            "study": study.name,
            "candidates": study.contenders,
            "metrics": [name for name in study.metric_names if name not in study.guardrails],
            "model": study.reward_model,
        }

    @property
    def relearned(self) -> str:
        """The folder of the candidate that is learned again."""
        return _learned(self.study)[0]

    def relearning(self, now: datetime) -> Study:
        """It stops where evaluation has got to, so that it takes no window from any candidate."""
        records = self.store.records()
        ends = [old.window.end for old in records if old.window and old.status == "evaluated"]
        end = max(ends, default=self.calendar.due(now).start).astimezone(self.calendar.zone)
        return self.study.but(policies={}, baseline=None, trained_until={}, select=False, end=end)

    def series(self, candidate: str, metric: str) -> str:
        """The same for all windows whose evidence may be added up."""
        return self._series(candidate, metric, self._counted)

    def first_series(self, candidate: str, metric: str) -> str:
        """Its name in release 0.1, which holds for runs whose options `agree`."""
        return self._series(candidate, metric, _FIRST_COUNTED)

    def agrees(self, options: dict[str, Any]) -> bool:
        """With those that a result of release 0.1 lists."""
        names = self._counted - _FIRST_COUNTED - _PATHS
        return self._options(names) == {name: options[name] for name in names & options.keys()}

    def identity(self, candidate: str) -> str:
        return _digest(json.dumps(self._identity(candidate)))

    @property
    def _counted(self) -> set[str]:
        modelled = self.study.propensity.lower() == "estimate" or self.study.estimator
        return Study.model_fields.keys() - _IRRELEVANT - (set() if modelled else _OF_MODELS)

    def _options(self, names: set[str]) -> dict[str, Any]:
        options = self.study.model_dump(
            mode="json", include=names - {"query"}, exclude_defaults=True
        )
        query = self.study.query  # whose JSON hides the values that pick its rows
        return options | ({"query": query} if query and "query" in names else {})

    def _series(self, candidate: str, metric: str, counted: set[str]) -> str:
        baseline = self.study.baseline and self._identity(self.study.baseline)
        what = str(parse(text)) if (text := self.study.metrics.get(metric)) else fold(metric)
        parts = [self._identity(candidate), baseline, what, self._options(counted)]
        folder = json.dumps(f"{self.path.parent}{os.sep}")[1:-1]  # the study may move
        return _digest(
            re.sub(f'(?<=[":]){re.escape(folder)}', "", json.dumps(parts, sort_keys=True))
        )

    def _identity(self, candidate: str, whole: bool = True) -> tuple[str, str]:
        """Its spec, wherever the study's folder lies, and its version. A mix has its parts' too."""
        folder, version = f"{self.path.parent}{os.sep}", self.study.version
        spec = Spec.parse(self.study.policies[candidate])
        spec = spec.with_path(lambda path: path.removeprefix(folder))
        parts = sorted(spec.shares.keys() & self.study.policies.keys()) if whole else []
        text = "".join([str(spec), *(str(self._identity(name, False)) for name in parts)])
        return text, version if isinstance(version, str) else version.get(candidate, "")


def load_all(files: Sequence[str]) -> list[Served]:
    paths = dict.fromkeys(local(file).absolute() for file in files)
    check_distinct(studies := [Served.load(path) for path in paths])
    return studies


def check_distinct(studies: list[Served]) -> None:
    for option, values in {
        "name": [served.study.name for served in studies],
        "store": [str(served.store.root) for served in studies],
    }.items():
        if twice := [value for value in values if values.count(value) > 1]:
            raise DataError(f"Two studies have the {option} '{twice[0]}'. Give each its own.")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _check(study: Study) -> None:
    with_candidates(study)
    if not re.fullmatch(r"\w[\w .+-]{0,99}", study.name):
        raise DataError(
            f"The name {study.name!r} also names a deployment and a folder. Set `name` to "
            "letters, digits, spaces and dashes."
        )
    if not all(isinstance(spec, str) for spec in study.policies.values()):
        raise DataError("Give each candidate as one spec, as in 'new: uniform'.")
    if study.relearn and not (study.time and study.schedule and len(_learned(study)) == 1):
        raise DataError(
            "To relearn, a study needs `time`, `schedule`, and one candidate as learned:DIR."
        )
    if study.time is None and (study.window or study.delay != "0h"):
        raise DataError("A window needs the time of each row. Name that column with `time`.")
    if study.time and (study.schedule or study.window) and (study.start or study.end):
        raise DataError("The study's windows set each run's start and end. Take those out.")
    _among("version", study.version if isinstance(study.version, dict) else [], study.policies)
    _among(
        "min_lift", study.min_lift if isinstance(study.min_lift, dict) else [], study.metric_names
    )
    _among("lower_is_better", study.lower_is_better, study.metric_names)
    _among("higher_is_better", study.higher_is_better, study.metric_names)
    _among("fail_on", study.fail_on, CHECKS)


def _learned(study: Study) -> list[str]:
    specs = map(Spec.parse, study.policies.values())
    return [spec.argument.removesuffix(POLICY) for spec in specs if spec.kind == "learned"]


def _among(option: str, names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise DataError(f"Option {option!r} cannot name {name!r}. {suggest(name, known)}")
