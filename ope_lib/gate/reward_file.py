"""Rewards in a table of their own: joining it, and making sure that none is lost on the way."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ope_lib.errors import DataError
from ope_lib.gate.rule import MOST_EXAMPLES, shown
from ope_lib.gate.side_tables import STRAYS, unmatched
from ope_lib.log.decisions import numbers_and_blanks
from ope_lib.log.formats import read_table
from ope_lib.log.formats.combine import combine
from ope_lib.log.join import Joined, join
from ope_lib.log.table import Batch, Table
from ope_lib.result_fields import Check
from ope_lib.study import Study

EVENTS = "events"  # a column that counts them, which a file of events need not have


def read_rewards(study: Study, log: Table, scratch: Path) -> Table | None:
    if study.reward_file is None:
        return None
    if study.id is None:
        raise DataError("A reward file is joined to the log by id. Name that column with --id.")
    rewards = read_table([study.reward_file], study, scratch, is_log=False)
    if study.horizon:
        if study.time is None:
            raise DataError("A horizon needs each decision's time. Name that column with --time.")
        # With only ids and times, a lone reward can mean nothing but their count.
        bare = len(rewards.named_columns) == 2 and len(study.reward_columns) == 1
        name = study.reward_columns[0] if bare else EVENTS
        if not (rewards.find(name) or log.find(name)):
            rewards = combine([replace(rewards, keys={name: "1"})], rewards.name)
    if not any(map(rewards.find, study.reward_columns)):
        rewards.require(study.reward_columns[0])
    if not rewards.rows:
        raise DataError(f"{rewards.name} has no rows. Export the rewards again.")
    for name, expression in study.expressions.items():
        for part in expression.walk():
            read = [list(filter(rewards.find, each.columns)) for each in part.parts]
            labelled = any(each.kind == "label" for each in part.parts) and any(read)
            of_sums = study.horizon and part.kind == "*" and all(read) and not part.aggregates
            if labelled or of_sums:
                why = "has only its numbers joined" if labelled else "is summed column by column"
                raise DataError(
                    f"Metric {name!r} cannot work out {part}, since {rewards.name} {why}. Give "
                    "that file a column with the result for each of its rows."
                )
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
    column = str(study.id)
    if not (found := unmatched(rewards, rewards.require(column), log, column, scratch)):
        return []
    count, lost, misspelled, foreign = found
    strays = max(STRAYS * rewards.rows, rewards.rows > 1)
    if misspelled.any() or foreign.mean() * count > strays:
        lost = lost[misspelled if misspelled.any() else foreign]
        remedy = "The two files spell ids differently. Spell them alike."
    elif count > strays and not (study.start or study.end):
        remedy = "If their decisions are in the log, spell the ids alike. If not, take them out."
    else:
        return []
    first = lost.iloc[:MOST_EXAMPLES].items()
    example, *more = (f"{rewards.locate(int(row))}: {shown(id)}" for row, id in first)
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
            more_examples=more,
        )
    ]
