"""Sources that compute: a fitted classifier, or a function of a batch of rows."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from runpy import run_path
from typing import Any

import numpy as np
import pandas as pd

from ope_lib.data.labels import Labels
from ope_lib.data.table import Table
from ope_lib.decisions import Decisions
from ope_lib.errors import DataError
from ope_lib.models.encoding import holds_numbers
from ope_lib.policies.choices import Choices, Source, action_names
from ope_lib.study import Study, describe


@dataclass(eq=False)
class Computed(Source):
    function: Callable[[pd.DataFrame], Any]
    name: str
    columns: Sequence[str]
    numeric: Sequence[str]  # columns that a text file holds as text, but that are numbers
    width = 100

    def choose(self, decisions: Decisions) -> Choices:
        batch = decisions.batch
        frame = batch.frame[list(self.columns)]
        frame = frame.assign(**{column: batch.numbers(column) for column in self.numeric})
        try:
            answer = self.function(frame)
        except Exception as error:
            raise DataError(f"{self.name} raised {type(error).__name__}: {error}") from error
        if np.ndim(answer) not in (1, 2) or len(answer) != len(frame):
            raise DataError(
                f"{self.name} was given {len(frame):,} rows and returned the shape "
                f"{np.shape(answer)}. Return an action for each row, or rows × actions."
            )
        if isinstance(answer, pd.Series | pd.DataFrame) and _reordered(answer.index, frame.index):
            answer = answer.loc[frame.index]
        if np.ndim(answer) == 1:
            return Choices.single(Labels.of(pd.Series(answer)))
        table = pd.DataFrame(answer)
        values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        names = action_names(list(table.columns), self.name)
        return Choices.dense(names, values).blank_where_closed(decisions)


def from_function(function: Callable[[pd.DataFrame], Any], log: Table, study: Study) -> Source:
    """The function sees every column but those that follow the decision."""
    later = {study.action, study.propensity, *study.metrics}
    columns = [column for column in log.columns if column not in later]
    name = f"The function {describe(function)}"
    return Computed(function, name, columns, _numeric(log, columns, study))


def from_classifier(model: Any, log: Table, study: Study) -> Source:
    """A classifier plays its predicted probabilities or, if it has none, its prediction."""
    names = [str(name) for name in getattr(model, "feature_names_in_", [])]
    columns = [log.require(name) for name in names] or study.features
    if not columns:
        raise DataError(
            "The classifier was fitted without column names. Name its columns, in its order, "
            "with --features."
        )

    def predict(frame: pd.DataFrame) -> Any:
        table = frame.set_axis(names, axis=1) if names else frame.to_numpy()
        if not hasattr(model, "predict_proba"):
            return model.predict(table)
        return pd.DataFrame(model.predict_proba(table), frame.index, model.classes_)

    return Computed(predict, "The classifier", columns, _numeric(log, columns, study))


def load_skops(path: str) -> Any:
    import skops.io

    try:
        unknown = skops.io.get_untrusted_types(file=path)
        foreign = [name for name in unknown if not name.startswith(("sklearn.", "numpy.dtype"))]
        if not foreign:
            return skops.io.load(path, trusted=unknown)
    except Exception as error:
        raise DataError(f"Cannot read {path} as a skops file: {error}") from None
    raise DataError(
        f"{path} holds {', '.join(foreign)}, which could run code when loaded. If you trust it, "
        "load it yourself and pass the model from Python."
    )


def load_object(reference: str) -> Any:
    """`package.module:name` or `path/to/file.py:name`."""
    home, _, name = reference.rpartition(":")
    try:
        if home.endswith(".py"):
            return run_path(home)[name]
        sys.path.append(str(Path.cwd()))
        try:
            return getattr(import_module(home), name)
        finally:
            sys.path.pop()
    except Exception as error:
        raise DataError(
            f"Cannot load {reference!r} ({type(error).__name__}: {error}). "
            "Write it as python:FILE.py:NAME or python:MODULE:NAME."
        ) from None


def _numeric(log: Table, columns: Sequence[str], study: Study) -> list[str]:
    if log.index is not None:  # the user's own frame keeps its types
        return []
    first = next(log.batches(columns))
    labels = {study.id, study.unit, study.eligible}
    return [
        column
        for column in columns
        if column not in labels
        and pd.api.types.is_string_dtype(first.frame[column])
        and holds_numbers([first], column, share=1.0)
        and not first.frame[column].str.match(r"\s*0\d|(?i:\s*(yes|no)\s*$)").any()
    ]


def _reordered(answered: pd.Index, asked: pd.Index) -> bool:
    fresh = answered.equals(pd.RangeIndex(len(asked)))  # built from an array, so in the same order
    return not (fresh or answered.equals(asked)) and asked.is_unique and asked.isin(answered).all()
