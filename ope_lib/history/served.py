"""A study that runs again and again."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ope_lib.data.table import fold
from ope_lib.errors import DataError, suggest
from ope_lib.evaluation import require_candidates
from ope_lib.files import local
from ope_lib.history.drift import CHECKS
from ope_lib.history.store import Store
from ope_lib.history.windows import Calendar
from ope_lib.specs import Spec
from ope_lib.study import Study
from ope_lib.study_file import make_study

# The study files that runs may use, separated as in PATH. A run's parameters name no file.
STUDIES = "OPE_STUDIES"

# Options that change what a lift means, or which rows belong together.
_MEANING = {"action", "propensity", "unit", "time", "position", "slate", "eligible", "row_weight"}
_MEANING |= {"continuous", "estimator", "reward_range", "missing_reward", "actions"}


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
    def named(cls, name: str) -> Served:
        files = list(filter(None, os.environ.get(STUDIES, "").split(os.pathsep)))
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

    def series(self, candidate: str, metric: str) -> str:
        """The same for all windows whose evidence may be added up."""
        study = self.study
        meaning = study.model_dump(mode="json", include=_MEANING, exclude_defaults=True)
        baseline = study.baseline and self._identity(study.baseline)
        parts = [self._identity(candidate), baseline, fold(metric), meaning]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]

    def _identity(self, candidate: str) -> tuple[str, str]:
        """Its spec, wherever the study's folder lies, and its version."""
        folder, version = f"{self.path.parent}{os.sep}", self.study.version
        spec = Spec.parse(self.study.policies[candidate])
        spec = spec.with_path(lambda path: path.removeprefix(folder))
        return str(spec), version if isinstance(version, str) else version.get(candidate, "")


def load_all(files: Sequence[str]) -> list[Served]:
    paths = dict.fromkeys(local(file).absolute() for file in files)
    studies = [Served.load(path) for path in paths]
    for option, values in {
        "name": [served.study.name for served in studies],
        "store": [str(served.store.root) for served in studies],
    }.items():
        if twice := [value for value in values if values.count(value) > 1]:
            raise DataError(f"Two studies have the {option} '{twice[0]}'. Give each its own.")
    return studies


def _check(study: Study) -> None:
    require_candidates(study)
    if not re.fullmatch(r"\w[\w .+-]{0,99}", study.name):
        raise DataError(
            f"The name {study.name!r} also names a deployment and a folder. Set `name` to "
            "letters, digits, spaces and dashes."
        )
    if not all(isinstance(spec, str) for spec in study.policies.values()):
        raise DataError("Give each candidate as one spec, as in 'new: uniform'.")
    if study.time is None and (study.window or study.delay != "0h"):
        raise DataError("A window needs the time of each row. Name that column with `time`.")
    if study.time and (study.schedule or study.window) and (study.start or study.end):
        raise DataError("The study's windows set each run's start and end. Take those out.")
    _among("version", study.version if isinstance(study.version, dict) else [], study.policies)
    _among("min_lift", study.min_lift if isinstance(study.min_lift, dict) else [], study.metrics)
    _among("lower_is_better", study.lower_is_better, study.metrics)
    _among("fail_on", study.fail_on, CHECKS)


def _among(option: str, names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise DataError(f"Option {option!r} cannot name {name!r}. {suggest(name, known)}")
