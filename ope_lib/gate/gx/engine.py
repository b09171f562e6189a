"""Run Great Expectations on a frame."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

_ONE_AT_A_TIME = threading.Lock()  # threads that share a context get wrong counts, silently


def validate(expectations: Sequence[Any], frame: pd.DataFrame, detail: str = "BASIC") -> list[Any]:
    """A result for each expectation, in their order."""
    numbered = [
        expectation.copy(update={"id": None, "meta": {"place": place}})
        for place, expectation in enumerate(expectations)
    ]
    with _ONE_AT_A_TIME:
        batch = _whole_frame().get_batch({"dataframe": frame})
        suite = gx.ExpectationSuite(name="gate", expectations=numbered)
        results = batch.validate(suite, result_format=detail).results
    by_place = {result.expectation_config.meta["place"]: result for result in results}
    return [by_place[place] for place in range(len(expectations))]


@cache
def _whole_frame() -> Any:
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=ProgressBarsConfig(globally=False),
    )
    context = gx.get_context(config, mode="ephemeral")
    asset = context.data_sources.add_pandas("log").add_dataframe_asset("rows")
    return asset.add_batch_definition_whole_dataframe("all")
