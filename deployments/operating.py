"""`ope serve`, `ope backfill` and `ope history`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from rich.console import Console

from ope_lib.deployments.commands import GATE_FAILED, UNUSABLE, print_utf8, set_up_prefect
from ope_lib.errors import DataError, in_full
from ope_lib.history.served import STUDIES, Served
from ope_lib.history.trend import trend_of
from ope_lib.history.views import print_trend
from ope_lib.history.visits import backfill_windows
from ope_lib.history.wording import without_flags
from ope_lib.result import GateError
from ope_lib.study import Study
from ope_lib.words.text import plain


def serve(args: Namespace) -> int:
    set_up_prefect(args.verbose)
    from ope_lib.deployments import service

    service.serve(args.study, args.port)
    return 0


def backfill(args: Namespace) -> int:
    served, asked = Served.load(args.study), Study.build(start=args.start, end=args.end)
    assert asked.start is not None
    windows = backfill_windows(served, asked.start, asked.end)
    os.environ[STUDIES] = str(served.path)
    set_up_prefect(args.verbose)
    from ope_lib.flows.served import EMPTY, run_flow
    from ope_lib.flows.server.connection import connected
    from ope_lib.tasks.announcing import refusals_announced

    code, name = 0, served.study.name
    # A candidate's own function may print.
    with redirect_stdout(sys.stderr), connected(), refusals_announced(served):
        for window in windows:
            state = run_flow.under(name, study=name, start=window.start, end=window.end)
            try:
                with in_full():
                    state.result()
                outcome = "empty" if state.name == EMPTY else "evaluated"
            except GateError:
                outcome, code = "failed the gate", code or GATE_FAILED
            except DataError as error:
                outcome, code = plain(without_flags(str(error))), UNUSABLE
            print(f"{window.label(served.study.timezone)}: {outcome}")
    _show(served, args.json)
    return code


def history(args: Namespace) -> int:
    _show(Served.load(args.study), args.json)
    return 0


def _show(served: Served, as_json: bool) -> None:
    trend = trend_of(served, served.store.records())
    if as_json:
        print_utf8(trend.model_dump_json(indent=2))
        return
    console = Console()
    print_trend(trend, console)
    if runs := [run for run in trend.runs if run.status != "empty"]:
        report = f"Latest report: {runs[-1].folder}{os.sep}report.html"
        console.print(report, markup=False, highlight=False, soft_wrap=True)
