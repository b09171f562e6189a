"""Prefect flows."""

import ope_lib.tasks  # noqa: F401  (turns telemetry off before Prefect is imported)
from ope_lib.flows.evaluation import evaluate_flow, validate_flow
from ope_lib.flows.learning import learn_flow
from ope_lib.flows.planning import plan_flow
from ope_lib.flows.replaying import replay_flow

__all__ = ["evaluate_flow", "learn_flow", "plan_flow", "replay_flow", "validate_flow"]
