"""Rewards in a table of their own: joining it, and making sure that none is lost on the way."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.errors import DataError
from ope_lib.gate.rule import shown
from ope_lib.log.decisions import numbers_and_blanks
from ope_lib.log.formats import read_table
from ope_lib.log.join import Joined, join
from ope_lib.log.labels import Labels, to_keys
from ope_lib.log.spill import database
from ope_lib.log.table import Batch, Table
from ope_lib.result_fields import Check
from ope_lib.study import Study

STRAYS = 0.02  # the share of rewards that may be those of decisions just outside the log
_INSPECTED = 20_000  # ids, on each side


def read_rewards(study: Study, scratch: Path) -> Table | None:
    if study.reward_file is None:
        return None
    if study.id is None:
        raise DataError("A reward file is joined to the log by id. Name that column with --id.")
    rewards = read_table([study.reward_file], study, scratch, is_log=False)
    if not any(map(rewards.find, study.reward_columns)):
        rewards.require(study.reward_columns[0])
    if not rewards.rows:
        raise DataError(f"{rewards.name} has no rows. Export the rewards again.")
    return rewards


def metrics_in(rewards: Table | None, study: Study) -> tuple[str, ...]:
    return tuple(metric for metric in study.reward_columns if rewards and metric in rewards.columns)


def join_rewards(log: Table, rewards: Table, study: Study, scratch: Path) -> Joined:
    def payload(batch: Batch) -> pd.DataFrame:
        columns: dict[str, np.ndarray] = {}
        for metric in metrics_in(rewards, study):
            place = study.reward_columns.index(metric)
            columns[f"value{place}"], columns[f"blank{place}"] = numbers_and_blanks(batch, metric)
        return pd.DataFrame(columns)

    return join(log, rewards, [str(study.id)], payload, scratch)


def unmatched_rewards(log: Table, rewards: Table, study: Study, scratch: Path) -> list[Check]:
    """A reward that misses its decision leaves that with --missing-reward in its place.

    A window sees only some decisions, so there an id is known to be wrong only by its spelling.
    """
    column, theirs = str(study.id), rewards.require(str(study.id))
    ours = (pd.DataFrame({"key": to_keys(b.frame[column])}) for b in log.batches([column]))
    keys = (
        pd.DataFrame({"row": b.rows, "key": to_keys(b.frame[theirs])})
        for b in rewards.batches([theirs])
    )
    with database(scratch, log=ours, rewards=keys) as connection:
        connection.sql("SELECT row FROM rewards ANTI JOIN log USING (key)").create_view("lost")
        count = connection.sql("SELECT count(*) FROM lost").fetchall()[0][0]
        some = connection.sql(f"FROM lost ORDER BY hash(row) LIMIT {_INSPECTED}").fetchnumpy()[
            "row"
        ]
    if not count:
        return []
    lost = pd.concat(
        _ids(b.where(np.isin(b.rows, some)), theirs) for b in rewards.batches([theirs])
    )
    loose, misspelled, styles = _loosely(lost), np.zeros(len(lost), bool), set()
    rounded = _rounded(lost)
    for batch in log.batches([column]):
        ids = _ids(batch, column)
        misspelled |= loose.isin(_loosely(ids))
        styles |= set(ids.iloc[:: 1 + log.rows // _INSPECTED].map(_style))
        rounded = rounded and not _rounded(ids.iloc[:_INSPECTED])
    foreign = ~lost.map(_style).isin(styles).to_numpy() | rounded
    strays = max(STRAYS * rewards.rows, rewards.rows > 1)
    if misspelled.any() or foreign.mean() * count > strays:
        lost = lost[misspelled if misspelled.any() else foreign]
        remedy = "The two files spell ids differently. Spell them alike."
    elif count > strays and not (study.start or study.end):
        remedy = "If their decisions are in the log, spell the ids alike. If not, take them out."
    else:
        return []
    example = f"{rewards.locate(int(lost.index[0]))}: {shown(lost.iloc[0])}"
    return [
        Check(
            name="rewards match the log",
            status="fail",
            message=f"{count:,} of the {rewards.rows:,} rows of {rewards.name} have no id of the "
            f"log (first: {example}), so their rewards would be lost.",
            remedy=remedy,
            column=column,
            rows=count,
            example=example,
        )
    ]


def _ids(batch: Batch, column: str) -> pd.Series:
    labels = Labels.of(batch.frame[column])
    return pd.Series(labels.names.array.take(labels.codes, allow_fill=True), batch.rows).fillna("")


def _loosely(ids: pd.Series) -> pd.Series:
    """Without what exports change: letter case, marks around it and leading zeros."""
    return ids.str.lower().str.strip("{}'\"#=").str.lstrip("0")


def _rounded(ids: pd.Series) -> bool:
    """Whether long numbers have been through a spreadsheet, or a float, which keep 15 digits."""
    long = ids[ids.str.fullmatch(r"\d{17,}")]
    lossless = long.map(lambda text: text.endswith("00") or int(float(text)) == int(text))
    return len(long) >= 5 and lossless.mean() > 0.9


def _style(label: str) -> frozenset[str]:
    """The kinds of character in it."""
    return frozenset(re.sub("[A-Z]", "A", re.sub("[a-z]", "a", re.sub(r"\d", "0", label))))
