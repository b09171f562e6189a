"""The table of action features, with a row for each of the log's actions."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ope_lib.arrays import Ints
from ope_lib.errors import DataError, listing
from ope_lib.log.labels import Labels
from ope_lib.log.table import Batch, Table
from ope_lib.models.encoding import Encoder
from ope_lib.models.examples import Features
from ope_lib.study import Study


@dataclass(frozen=True, eq=False)
class ActionTable:
    features: Features
    embedding: Features  # those of the features that the study names as the embedding
    category: Ints  # actions with the same embedding share a number
    in_log: list[str]  # the embedding's other columns
    lacking: list[str]  # actions that have no row in the table


def action_table(table: Table | None, actions: pd.Index, study: Study) -> ActionTable:
    count = len(actions)
    if table is None:
        nothing = Features(np.empty((count, 0)), ())
        return ActionTable(nothing, nothing, np.zeros(count, np.int64), study.embedding, [])
    key = table.find(study.action) or table.require("action")
    columns = [name for name in table.named_columns if name != key]
    batches: list[Batch] = list(table.batches([key, *columns]))
    labels = Labels.of(pd.concat([batch.frame[key] for batch in batches] or [pd.Series()]))
    codes = labels.codes_in(actions)
    if (repeated := pd.Index(labels.codes).duplicated()).any():
        raise DataError(
            f"{table.name} lists an action twice ({table.locate(int(repeated.argmax()))}). "
            "Give each action one row."
        )
    if not (codes >= 0).any():
        raise DataError(
            f"{table.name} has the actions {listing(labels.names, 5)}, and the log has "
            f"{listing(actions, 5)}. Spell them alike."
        )
    lacking = np.delete(actions, codes[codes >= 0]).tolist()
    if lacking and any(map(table.find, study.embedding)):
        raise DataError(f"{table.name} lacks {listing(lacking, 5)}. Give each its embedding.")
    encoder = Encoder.learn(batches, columns)
    encoded = encoder.features(batches)
    values = np.full((count, len(encoded.levels)), np.nan)
    values[codes[codes >= 0]] = encoded.values[codes >= 0]
    chosen = [place for place, column in enumerate(encoder.columns) if column in study.embedding]
    embedding = Features(values[:, chosen], tuple(encoded.levels[place] for place in chosen))
    _, category = np.unique(
        np.nan_to_num(embedding.values, nan=-np.inf), axis=0, return_inverse=True
    )
    in_log = [name for name in study.embedding if name not in columns]
    return ActionTable(replace(encoded, values=values), embedding, category, in_log, lacking)
