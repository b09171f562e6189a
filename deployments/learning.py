"""`ope learn`: a policy, and its verdict on rows that it never saw."""

from __future__ import annotations

from argparse import Namespace

from ope_lib.deployments.commands import GATE_FAILED, NOT_BETTER, run_study, start_tracking
from ope_lib.deployments.flags import study_from
from ope_lib.deployments.stopping import stoppable
from ope_lib.outputs import POLICY, SQL, OutputFolder
from ope_lib.result import Result
from ope_lib.study import Study


def learn(args: Namespace) -> int:
    result = run_study(study_from(args), args, _learn)
    if not result.gate.passed:
        return GATE_FAILED
    return NOT_BETTER if args.require and result.policy("learned").verdict != "better" else 0


def _learn(study: Study, args: Namespace) -> Result:
    if not args.no_track:
        start_tracking(args.verbose)
        from ope_lib.flows import learn_flow

        return learn_flow(study, args.out).result
    from ope_lib import learning_pipeline

    if args.out:
        OutputFolder.claim(args.out, names=()).spare_others([POLICY, SQL])
    with stoppable():
        learned = learning_pipeline.learn(study)
    if args.out:
        learned.save(args.out)
    return learned.result
