"""Which values of a column a result may name: those that do not single anyone out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats, Ints
from ope_lib.inference.buckets import BUCKETS
from ope_lib.log.labels import Labels
from ope_lib.models.encoding import Encoder

FEWEST_PEOPLE = 10


def shared(names: pd.Index, batches: Sequence[Labels], bucket: Ints) -> pd.Index:
    """Those that enough units have. A sample, and units that share a bucket, can only count low."""
    codes = np.concatenate([labels.codes_in(names) for labels in batches]).astype(np.int64)
    pairs = pd.unique((codes * BUCKETS + bucket)[codes >= 0])
    return names[np.bincount(pairs // BUCKETS, minlength=len(names)) >= FEWEST_PEOPLE]


def rare_terms(encoder: Encoder, values: Floats, bucket: Ints) -> frozenset[str]:
    """The names, such as "email = ann@example.org", that hold a value of too few people."""
    columns, rare = encoder.columns, set()
    for place, code, name in encoder.terms:
        if name != columns[place]:
            present = values[:, place] != 0 if code < 0 else values[:, place] == code
            if np.count_nonzero(np.bincount(bucket[present])) < FEWEST_PEOPLE:
                rare.add(name)
    return frozenset(rare)


def blurred(edges: Floats) -> Floats:
    """A quantile is someone's own value, so round it down, by under a tenth of the least gap."""
    gap = np.diff(edges).min() if len(edges) > 1 else abs(edges[0]) or 1
    places = 1 - int(np.floor(np.log10(gap)))
    return np.round(np.floor(np.round(edges * 10.0**places, 6)) / 10.0**places, places)
