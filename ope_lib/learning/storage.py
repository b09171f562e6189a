"""policy.json. It can name only our models' own parts, so loading it runs no code from it."""

from __future__ import annotations

import base64
import dataclasses
import io
import json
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

# The classes and functions that a file may name. If one moves, or a field is renamed or dropped,
# raise FORMAT and migrate; a new field needs a default.
_PARTS = {
    "numpy": "add multiply exp clip nan_to_num",
    "ope_lib.learning.policy": "Policy",
    "ope_lib.learning.rules": "Caution Predicted Ranked Greedy Trees",
    "ope_lib.log.kinds": "Clock Kinds",
    "ope_lib.models.additive.basis": "Basis Term Line Gap Levels Product Waves",
    "ope_lib.models.additive.design": "AdditiveModel",
    "ope_lib.models.classifiers": "Classifier _as_functions",
    "ope_lib.models.components": "TextComponents VectorComponents",
    "ope_lib.models.composite": "Constant Rescaled Composite",
    "ope_lib.models.encoding": "Encoder Numbers Codes _labels _marked _nothing _projected _text "
    "_vectors",
    "ope_lib.models.fast_prediction.linear": "FastLinear",
    "ope_lib.models.multinomial": "Multinomial",
    "ope_lib.models.preprocessing": "AsCodes Layout _indicate _decode",
    "ope_lib.models.propensity": "PropensityModel",
    "ope_lib.models.scaling": "Scale",
    "ope_lib.models.sklearn_adapter": "PlainModel",
    "ope_lib.models.stack.kernel_ridge": "KernelRidge Expansion",
    "ope_lib.models.stack.logistic": "Link Correction",
    "ope_lib.models.stack.stacking": "Stack",
}
PARTS = [f"{module}:{name}" for module, names in _PARTS.items() for name in names.split()]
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
        case "function" if content in PARTS:
            return named(content)
        case _ if kind in PARTS and dataclasses.is_dataclass(named(kind)):
            return named(kind)(**{name: _built(item) for name, item in content.items()})
    raise ValueError(f"it holds {content if kind == 'function' else kind}")


def named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)
