"""From what the user gave, a spec or a live object, to a Source."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ope_lib.errors import DataError, listing, suggest
from ope_lib.log.formats import read_table
from ope_lib.log.table import Batch, Table, fold
from ope_lib.policies import code, loading, mixture, scores, simple
from ope_lib.policies.source import Source, action_names
from ope_lib.policies.tables import Joiner
from ope_lib.study.specs import FORMS, Spec


@dataclass(frozen=True)
class Resolver(Joiner):
    load_policy: Callable[[str], Any] = field(default=str, kw_only=True)  # from where models are

    def source(self, given: Any, owner: str, parts: dict[str, Source] | None = None) -> Source:
        """`owner` starts the message if it cannot be used, as in "Candidate 'new'". `parts` are
        the candidates that a mix may name."""
        try:
            if isinstance(given, str):
                return self._from_spec(given, parts)
            return self._from_object(given)
        except DataError as error:
            raise type(error)(f"{owner}: {error}") from None

    def values(self, given: Any, owner: str) -> Source:
        """Like `source`, but bare text is the prefix of a column per action."""
        if isinstance(given, str) and Spec.parse(given).kind not in FORMS:
            given = f"{'column' if self.study.continuous else 'probs'}:{given}"
        return replace(self, of_values=not self.study.continuous).source(given, owner)

    def _from_spec(self, text: str, parts: dict[str, Source] | None) -> Source:
        spec = Spec.parse(text)
        spec.check()
        match spec.kind:
            case "uniform":
                return simple.Uniform()
            case "always":
                return simple.Fixed(action_names([spec.argument], text), np.ones(1))
            case "column":
                return simple.ChosenColumn([self.log.require(spec.argument)])
            case "logged":
                return simple.LoggedProbability([self.log.require(spec.argument)])
            case "probs":
                return self._prefixed(spec.argument)
            case "file":
                return self.joined(self._read(spec.argument))
            case "mix":
                return mixture.Mixture(spec.shares, parts or {})
            case "vw":
                from ope_lib.policies.vw import from_predictions

                return from_predictions(
                    spec.argument, self.log, self.study, self.scratch, self.of_values
                )
            case "skops":
                return self._from_object(loading.load_skops(spec.argument))
            case "learned":
                return self._from_object(self.load_policy(spec.argument))
            case "python":
                return self._from_object(loading.load_object(spec.argument))
        scored = self.values(spec.argument, "Its scores")
        headers = scored.table.columns if scored.table else ()
        if len(headers) == 1 and fold(headers[0]) in ("rank", "cost", "loss"):
            raise DataError(
                f"The highest score wins, and its scores are the column {headers[0]!r}. Name the "
                "column 'score', with its sign turned if the lowest should win."
            )
        if spec.kind == "softmax":
            return scores.FromScores(scored, temperature=spec.parameter)
        return scores.FromScores(scored, epsilon=spec.parameter)

    def _from_object(self, given: Any) -> Source:
        if isinstance(given, Source):
            return given
        if hasattr(given, "as_source"):
            source: Source = given.as_source(self)
            return source
        if hasattr(given, "predict"):
            return code.from_classifier(given, self.log, self.study)
        if callable(given):
            return code.from_function(given, self.log, self.study)
        if isinstance(given, pd.Series | pd.DataFrame):
            return self._from_pandas(given)
        if hasattr(given, "__arrow_c_stream__") and hasattr(given, "columns"):
            table = self._read(given)
            if self.takes(table):
                return self.joined(table)
            frames = [batch.frame for batch in table.batches(table.columns)]
            return self._wide(self._in_order(pd.concat(frames)))
        return self._from_array(given)

    def _from_pandas(self, given: pd.Series | pd.DataFrame) -> Source:
        log_index = pd.RangeIndex(self.log.rows) if self.log.index is None else self.log.index
        aligned = given.index.equals(log_index)
        keyed = not (aligned and given.index.names == log_index.names) and all(
            isinstance(name, str) and self.log.find(name) for name in given.index.names
        )
        frame = given
        if isinstance(given, pd.Series):
            stacked = keyed and {"action", self.study.action} & set(given.index.names)
            frame = given.to_frame("value" if stacked else "action")
        if keyed:
            frame = frame.reset_index(drop=all(name in frame for name in frame.index.names))
        if any(isinstance(column, str) for column in frame.columns):
            table = Table.from_frame(frame, "its table")
            if self.takes(table):
                return self.joined(table)
        if not aligned:
            given = given.reindex(_matching(given.index, log_index))
        if given.ndim == 2 and (given.shape[1] > 1 or self.of_values):
            return self._wide(given)
        return simple.ChosenArray(given if given.ndim == 1 else given.iloc[:, 0])

    def _wide(self, frame: pd.DataFrame) -> Source:
        names = self._actions(list(frame.columns.to_numpy()), "Its table")
        if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in frame.dtypes):
            return simple.WideArray(frame.to_numpy(float), names)
        batch = Batch(frame.set_axis(names, axis=1), np.arange(len(frame)), self.study.decimal)
        return simple.WideArray(batch.matrix(list(names)), names)

    def _from_array(self, given: Any) -> Source:
        try:
            array = np.asarray(given)
        except ValueError:
            raise DataError("Its rows differ in length. Give each a value per action.") from None
        if array.ndim not in (1, 2, 3) or (array.ndim > 1 and array.dtype.kind not in "fiub"):
            raise DataError(
                f"A {type(given).__name__} like this cannot be used. Give a spec such as "
                "'uniform', a DataFrame, a Series, an array of numbers, a classifier or a function."
            )
        array = self._in_order(array)
        if array.ndim == 1:
            return simple.ChosenArray(pd.Series(array))
        names = pd.RangeIndex(array.shape[1]).astype("str")
        if array.ndim == 2 or array.shape[2] == 1:
            return simple.WideArray(array.reshape(array.shape[:2]), names)
        if self.study.position is None:
            raise DataError(f"It has {array.shape[2]} positions. Name the log's position column.")
        return simple.WideArray(array, names, [self.study.position])

    def _in_order(self, rows: Any) -> Any:
        if len(rows) != self.log.rows:
            raise DataError(
                f"It has {len(rows):,} rows and the log has {self.log.rows:,}. "
                "Give it one row for each of the log's, in the same order."
            )
        return rows

    def _prefixed(self, prefix: str) -> Source:
        study = self.study
        taken = {*study.outcomes, study.id, study.unit, study.position}
        free = [name for name in self.log.columns if name not in taken and len(name) > len(prefix)]
        columns = [name for name in free if name.startswith(prefix)] or [
            name for name in free if name.lower().startswith(prefix.lower())
        ]
        if not columns:
            prefixes = {name.rpartition("_")[0] + "_" for name in free if "_" in name}
            hint = suggest(prefix, prefixes) if prefixes else f"It has {listing(self.log.columns)}."
            raise DataError(f"No column of {self.log.name} starts with {prefix!r}. {hint}")
        names = self._actions([column[len(prefix) :] for column in columns], self.log.name)
        return simple.WideColumns(columns, names)

    def _actions(self, headers: list[Any], owner: str) -> pd.Index:
        named = zip(self.actions_named(headers), headers, strict=True)
        return action_names([action or header for action, header in named], owner)

    def _read(self, source: Any) -> Table:
        return read_table([source], self.study, self.scratch, is_log=False)


def _matching(index: pd.Index, log_index: pd.Index) -> pd.Index:
    if len(lacking := log_index[~log_index.isin(index)]):
        problem = f"its index lacks {lacking[0]}"
    elif index.has_duplicates or log_index.has_duplicates:
        problem = "its index, or the log's, has repeated labels"
    else:
        return log_index
    raise DataError(
        f"Rows are matched by index, and {problem}. Give it the log's index, or pass an array "
        "whose rows are in the log's order."
    )
