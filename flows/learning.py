"""From a log to a policy with its verdict, once or on a served study's schedule."""

from datetime import UTC, datetime
from pathlib import Path

from ope_lib import learning_pipeline
from ope_lib.flows.evaluation import failures_delivered
from ope_lib.flows.tracked import served_flow, tracked_flow
from ope_lib.history.served import Served
from ope_lib.learning.learned import Learned
from ope_lib.outputs import POLICY, SQL, OutputFolder
from ope_lib.study import Study
from ope_lib.tasks.announcing import faults_announced
from ope_lib.tasks.learning import LearningTasks, save
from ope_lib.tasks.publishing import publish


@tracked_flow("ope-learn")
def learn_flow(study: Study, out: str | Path | None = None) -> Learned:
    """Learn a policy on part of the log, and judge it on the rest.

    `out` receives policy.json and, for a tree, policy.sql, beside the result and its report.
    """
    with failures_delivered(study, out):
        if out:
            OutputFolder.claim(out, names=()).spare_others([POLICY, SQL])
        return _learn(study, out)


@served_flow("ope-relearn")
def relearn_flow(study: str) -> None:
    """Learn the study's policy again, from the windows so far. Only later ones will judge it.

    Args:
        study: The name of a served study.
    """
    served = Served.named(study)
    with faults_announced(served):
        _learn(served.relearning(datetime.now(UTC)), served.relearned, served=True)


def _learn(study: Study, out: str | Path | None, served: bool = False) -> Learned:
    learned = learning_pipeline.learn(study, LearningTasks())
    if out:
        save(learned, out)
    publish(learned.result, out, "learned", served)
    return learned
