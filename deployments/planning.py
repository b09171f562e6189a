"""`ope plan`: how long the next log must be, and how to log it."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import redirect_stdout

from ope_lib import pipeline
from ope_lib.deployments.commands import gate_stops, print_utf8, set_up_prefect
from ope_lib.deployments.flags import study_from
from ope_lib.deployments.progress import progress_bar
from ope_lib.deployments.stopping import stoppable


@gate_stops
def plan(args: Namespace) -> int:
    study = study_from(args)
    with redirect_stdout(sys.stderr), progress_bar():
        if args.no_track:
            with stoppable():
                found = pipeline.plan(study, out=args.out)
        else:
            set_up_prefect(args.verbose)
            from ope_lib.flows import plan_flow

            found = plan_flow(study, args.out)
    print_utf8(found.to_json() if args.json else str(found))
    return 0
