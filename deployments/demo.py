"""`ope demo`: simulate a log, run its example study, and show the estimates beside the truth."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from rich.console import Console
from rich.table import Table

from ope_lib.deployments.commands import GATE_FAILED, gate_stops, judge, run_study
from ope_lib.deployments.replaying import run_replay
from ope_lib.errors import DataError
from ope_lib.files import holds, local, write_atomically, writing
from ope_lib.online.options import Replaying
from ope_lib.result import Result
from ope_lib.simulate.examples import EXAMPLES, true_values
from ope_lib.simulate.online import DEMO_LEARNER, demo_log, demo_truth
from ope_lib.study.file import make_study
from ope_lib.words.formatting import with_span

FEWEST_ROWS, MOST_ROWS = 100, 5_000_000
LIVE_STEPS = 50_000  # in all, for a learner's truth


@gate_stops
def demo(args: Namespace) -> int:
    if not FEWEST_ROWS <= args.rows <= MOST_ROWS:
        raise DataError(f"--rows is {args.rows:,}. Choose from {FEWEST_ROWS} to {MOST_ROWS:,}.")
    study = write_example(args.example, local(args.out), args.rows)
    if args.example == "replay":
        return _replay(study, args)
    result = run_study(make_study(study), args, judge)
    if not result.gate.passed:
        return GATE_FAILED
    if not args.json:
        console = Console()
        console.print(_beside_truth(result, true_values(args.example)))
        console.print(
            f"Run it again with: ope evaluate --study {study}", markup=False, soft_wrap=True
        )
    return 0


def _replay(study: Path, args: Namespace) -> int:
    found = run_replay(make_study(study), Replaying(learner=DEMO_LEARNER), args)
    if found.steps and not args.json:
        runs = min(max(LIVE_STEPS // found.steps, 5), 200)
        print(
            f"\nThe log is simulated, so the truth is known. Run live {runs} times, the learner "
            f"earns {demo_truth(found.steps, runs):#.3g} over these steps. The replay says "
            f"{with_span(found.value)}.\n"
            f"Run it again with: ope replay --study {study} --learner {DEMO_LEARNER}"
        )
    return 0


def write_example(example: str, folder: Path, rows: int, seed: int = 0) -> Path:
    """Write the simulated log and its study file, and return the latter."""
    simulation = (EXAMPLES | {"replay": demo_log})[example](rows, seed)
    tables = {f"{example}-log.csv": simulation.log, **simulation.tables}
    contents = {folder / name: table.to_csv(index=False).encode() for name, table in tables.items()}
    study = folder / f"{example}.yaml"
    options = (files(__package__) / "examples" / study.name).read_bytes()
    stamped = contents | {study: options + _stamp(contents.values())}
    if not _untouched(study, options, list(contents)):
        for path, content in stamped.items():
            if os.path.lexists(path) and not (holds(path, content) or holds(path, options)):
                raise DataError(
                    f"{path} exists, and is not as the demo wrote it. Move it, or name another "
                    "folder with --out."
                )
    for path, content in stamped.items():
        write_atomically(path, content)
    return study


def _stamp(tables: Iterable[bytes]) -> bytes:
    """Lets a later demo, of any size, know these files for its own."""
    return f"# Written by ope demo: {sha256(b''.join(tables)).hexdigest()[:16]}\n".encode()


def _untouched(study: Path, options: bytes, tables: list[Path]) -> bool:
    with writing(study.parent):
        present = all(path.is_file() for path in [study, *tables])
        return present and holds(study, options + _stamp(map(Path.read_bytes, tables)))


def _beside_truth(result: Result, truth: dict[str, float]) -> Table:
    table = Table("Candidate", "Estimator", "Estimate", "95% interval", "Truth", box=None)
    table.title, table.title_justify = "\nThe log is simulated, so the truth is known", "left"
    for row in result.to_frame().dropna(subset="value").itertuples():
        has_interval = row.value_low <= row.value_high
        table.add_row(
            row.policy,
            row.estimator,
            f"{row.value:#.4g}",
            f"{row.value_low:#.4g} to {row.value_high:#.4g}" if has_interval else "",
            f"{truth[row.policy]:#.4g}",
            style="bold" if isinstance(row.verdict, str) else "dim",
        )
    return table
