"""Candidates that are saved in a file: a skops model, or an object in Python source."""

from __future__ import annotations

import re
import sys
from importlib import import_module
from pathlib import Path
from runpy import run_path
from typing import Any

from ope_lib.errors import DataError
from ope_lib.redact import private

# The parts of scikit-learn that only compute. Others, such as datasets and utils, reach files.
_MODEL_CODE = re.compile(
    r"sklearn\.(?:_loss|calibration|cluster|compose|covariance|decomposition|ensemble"
    r"|feature_selection|gaussian_process|impute|linear_model|manifold|metrics|mixture"
    r"|model_selection|multiclass|neighbors|neural_network|pipeline|preprocessing|svm|tree)"
    r"(?:\._\w+|\.kernels|\.pairwise|\.predictor|\.loss|\.link)*"
)
_MODEL_FUNCTIONS = ("sklearn.cluster", "sklearn.feature_selection", "sklearn.metrics")
_HELPERS = re.compile(
    r"functools\.partial"  # skops lists the function in it too
    r"|numpy\.(?:dtype|dtypes\.\w+DType|mean)"
    r"|scipy\.interpolate\._bsplines\._?BSpline"
    r"|scipy\._(?:lib|external)\.array_api_compat\.numpy\._aliases\.asarray"
    r"|sklearn\.utils\.(?:_bunch\.Bunch|validation\.check_array)"
)


def load_skops(path: str) -> Any:
    try:
        return skops_model(Path(path).read_bytes(), path)
    except OSError as error:
        raise DataError(f"Cannot read {path} as a skops file: {error.strerror}.") from None


def skops_model(content: bytes, path: str) -> Any:
    import skops.io

    try:
        unknown = skops.io.get_untrusted_types(data=content)
        foreign = [name for name in unknown if not _is_model_code(name)]
        if not foreign:
            return skops.io.loads(content, trusted=unknown)
    except Exception as error:
        raise DataError(f"Cannot read {path} as a skops file: {private(error, 400)}") from None
    raise DataError(
        f"{path} holds {', '.join(foreign)}, which could run code when loaded. If you trust it, "
        "load it yourself and pass the model from Python."
    )


def _is_model_code(name: str) -> bool:
    """A module also answers for all that it imports, so the name must be defined there."""
    module, _, attribute = name.rpartition(".")
    if not _MODEL_CODE.fullmatch(module):
        return bool(_HELPERS.fullmatch(name))
    found = getattr(import_module(module), attribute, None)
    is_own = getattr(found, "__module__", None) == module
    return is_own and (isinstance(found, type) or module.startswith(_MODEL_FUNCTIONS))


def load_object(reference: str) -> Any:
    """`package.module:name` or `path/to/file.py:name`."""
    home, _, name = reference.rpartition(":")
    if not home:
        raise DataError(f"Write {reference!r} as python:FILE.py:NAME or python:MODULE:NAME.")
    in_file = home.endswith(".py")
    folder = str(Path(home).absolute().parent if in_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # for the modules that lie beside it
    try:
        return run_path(home)[name] if in_file else getattr(import_module(home), name)
    except (Exception, SystemExit) as error:
        raise DataError(
            f"Cannot load {name!r} from {home} ({type(error).__name__}: {private(error, 400)}). "
            "Check that it defines this name, and can be imported."
        ) from None
