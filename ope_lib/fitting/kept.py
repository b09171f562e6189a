"""Keep fitted models until their run has finished, so that a retry need not fit them again."""

from __future__ import annotations

import pickle
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import cloudpickle
import joblib

from ope_lib.check.gate import Checked
from ope_lib.files import write_atomically
from ope_lib.fitting.fitted import Fitted
from ope_lib.fitting.training import Training
from ope_lib.private import remove, remove_stale
from ope_lib.provenance import versions


@dataclass(frozen=True)
class KeptFit:
    """Keeping is only a saving: what cannot be pickled, written or read is fitted anew."""

    path: Path | None

    @classmethod
    def of(cls, checked: Checked, training: Training, folder: Path, run_id: str) -> KeptFit:
        """`folder` must be private, since loading a pickle runs code."""
        remove_stale(folder)
        study = checked.plan.study
        own = [m for m in (study.reward_model, study.propensity_model) if not isinstance(m, str)]
        libraries = versions() | {name: version(name) for name in ("scipy", "numba")}
        with suppress(Exception):
            # The code of a user's estimator can change unseen, so its fits serve one run only.
            estimators = (cloudpickle.dumps(own), run_id) if own else None
            settings = study.model_dump_json(), list(checked.actions), estimators, libraries
            return cls(folder / f"{joblib.hash((training, settings), 'sha1')}.pickle")
        return cls(None)

    def load(self) -> Fitted | None:
        with suppress(Exception):
            if self.path:
                fitted: Fitted = pickle.loads(self.path.read_bytes())
                return fitted
        return None

    def save(self, fitted: Fitted) -> None:
        with suppress(Exception):
            if self.path:
                write_atomically(self.path, cloudpickle.dumps(fitted))

    def discard(self) -> None:
        if self.path:
            remove(self.path)
