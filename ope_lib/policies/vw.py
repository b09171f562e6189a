"""Vowpal Wabbit's predictions, which name an example by its order and an action by its place."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ope_lib.arrays import Keys
from ope_lib.errors import DataError
from ope_lib.log.decisions import Decisions
from ope_lib.log.formats.events import EventTable
from ope_lib.log.formats.vw import read_predictions
from ope_lib.log.join import Joined, join
from ope_lib.log.labels import Labels, pad, to_keys
from ope_lib.log.table import Batch, Table
from ope_lib.policies.source import ActionValues, Source
from ope_lib.redact import private
from ope_lib.study import Study


class Predicted(Source):
    keys = ("decision",)

    def __init__(self, joined: Joined, log: EventTable, width: int) -> None:
        self.joined, self.width = joined, width
        self.columns = [name for name in (*self.keys, "eligible") if name in log.columns]
        self.columns += ["id"] * log.has_tags

    def choose(self, decisions: Decisions) -> ActionValues:
        rows, found = self.joined.matches(decisions.batch)
        places, height = found["place"].to_numpy(), len(decisions)
        if "id" in self.columns:
            _check_tags(decisions.column("id").iloc[rows], found["tag"].to_numpy())
        if "eligible" in self.columns:
            lists = pa.array(decisions.column("eligible"))
            sizes = pc.list_value_length(lists).to_numpy()
            entries = (sizes.cumsum() - sizes)[rows] + places
            listed = pc.list_flatten(lists).take(pa.array(entries, mask=places >= sizes[rows]))
            labels = Labels.of(listed.to_pandas())
        else:
            labels = Labels.of(pd.Series(places + 1))  # --cb numbers its actions from 1
        values = np.where(labels.codes < 0, np.nan, found["value"].to_numpy())
        actions = Labels(pad(rows, labels.codes, height, -1), labels.names)
        matches = np.minimum(np.bincount(rows, minlength=height), 1)
        return ActionValues(actions, pad(rows, values, height, 0), shared=False, matches=matches)


def _check_tags(logged: pd.Series, predicted: Keys) -> None:
    """VW repeats an example's tag after its prediction."""
    keys = to_keys(logged)
    if (differs := (keys != predicted) & (keys != 0) & (predicted != 0)).any():
        raise DataError(
            f"The prediction for the example tagged {private(logged.iloc[differs.argmax()])} has "
            "another tag. They are matched in order, so write the file from this same log."
        )


def from_predictions(path: str, log: Table, study: Study, scratch: Path, of_values: bool) -> Source:
    if not isinstance(log, EventTable) or study.slate:
        raise DataError("Vowpal Wabbit's predictions go with its logs of single decisions.")
    if log.stray_comment:
        raise DataError(
            f"VW takes the comment in {log.stray_comment} for an action, so its predictions name "
            "the wrong ones. Take the comments out of the log, and write the predictions again."
        )
    predictions = read_predictions(path, study, scratch)
    table = predictions.table
    if predictions.count != log.examples or not log.examples:
        raise DataError(
            f"{table.name} has {predictions.count:,} predictions, and VW finds {log.examples:,} "
            f"examples in {log.name}, counting unlabelled ones and lines that start with #. They "
            "are matched in order, so write the file from this same log."
        )

    def payload(batch: Batch) -> pd.DataFrame:
        value = batch.numbers("value")
        if predictions.are_costs:  # VW plays the first; as a score, higher must be better
            value = -value if of_values else (batch.numbers("rank") == 0).astype(float)
        place, tag = batch.numbers("place").astype(np.int64), to_keys(batch.frame["tag"])
        return pd.DataFrame({"place": place, "value": value, "tag": tag})

    joined = join(log, table, Predicted.keys, payload, scratch)
    return Predicted(joined, log, 4 * -(-table.rows // log.examples))
