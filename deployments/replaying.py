"""`ope replay`: how a policy that keeps learning would have done."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import redirect_stdout

from ope_lib.deployments.commands import NOT_BETTER, gate_stops, print_utf8, start_tracking
from ope_lib.deployments.flags import study_from
from ope_lib.deployments.progress import progress_bar
from ope_lib.deployments.stopping import stoppable
from ope_lib.files import local
from ope_lib.online import steps
from ope_lib.online.copies import imported
from ope_lib.online.options import Replaying
from ope_lib.online.result import Replay
from ope_lib.outputs import REPLAY_PAGE
from ope_lib.study import Study


@gate_stops
def replay(args: Namespace) -> int:
    given = {name: value for name, value in vars(args).items() if name in Replaying.model_fields}
    found = run_replay(study_from(args), Replaying.build(**given), args)
    return NOT_BETTER if args.require and found.verdict != "better" else 0


def run_replay(study: Study, how: Replaying, args: Namespace) -> Replay:
    """Run it, and show it."""
    with redirect_stdout(sys.stderr), progress_bar():
        how = how.model_copy(update={"learner": imported(how.learner)})
        if args.no_track:
            with stoppable():
                found = steps.replay_log(study, how, out=args.out)
        else:
            start_tracking(args.verbose)
            from ope_lib.flows import replay_flow

            found = replay_flow(study, how, args.out)
    page = f"\nReport: {local(args.out) / REPLAY_PAGE}" if args.out else ""
    print_utf8(found.to_json() if args.json else f"{found}{page}")
    return found
