"""A replay's steps as tasks, and its artifacts."""

from __future__ import annotations

from collections.abc import Callable

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from ope_lib import pipeline
from ope_lib.online.page import headline, replay_document
from ope_lib.online.result import Replay
from ope_lib.pipeline import P, R
from ope_lib.report.markdown import escape
from ope_lib.report.pages import render_markdown
from ope_lib.tasks.learning import LearningTasks
from ope_lib.tasks.publishing import artifact_key
from ope_lib.tasks.steps import step


class ReplayTasks(LearningTasks):
    def __call__(self, work: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        # As a task, it would log a verdict that takes the learner for a fixed policy.
        untold = work is pipeline.estimate
        return work(*args, **kwargs) if untold else super().__call__(work, *args, **kwargs)


@step("publish")
def publish_replay(replay: Replay) -> None:
    replay = replay.stored()
    summary = escape(f"{headline(replay)}: {replay.verdict}.")
    curve = [
        {"first_step": each.first, "last_step": each.last, "value": each.value.point}
        | {"lift": each.lift.point, "lift_low": each.lift.low, "lift_high": each.lift.high}
        for each in replay.curve
    ]
    create_table_artifact(curve, artifact_key(replay.name, "replay", "curve"), summary)
    page = render_markdown(replay_document(replay))
    create_markdown_artifact(page, artifact_key(replay.name, "replay"), summary)
