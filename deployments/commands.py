"""The subcommands that work on one log or one result."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from ope_lib.deployments.flags import study_from
from ope_lib.deployments.progress import progress_bar
from ope_lib.deployments.stopping import stoppable
from ope_lib.errors import DataError
from ope_lib.files import holds, local, write_atomically
from ope_lib.outputs import REPORT, RESULT, OutputFolder
from ope_lib.result import GateError, Result
from ope_lib.study import Study

UNUSABLE, GATE_FAILED, NOT_BETTER = 2, 3, 4


def evaluate(args: Namespace) -> int:
    result = run_study(study_from(args), args, judge)
    if not result.gate.passed:
        return GATE_FAILED
    return NOT_BETTER if args.require and not result.all_better else 0


def validate(args: Namespace) -> int:
    return 0 if run_study(study_from(args), args, _gate).gate.passed else GATE_FAILED


def init(args: Namespace) -> int:
    from ope_lib.draft import draft_study

    path = local(args.out)
    reading = {"query": args.query, "sheet": args.sheet, "encoding": args.encoding}
    with stoppable():
        draft = draft_study(args.log, path.absolute().parent, args.action, **reading).encode()
    if os.path.lexists(path) and not holds(path, draft):
        raise DataError(f"{path} exists already. Name another file with --out.")
    write_atomically(path, draft)
    print(f"Wrote {path}. Edit it, then run: ope evaluate --study {path}")
    return 0


def report(args: Namespace) -> int:
    path = local(args.result)
    result, folder = Result.load(path), local(args.out or (path if path.is_dir() else path.parent))
    if (folder / RESULT).exists() and Result.load(folder) != result:
        raise DataError(f"{folder} holds another run's {RESULT}. Name another folder with --out.")
    OutputFolder(folder).write({REPORT: result.to_html()})
    _show(result, folder / REPORT)
    return 0


def run_study(study: Study, args: Namespace, work: Callable[[Study, Namespace], Result]) -> Result:
    """Do the work, and show its result, also of a failed gate."""
    # A candidate's own function may print, and standard output is for the result.
    with redirect_stdout(sys.stderr), progress_bar():
        try:
            result = work(study, args)
        except GateError as failure:
            result = failure.result
    if args.no_track and args.out:
        result.save(args.out)
    if args.json:
        print_utf8(result.to_json())
    else:
        _show(result, Path(args.out, REPORT) if args.out else None)
    if args.json and not result.gate.passed:  # with the bad values, which the JSON withholds
        _show(result, None, to_stderr=True)
    return result


def gate_stops(command: Callable[[Namespace], int]) -> Callable[[Namespace], int]:
    """For a command whose own output is no Result, so that a failed gate cannot stand in for it."""

    def stopping(args: Namespace) -> int:
        try:
            return command(args)
        except GateError as failure:
            _show(failure.result, None, to_stderr=True)
            return GATE_FAILED

    return stopping


def print_utf8(text: str) -> None:
    """Whatever the terminal's encoding, since programs read it."""
    sys.stdout.buffer.write(f"{text}\n".encode())
    sys.stdout.flush()


def set_up_prefect(verbose: bool) -> None:
    """Call this before Prefect is imported, which is when it reads its settings."""
    if not verbose:  # the log still goes to Prefect's UI
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL", "CRITICAL")
    import_module("ope_lib.tasks")  # which turns telemetry off


def start_tracking(verbose: bool) -> None:
    set_up_prefect(verbose)
    from ope_lib.flows.server.connection import warm_up

    warm_up()


def judge(study: Study, args: Namespace) -> Result:
    if args.no_track:
        from ope_lib import pipeline

        with stoppable():
            return pipeline.evaluate(study, scores=args.scores)
    start_tracking(args.verbose)
    from ope_lib.flows import evaluate_flow

    return evaluate_flow(study, args.out, args.scores)


def _gate(study: Study, args: Namespace) -> Result:
    if args.no_track:
        from ope_lib import evaluation

        with stoppable():
            return evaluation.validate(study=study)
    start_tracking(args.verbose)
    from ope_lib.flows import validate_flow

    return validate_flow(study, args.out)


def _show(result: Result, page: Path | None, to_stderr: bool = False) -> None:
    from rich.console import Console

    from ope_lib.report.terminal import print_result

    console = Console(stderr=to_stderr)
    print_result(result, console)
    if page:
        console.print(f"Report: {page}", markup=False, highlight=False, soft_wrap=True)
