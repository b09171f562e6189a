"""Off-policy evaluation: would this policy beat production, and can you trust that?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ope_lib.errors import DataError, GateError

if TYPE_CHECKING:
    from ope_lib.backtesting import backtest
    from ope_lib.evaluation import evaluate, validate
    from ope_lib.models.regressor import RewardRegressor as RewardRegressor
    from ope_lib.result import Result
    from ope_lib.study import Study

__all__ = ["DataError", "GateError", "Result", "Study", "backtest", "evaluate", "validate"]

# Imported on first use, so that `ope --help` does not wait for numpy.
_HOMES = {
    "backtest": "backtesting",
    "evaluate": "evaluation",
    "validate": "evaluation",
    "Result": "result",
    "RewardRegressor": "models.regressor",
    "Study": "study",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ope_lib' has no attribute {name!r}")
    return getattr(import_module(f"ope_lib.{_HOMES[name]}"), name)
