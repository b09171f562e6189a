"""The table of action features, with a row for each of the log's actions."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ope_lib.arrays import Ints
from ope_lib.check.gate import Checked
from ope_lib.data.labels import Labels
from ope_lib.data.table import Batch
from ope_lib.errors import DataError, listing
from ope_lib.models.encoding import Encoder
from ope_lib.models.examples import Features


@dataclass(frozen=True, eq=False)
class ActionTable:
    features: Features
    embedding: Features  # those of the features that the study names as the embedding
    cells: Ints  # actions with the same embedding share a number
    lacking: list[str]  # actions that have no row in the table


def action_table(checked: Checked) -> ActionTable:
    study, count, table = checked.plan.study, len(checked.actions), checked.action_features
    if table is None:
        nothing = Features(np.empty((count, 0)), ())
        return ActionTable(nothing, nothing, np.zeros(count, np.int64), [])
    key = table.find(study.action) or table.require("action")
    columns = [name for name in table.named_columns if name != key]
    batches: list[Batch] = list(table.batches([key, *columns]))
    labels = Labels.of(pd.concat([batch.frame[key] for batch in batches] or [pd.Series()]))
    codes = labels.codes_in(checked.actions)
    if (repeated := pd.Index(labels.codes).duplicated()).any():
        raise DataError(
            f"{table.name} lists an action twice ({table.locate(int(repeated.argmax()))}). "
            "Give each action one row."
        )
    if not (codes >= 0).any():
        raise DataError(
            f"{table.name} has the actions {listing(labels.names, 5)}, and the log has "
            f"{listing(checked.actions, 5)}. Spell them alike."
        )
    lacking = np.delete(checked.actions, codes[codes >= 0]).tolist()
    if lacking and any(map(table.find, study.embedding)):
        raise DataError(f"{table.name} lacks {listing(lacking, 5)}. Give each its embedding.")
    encoder = Encoder.learn(batches, columns)
    encoded = encoder.features(batches)
    values = np.full((count, len(encoded.levels)), np.nan)
    values[codes[codes >= 0]] = encoded.values[codes >= 0]
    named = set(map(table.find, study.embedding))
    chosen = [place for place, column in enumerate(encoder.columns) if column in named]
    embedding = Features(values[:, chosen], tuple(encoded.levels[place] for place in chosen))
    _, cells = np.unique(np.nan_to_num(embedding.values, nan=-np.inf), axis=0, return_inverse=True)
    return ActionTable(replace(encoded, values=values), embedding, cells, lacking)
