"""From a log and a learner to a published replay."""

from pathlib import Path

from ope_lib.flows.evaluation import failures_delivered
from ope_lib.flows.tracked import tracked_flow
from ope_lib.online import steps
from ope_lib.online.options import Replaying
from ope_lib.online.result import Replay
from ope_lib.study import Study
from ope_lib.tasks.replaying import ReplayTasks, publish_replay


@tracked_flow("ope-replay")
def replay_flow(study: Study, how: Replaying, out: str | Path | None = None) -> Replay:
    """Would this learner beat production? `out` receives replay.json and replay.html.

    Text names only an example learner here, so that parameters from a form can load no learner.
    """
    with failures_delivered(study, None):
        found = steps.replay_log(study, how, ReplayTasks(), out)
    publish_replay(found)
    return found
