"""`ope plan`: how long the next log must be, and how to log it."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import redirect_stdout

from rich.console import Console

from ope_lib import pipeline
from ope_lib.deployments.commands import GATE_FAILED, set_up_prefect
from ope_lib.deployments.flags import study_from
from ope_lib.deployments.progress import progress_bar
from ope_lib.deployments.stopping import stoppable
from ope_lib.report.terminal import print_result
from ope_lib.result import GateError


def plan(args: Namespace) -> int:
    study = study_from(args)
    try:
        with redirect_stdout(sys.stderr), progress_bar():
            if args.no_track:
                with stoppable():
                    found = pipeline.plan(study, out=args.out)
            else:
                set_up_prefect(args.verbose)
                from ope_lib.flows import plan_flow

                found = plan_flow(study, args.out)
    except GateError as failure:
        print_result(failure.result, Console(stderr=True))
        return GATE_FAILED
    text = found.to_json() if args.json else str(found)
    sys.stdout.buffer.write(f"{text}\n".encode())
    return 0
