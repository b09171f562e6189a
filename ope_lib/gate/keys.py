"""Take a few keys from every row, for work that needs all of them at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain

import pandas as pd

from ope_lib.log.decisions import Decisions, Schema
from ope_lib.log.table import Job, PlacedPart
from ope_lib.parallel import side_by_side


def key_frames(
    stage: str, schema: Schema, parts: Job, take: Callable[[Decisions], pd.DataFrame]
) -> Iterator[pd.DataFrame]:
    """In the log's order."""

    def of_part(part: PlacedPart) -> list[pd.DataFrame]:
        return [take(decisions) for decisions in schema.decisions([part])]

    # They are read here, on as many threads as there are cores, even if the study has a cluster.
    return chain.from_iterable(side_by_side(stage, of_part, parts, schema.study.but(cluster=None)))
