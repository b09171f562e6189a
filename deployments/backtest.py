"""`ope backtest`: each estimator's error against what two live policies really earned."""

from __future__ import annotations

from argparse import Namespace

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ope_lib import backtesting
from ope_lib.deployments.commands import gate_stops
from ope_lib.deployments.flags import by_name, study_from
from ope_lib.deployments.progress import progress_bar
from ope_lib.deployments.stopping import stoppable
from ope_lib.words.text import counted


@gate_stops
def backtest(args: Namespace) -> int:
    logs = by_name("log", vars(args).pop("log", []))
    with stoppable(), progress_bar():
        errors = backtesting.backtest(logs, study=study_from(args))
    if args.json:
        print(errors.to_json(orient="records", indent=2, double_precision=15))
        return 0
    console = Console()
    for _, rows in errors.groupby(["policy", "metric"], sort=False):
        console.print(_heading(rows.iloc[0]), _table(rows), "")
    return 0


def _heading(row: pd.Series) -> Text:
    lines = [
        f"{row.policy!r} earned {row.live:#.4g} of {row.metric!r} "
        f"({row.live_low:#.4g} to {row.live_high:#.4g})."
    ]
    if row.rows_left_out:
        lines.append(f"Left out of the other log: {counted(row.rows_left_out, 'row')}.")
    if not row.given:
        lines.append("It was learned from its own log; for less error, give it with --policy.")
    if row.verdict == "unreliable":
        lines.append("The audit finds the other log unreliable for it.")
    return Text("\n".join(lines))


def _table(rows: pd.DataFrame) -> Table:
    table = Table("Estimator", "Estimate", "Interval", "Error", "Within noise", box=None)
    for row in rows.dropna(subset="estimate").sort_values("error", key=abs).itertuples():
        table.add_row(
            Text(row.estimator),
            f"{row.estimate:#.4g}",
            f"{row.low:#.4g} to {row.high:#.4g}" if row.low <= row.high else "",
            f"{row.relative_error:+.1%}" if row.live else f"{row.error:+.4g}",
            {True: "yes", False: "no"}.get(row.within_noise, ""),
        )
    return table
