"""A study that runs again and again."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ope_lib.errors import DataError, suggest
from ope_lib.files import local
from ope_lib.history.drift import CHECKS
from ope_lib.history.store import Store
from ope_lib.history.windows import DAY, Calendar
from ope_lib.outputs import POLICY
from ope_lib.pipeline import with_candidates
from ope_lib.study import Study
from ope_lib.study.file import make_study
from ope_lib.study.specs import Spec

# The study files that runs may use, separated as in PATH. A run's parameters name no file.
STUDIES = "OPE_STUDIES"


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
    choices: dict[str, Collection[str]] = {"version": study.policies, "fail_on": CHECKS}
    for option in ("version", "min_lift", "lower_is_better", "higher_is_better", "fail_on"):
        known = choices.get(option, study.metric_names)
        given = getattr(study, option)
        for name in given if isinstance(given, dict | list) else []:
            if name not in known:
                raise DataError(f"Option {option!r} cannot name {name!r}. {suggest(name, known)}")


def _learned(study: Study) -> list[str]:
    specs = map(Spec.parse, study.policies.values())
    return [spec.argument.removesuffix(POLICY) for spec in specs if spec.kind == "learned"]
