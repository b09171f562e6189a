"""The steps that learning adds to an evaluation, each a task."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ope_lib import learning_pipeline, pipeline
from ope_lib.learning.fitting import FittedPolicies
from ope_lib.learning.learned import Learned
from ope_lib.learning_pipeline import Parted
from ope_lib.models.crossfit.nuisances import Nuisances
from ope_lib.models.crossfit.training import Training
from ope_lib.pipeline import Gated, P, R
from ope_lib.report.learned import answer
from ope_lib.tasks.evaluation import Tasks, sample
from ope_lib.tasks.steps import say, step


class LearningTasks(Tasks):
    def __call__(self, work: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        own: Callable[P, R] | None = _OWN.get(work)
        return own(*args, **kwargs) if own else super().__call__(work, *args, **kwargs)


@step("hold out")
def hold_out(gated: Gated) -> Parted:
    parted = learning_pipeline.hold_out(gated)
    training, held = (part.result.rows.used for part in (parted.training, parted.held_out))
    say(f"Keeps {training:,} rows to learn from, and {held:,} to judge on.")
    return parted


@step("fit the policy")
def fit_policy(parted: Parted, training: Training, models: list[Nuisances]) -> FittedPolicies:
    fitted = learning_pipeline.fit_policy(parted, training, models)
    say(f"The policy's class is {fitted.policy_class}.")
    return fitted


@step("describe the policy")
def describe_policy(*findings: Any) -> Learned:
    learned = learning_pipeline.describe_policy(*findings)
    say(" ".join(answer(learned.result)))
    return learned


@step("save")
def save(learned: Learned, out: str | Path) -> None:
    learned.save(out)


_OWN: dict[Any, Callable[..., Any]] = {
    pipeline.sample: sample,  # with no cache, which holds the folds of one sample
    learning_pipeline.hold_out: hold_out,
    learning_pipeline.fit_policy: fit_policy,
    learning_pipeline.describe_policy: describe_policy,
}
