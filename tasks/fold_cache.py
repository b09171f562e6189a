"""Prefect's cache of fitted folds, so that a run that died need not fit them again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
from prefect import runtime

import ope_lib
from ope_lib.errors import ReadError
from ope_lib.models.crossfit.training import Training
from ope_lib.private_folders import private_folder, remove, remove_stale
from ope_lib.provenance import versions
from ope_lib.tasks.steps import own_folder


class FoldCache:
    """In a private folder, since loading a pickle runs code. Its name hashes all that models follow
    from: the sample, the study, the libraries and our own code."""

    folder: Path | None = None

    def open(self, training: Training) -> Training:
        study, home = training.checked.study, own_folder("fits")
        remove_stale(home)
        own = [m for m in (study.reward_model, study.propensity_model) if not isinstance(m, str)]
        code = sorted(
            file.stat().st_mtime_ns for file in Path(ope_lib.__file__).parent.rglob("*.py")
        )
        libraries = versions(), [version(name) for name in ("scipy", "numba")], code
        with suppress(Exception):  # keeping is only a saving
            # The code of a user's estimator can change unseen, so its fits serve one run only.
            estimators = (cloudpickle.dumps(own), runtime.flow_run.id) if own else None
            sample = training.sample and training.sample.arrays
            embedded = study.embedding and training.sample and training.sample.batches
            inputs = training.examples, sample, embedded, study.model_dump_json(), estimators
            self.folder = private_folder(home / joblib.hash((inputs, libraries), "sha1"))
        return training

    @property
    def options(self) -> dict[str, Any]:
        """For the task that fits a fold."""
        if self.folder is None:
            return {}
        return {
            "cache_key_fn": lambda _, parameters: f"fold-{parameters['fold']}",
            "persist_result": True,
            "result_storage": self.folder,
        }

    @contextmanager
    def until_done(self) -> Iterator[None]:
        """Models hold the features' labels, so they outlive only a fault that may pass."""
        try:
            yield
        except Exception as error:
            if self.folder and not isinstance(error, ReadError | OSError | MemoryError):
                remove(self.folder)
            raise
        if self.folder:
            remove(self.folder)
