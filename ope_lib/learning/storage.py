"""policy.json. It can name only our models' own parts, so loading it runs no code from it."""

from __future__ import annotations

import base64
import dataclasses
import io
import json
import re
from functools import partial
from importlib import import_module
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import pandas as pd

from ope_lib.errors import DataError
from ope_lib.files import local
from ope_lib.learning.policy import Policy
from ope_lib.learning.trees import Tree
from ope_lib.outputs import POLICY
from ope_lib.policies.loading import skops_model

FORMAT = 1

# Stored files hold these names: if one moves or its fields change, raise FORMAT and migrate.
_CLASSES = re.compile(
    r"ope_lib\.(models\.(?!crossfit)[\w.]+|learning\.(policy|rules)|log\.kinds):\w+"
)
_FUNCTIONS = {
    *(f"numpy:{name}" for name in ("add", "multiply", "exp", "clip", "nan_to_num")),
    *(f"ope_lib.models.encoding:{name}" for name in ("_labels", "_marked", "_nothing")),
    *(f"ope_lib.models.encoding:{name}" for name in ("_projected", "_text", "_vectors")),
    *(f"ope_lib.models.preprocessing:{name}" for name in ("_indicate", "_decode")),
    "ope_lib.models.classifiers:_as_functions",
}
_METHODS = {"Kinds.numbers", "Kinds.words", "Scale.standardise", "Scale.fill"}


def policy_json(policy: Policy) -> str:
    text = json.dumps({"ope_policy": FORMAT, "policy": _plain(policy)}, indent=1, allow_nan=False)
    try:
        _built(json.loads(text)["policy"])
    except (DataError, ValueError) as error:
        raise DataError(
            f"The policy cannot be stored as plain data ({error}). Use scikit-learn's own "
            "estimators, or keep it with pickle."
        ) from None
    return text


def load_policy(path: str | Path) -> Policy:
    """From a policy.json, or the folder that holds it."""
    path = local(path) / POLICY if local(path).is_dir() else local(path)
    try:
        stored = json.loads(path.read_bytes())
        if (format := stored["ope_policy"]) > FORMAT:
            raise DataError(f"{path} has format {format}. Upgrade ope to read it.")
        if isinstance(policy := _built(stored["policy"]), Policy):
            return policy
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    except DataError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ImportError, RecursionError):
        pass
    raise DataError(f"{path} is not a policy.json that this ope can read. Learn the policy again.")


def _plain(value: Any) -> Any:
    """JSON's own values stand for themselves, and any other is an object with one key, its kind."""
    match value:
        case np.ndarray() | np.generic():
            np.save(file := io.BytesIO(), value, allow_pickle=False)
            return {"array": base64.b64encode(file.getvalue()).decode()}
        case float() if not np.isfinite(value):
            return _plain(np.float64(value))
        case None | bool() | int() | float() | str():
            return value
        case list():
            return list(map(_plain, value))
        case tuple() | range() | frozenset():
            return {"tuple": list(map(_plain, value))}
        case dict():
            return {"dict": [[_plain(key), _plain(item)] for key, item in value.items()]}
        case pd.Index():
            return {"labels": value.astype("str").tolist()}
        case pd.CategoricalDtype():
            return None  # models read a category by its labels
        case Tree():
            return {"tree": value.model_dump(mode="json")}
        case partial():
            return {"partial": _plain([value.func, list(value.args), value.keywords])}
        case MethodType():
            return {"method": [_plain(value.__self__), value.__name__]}
    if type(value).__name__ == "FastTrees":  # compiled code would trust its indices
        return _plain(value.plain)
    if dataclasses.is_dataclass(value):
        fields = {
            field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
        return {f"{type(value).__module__}:{type(value).__name__}": fields}
    if hasattr(value, "get_params"):
        import skops.io

        return {"skops": base64.b64encode(skops.io.dumps(value, compression=8)).decode()}
    return {"function": f"{getattr(value, '__module__', 'numpy')}:{value.__name__}"}


def _built(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return list(map(_built, stored)) if isinstance(stored, list) else stored
    ((kind, content),) = stored.items()
    match kind:
        case "array":
            return np.lib.format.read_array(io.BytesIO(base64.b64decode(content)))[()]
        case "tuple":
            return tuple(_built(content))
        case "dict":
            return dict(_built(content))
        case "labels":
            return pd.Index(content, dtype="str")
        case "tree":
            return Tree.model_validate(content)
        case "partial":
            function, arguments, keywords = _built(content)
            return partial(function, *arguments, **keywords)
        case "method":
            owner, name = _built(content)
            if f"{type(owner).__name__}.{name}" in _METHODS:
                return getattr(owner, name)
        case "skops":
            return skops_model(base64.b64decode(content), "The policy")
        case "function" if content in _FUNCTIONS:
            return _named(content)
        case _ if _CLASSES.fullmatch(kind):
            found = _named(kind)
            if kind.startswith(f"{found.__module__}:") and dataclasses.is_dataclass(found):
                return _named(kind)(**{name: _built(item) for name, item in content.items()})
    raise ValueError(f"it holds a {kind} that is not among ope's own")


def _named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)
