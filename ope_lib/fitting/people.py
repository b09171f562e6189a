"""Which values of a column a result may name: those that do not single anyone out."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ope_lib.arrays import Floats
from ope_lib.data.labels import Labels
from ope_lib.fitting.sample import Sample
from ope_lib.inference.buckets import BUCKETS

FEWEST_PEOPLE = 10


def shared_values(sample: Sample, column: str) -> pd.Index:
    """Those that enough units have. A sample, and units that share a bucket, can only count low."""
    labels = Labels.of(pd.concat([batch.frame[column] for batch in sample.batches]))
    pairs = pd.unique((labels.codes.astype(np.int64) + 1) * BUCKETS + sample.bucket)
    people = np.bincount(pairs // BUCKETS, minlength=len(labels.names) + 1)[1:]
    return labels.names[people >= FEWEST_PEOPLE]


def blurred(edges: Floats) -> Floats:
    """A quantile is someone's own value, so round it down, by under a tenth of the least gap."""
    gap = np.diff(edges).min() if len(edges) > 1 else abs(edges[0]) or 1
    places = 1 - int(np.floor(np.log10(gap)))
    return np.round(np.floor(np.round(edges * 10.0**places, 6)) / 10.0**places, places)
