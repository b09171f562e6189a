"""From what the user names to a fresh learner for each run. Their own object is never changed."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from ope_lib.errors import DataError
from ope_lib.online.learners import Action, EpsilonGreedy, Learner, Thompson
from ope_lib.policies.loading import load_object
from ope_lib.redact import private
from ope_lib.study import describe

METHODS = "probabilities(context, actions) and update(context, action, reward, probability)"


def imported(given: Any) -> Any:
    """The object that MODULE:OBJECT or FILE.py:OBJECT names. Anything else stays as it is."""
    if not isinstance(given, str) or ":" not in given or _family(given) in _EXAMPLES:
        return given
    return load_object(given.strip().removeprefix("python:"))


def prototype(given: Any, lower_is_better: bool) -> Any:
    """A learner, or what makes one. Text names an example here, and never code."""
    if not isinstance(given, str):
        return given if callable(given) else _checked(given)
    try:
        numbers = map(float, given.split(":")[1:])
        return _EXAMPLES[_family(given)](*numbers, lower_is_better=lower_is_better)
    except (KeyError, TypeError, ValueError):
        raise DataError(
            f"There is no learner {given!r}. Give epsilon-greedy:SHARE with a share from 0 to 1, "
            "thompson, or an object, which `ope replay` takes as MODULE:OBJECT or FILE.py:OBJECT."
        ) from None


def fresh(source: Any, actions: Sequence[Action], seed: int) -> Learner:
    is_maker = isinstance(source, type) or (callable(source) and not hasattr(source, "update"))
    try:
        learner: Learner = source() if is_maker else deepcopy(source)
        if callable(start := getattr(learner, "start", None)):
            start(actions, seed)
    except (Exception, SystemExit) as error:
        raise DataError(
            f"Cannot start a new {describe(source)} ({type(error).__name__}: "
            f"{private(error, 400)}). Give an object that can be copied, or a function with no "
            "arguments that makes one."
        ) from error
    return _checked(learner)


def _checked(learner: Learner) -> Learner:
    if not all(callable(getattr(learner, name, None)) for name in ("probabilities", "update")):
        raise DataError(f"{describe(learner)} is no learner. It needs the methods {METHODS}.")
    return learner


_EXAMPLES: dict[str, Any] = {"epsilon-greedy": EpsilonGreedy, "thompson": Thompson}


def _family(spec: str) -> str:
    return spec.partition(":")[0].strip().lower().replace("_", "-")
