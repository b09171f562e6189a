"""`ope demo`: simulate a log, run its example study, and show the estimates beside the truth."""

from __future__ import annotations

from argparse import Namespace
from importlib.resources import files
from pathlib import Path

from rich.console import Console
from rich.table import Table

from ope_lib.deployments.commands import GATE_FAILED, run_study
from ope_lib.errors import DataError
from ope_lib.files import write_atomically
from ope_lib.result import Result
from ope_lib.simulate.examples import EXAMPLES, true_values
from ope_lib.study_file import make_study

FEWEST_ROWS, MOST_ROWS = 100, 5_000_000


def demo(args: Namespace) -> int:
    if not FEWEST_ROWS <= args.rows <= MOST_ROWS:
        raise DataError(f"--rows is {args.rows:,}. Choose from {FEWEST_ROWS} to {MOST_ROWS:,}.")
    args.out = args.out or "ope-demo"
    study = write_example(args.example, Path(args.out), args.rows)
    result = run_study(make_study(study), args)
    if not result.gate.passed:
        return GATE_FAILED
    if not args.json:
        console = Console()
        console.print(_beside_truth(result, true_values(args.example)))
        console.print(
            f"Run it again with: ope evaluate --study {study}", markup=False, soft_wrap=True
        )
    return 0


def write_example(example: str, folder: Path, rows: int, seed: int = 0) -> Path:
    """Write the simulated log and its study file, and return the latter."""
    simulation = EXAMPLES[example](rows, seed)
    for name, table in {f"{example}-log.csv": simulation.log, **simulation.tables}.items():
        write_atomically(folder / name, table.to_csv(index=False))
    study = folder / f"{example}.yaml"
    write_atomically(study, (files(__package__) / "examples" / study.name).read_bytes())
    return study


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
