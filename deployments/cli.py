"""The `ope` command. Each subcommand imports what it needs when it runs, so help is quick."""

from __future__ import annotations

import sys
import traceback
from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from importlib.resources import files
from typing import Any, NoReturn

from ope_lib.deployments.flags import add_study_flags
from ope_lib.deployments.stopping import Stopped
from ope_lib.errors import DataError
from ope_lib.online.options import HONOURED, Replaying
from ope_lib.outputs import REPLAY_FILES, RESULT_FILES, OutputFolder
from ope_lib.redact import redact
from ope_lib.study import Study
from ope_lib.study.specs import FORMS

EXAMPLES = sorted(
    file.name.removesuffix(".yaml") for file in (files(__package__) / "examples").iterdir()
)

_DEMO_FOLDER = "ope-demo"
_EXIT_CODES = """\
Exit codes: 0 done; 1 an unexpected fault; 2 wrong usage or unreadable input;
3 the data gate failed; 4 --require was not met."""
_EPILOG = f"""\
A SPEC is one of:
  {", ".join(list(FORMS.values())[:7])},
  {", ".join(list(FORMS.values())[7:9])},
  {", ".join(list(FORMS.values())[9:])}

{_EXIT_CODES}"""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        _claim_folder(argv)
        args = build_parser().parse_args(argv)
        module, function = args.handler.split(":")
        return int(getattr(import_module(f"{__package__}.{module}"), function)(args))
    except Stopped as stop:
        return 128 + int(stop.args[0])
    except KeyboardInterrupt:
        return 130
    except DataError as error:
        _complain(str(error))
        return 2
    except Exception as error:
        if "--verbose" in argv:
            _complain(traceback.format_exc())
        else:
            fault = f"{type(error).__name__}: {error}"
            _complain(f"The run stopped on {fault}\nRun it with --verbose to see where.")
        return 1


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="ope", description="Would a candidate policy beat production, and can you trust that?"
    )
    parser.add_argument("--version", action="version", version=f"ope {version('ope')}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str, **settings: Any) -> ArgumentParser:
        """`handler` is a module of this package and a function in it."""
        sub = commands.add_parser(
            name,
            help=summary,
            description=summary,
            allow_abbrev=False,
            formatter_class=RawDescriptionHelpFormatter,
            **settings,
        )
        sub.set_defaults(handler=handler, scores=None)
        sub.add_argument(
            "--verbose", action="store_true", help="Show Prefect's log and any traceback."
        )
        return sub

    def on_study(name: str, handler: str, summary: str, usage: str) -> ArgumentParser:
        sub = command(name, handler, summary, usage=f"ope {name} {usage} [options]", epilog=_EPILOG)
        _add_run_flags(sub)
        add_study_flags(sub, learning=name == "learn")
        return sub

    with_policy = "LOG... --policy NAME=SPEC"
    evaluate = on_study(
        "evaluate", "commands:evaluate", "Evaluate candidates on a log.", with_policy
    )
    evaluate.add_argument(
        "--scores", metavar="FILE", help="Write each row's scores to this .parquet or .csv file."
    )
    _add_require(evaluate, "all are better, or the pick is")

    on_study("validate", "commands:validate", "Run the data gate alone.", "LOG...")

    summary = "Learn a policy on part of a log, and judge it on the rest."
    learn = on_study("learn", "learning:learn", summary, "LOG... --features COL,...")
    _add_require(learn, "the learned policy is better")

    on_study(
        "plan",
        "planning:plan",
        "Find how long the next log must be, and how to log it.",
        f"{with_policy} --detect LIFT [options]\n"
        "       ope plan --rate RATE --actions N --detect LIFT",
    )

    replay = command(
        "replay",
        "replaying:replay",
        "Replay a log to a policy that keeps learning.",
        usage="ope replay LOG... --learner LEARNER [options]",
        epilog=_EXIT_CODES,
    )
    for name, field in Replaying.model_fields.items():
        default = f" Default: {field.default}." if isinstance(field.default, int | float) else ""
        replay.add_argument(
            f"--{name.replace('_', '-')}",
            default=SUPPRESS,
            required=field.is_required(),
            help=f"{field.description}{default}",
        )
    _add_run_flags(replay)
    _add_require(replay, "it is better")
    add_study_flags(replay, listed=HONOURED)

    demo = command("demo", "demo:demo", "Simulate a log, evaluate it, and compare with the truth.")
    demo.add_argument(
        "example", nargs="?", choices=EXAMPLES, default="banners", help="The kind of log."
    )
    demo.add_argument("--rows", type=int, default=30_000, metavar="N", help="The log's size.")
    _add_run_flags(demo)
    demo.set_defaults(out=_DEMO_FOLDER)

    init = command("init", "commands:init", "Inspect a log and write a study file to edit.")
    init.add_argument(
        "log", nargs="+", metavar="LOG", help="The log's files, folders, globs or URLs."
    )
    init.add_argument("--out", default="study.yaml", metavar="FILE", help="Default: study.yaml.")
    for option in ("action", "query", "sheet", "encoding"):
        init.add_argument(f"--{option}", help=Study.model_fields[option].description)

    report = command("report", "commands:report", "Redraw a stored result, without the data.")
    report.add_argument("result", metavar="RESULT", help="A result.json.")
    report.add_argument(
        "--out", metavar="DIR", help="Folder for report.html; by default the result's."
    )

    backtest = command(
        "backtest",
        "backtest:backtest",
        "Estimate each of two live policies from the other's log.",
        usage="ope backtest NAME=LOG NAME=LOG [--policy NAME=SPEC ...] [options]",
    )
    backtest.add_argument("--json", action="store_true", help="Print the table as JSON.")
    backtest.add_argument("--no-track", action="store_true", help="It never uses Prefect.")
    add_study_flags(backtest)

    serve = command(
        "serve", "operating:serve", "Run studies on their schedules, and from Prefect's UI."
    )
    serve.add_argument("study", nargs="+", metavar="STUDY", help="A study file.")
    serve.add_argument(
        "--port", type=int, metavar="N", help="Of the server that it starts. Default: 4200."
    )

    backfill = command("backfill", "operating:backfill", "Evaluate each window in a range.")
    backfill.add_argument("--start", required=True, metavar="TIME", help="Such as 2026-03-01.")
    backfill.add_argument("--end", metavar="TIME", help="Stop before this time. Default: now.")
    history = command("history", "operating:history", "Show the lift by window, and across them.")
    for sub in (backfill, history):
        sub.add_argument("study", metavar="STUDY", help="A study file.")
        sub.add_argument("--json", action="store_true", help="Print the history as JSON.")
    return parser


def _add_run_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="Folder for the result, its report and more.")
    parser.add_argument("--json", action="store_true", help="Print the result alone, as JSON.")
    parser.add_argument("--no-track", action="store_true", help="Run without Prefect.")


def _add_require(parser: ArgumentParser, condition: str) -> None:
    parser.add_argument("--require", choices=["better"], help=f"Exit with 4 unless {condition}.")


def _claim_folder(argv: Sequence[str]) -> None:
    """Before the other flags are judged, so that no failure leaves an old verdict there."""
    writes = argv and argv[0] in ("evaluate", "validate", "learn", "replay", "demo")
    if writes and not {"-h", "--help"} & {*argv}:
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--out", nargs="?", default=argv[0] == "demo" and _DEMO_FOLDER)
        known, others = parser.parse_known_args(argv)
        if known.out:
            replays = argv[0] == "replay" or (argv[0] == "demo" and "replay" in others)
            OutputFolder.claim(known.out, REPLAY_FILES if replays else RESULT_FILES, others)


def _complain(message: str) -> None:
    # Control characters from a user's file must not reach the terminal.
    text = "".join(char if char.isprintable() or char == "\n" else "?" for char in redact(message))
    print(f"ope: {text}", file=sys.stderr)
