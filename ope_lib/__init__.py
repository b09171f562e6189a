"""Off-policy evaluation: would this policy beat production, and can you trust that?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ope_lib.errors import DataError

if TYPE_CHECKING:
    from ope_lib.backtesting import backtest
    from ope_lib.evaluation import action_scores, evaluate, learn, plan, replay, scores, validate
    from ope_lib.learning.storage import load_policy
    from ope_lib.learning.trees import best_tree
    from ope_lib.models.regressor import RewardRegressor
    from ope_lib.online.result import Replay
    from ope_lib.result import GateError, Result
    from ope_lib.study import Study

__all__ = [
    "DataError",
    "GateError",
    "Replay",
    "Result",
    "RewardRegressor",
    "Study",
    "action_scores",
    "backtest",
    "best_tree",
    "evaluate",
    "learn",
    "load_policy",
    "plan",
    "replay",
    "scores",
    "validate",
]

# Imported on first use, so that `ope --help` does not wait for numpy.
_HOMES = {
    "action_scores": "evaluation",
    "scores": "evaluation",
    "plan": "evaluation",
    "replay": "evaluation",
    "Replay": "online.result",
    "backtest": "backtesting",
    "best_tree": "learning.trees",
    "evaluate": "evaluation",
    "learn": "evaluation",
    "load_policy": "learning.storage",
    "validate": "evaluation",
    "GateError": "result",
    "Result": "result",
    "RewardRegressor": "models.regressor",
    "Study": "study",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ope_lib' has no attribute {name!r}")
    return getattr(import_module(f"ope_lib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
