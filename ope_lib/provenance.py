"""What it takes to get a result again."""

from __future__ import annotations

import platform
import zlib
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from importlib.metadata import version
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from ope_lib.arrays import Keys
from ope_lib.log.labels import scramble, to_keys
from ope_lib.result_fields import Provenance
from ope_lib.study import Study

_PLACES = {"jobs", "cluster", "scratch"}  # where a study runs does not change its result


def provenance(study: Study) -> Provenance:
    options = study.model_dump(mode="json", include=study.model_fields_set - _PLACES)
    defaults = Study().model_dump(mode="json")
    changed = {name: value for name, value in options.items() if value != defaults[name]}
    today = datetime.now(ZoneInfo(study.timezone)).date().isoformat()
    return Provenance(study=changed, versions=versions(), seed=study.seed, date=today)


@cache
def versions() -> dict[str, str]:
    packages = ("ope", "numpy", "pandas", "scikit-learn")
    return {**{name: version(name) for name in packages}, "python": platform.python_version()}


def checksum(row_keys: Keys, columns: Iterable[np.ndarray]) -> int:
    """A sum over rows, so that batches add up to the same however the log is split."""
    mixed = row_keys.copy()
    for column in columns:
        mixed ^= np.ascontiguousarray(column).view(np.uint64)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return int(scramble(mixed).sum())


def fingerprint(total: int, actions: pd.Index) -> str:
    names = zlib.crc32(to_keys(pd.Series(actions)).tobytes())
    return f"{(total + names) % 2**64:016x}"
