"""Labels stay what they are: `None`, `NA` and `007` are labels, and 1 is the same as 1.0."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ope_lib.arrays import Ints, Keys
from ope_lib.errors import DataError
from ope_lib.redact import private

_WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,17})$"
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,|\s][^,|]*)""")  # as Python and SQL print lists
_LISTS = (list, tuple, set, np.ndarray)


@dataclass(frozen=True)
class Labels:
    """Codes, of any shape, into distinct names. The code -1 stands for an empty value."""

    codes: Ints
    names: pd.Index

    @classmethod
    def of(cls, column: pd.Series) -> Labels:
        if _plain_integers(column):  # the usual case, and their spelling needs no care
            codes, numbers = pd.factorize(column.to_numpy())
            return cls(codes, pd.Index(pa.array(numbers).cast(pa.string()), dtype="str"))
        codes, distinct = _factorize(column)
        merged, names = pd.factorize(_spell(distinct).to_pandas())
        if len(names) < len(distinct):
            codes = np.append(merged, -1)[codes]
        return cls(codes, pd.Index(names, dtype="str"))

    def codes_in(self, vocabulary: pd.Index) -> Ints:
        """The same labels as places in `vocabulary`; -1 where it lacks them."""
        # Not Index.get_indexer, which builds its table on first use and is not thread-safe.
        found = pc.index_in(pa.array(self.names), value_set=pa.array(vocabulary.astype("str")))
        places: Ints = np.append(found.fill_null(-1).to_numpy(), -1)[self.codes]
        return places

    def spelled(self) -> pd.Series:
        return pd.Series(self.names.array.take(self.codes, allow_fill=True))


def holds_lists(column: pd.Series) -> bool:
    """Or other cells that have parts, such as maps."""
    if isinstance(column.dtype, pd.ArrowDtype):
        return bool(pa.types.is_nested(column.dtype.pyarrow_dtype))
    return column.dtype == object and any(
        issubclass(kind, (*_LISTS, Mapping)) for kind in set(map(type, column))
    )


def to_lists(column: pd.Series) -> pa.Array:
    """Text is a list as `A|B`, `A,B` or `["A"]`."""
    if column.dtype == object:
        if any(isinstance(cell, Mapping) for cell in column):
            raise _nested(column)
        lists = pa.array(map(_items, column), pa.list_(pa.string()))
    elif holds_lists(column):
        lists = pa.array(column)
        if pa.types.is_map(lists.type) or not hasattr(lists.type, "value_field"):
            raise _nested(column)
    else:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        lists = pa.array(map(_items, distinct.tolist()), pa.list_(pa.string())).take(codes)
    lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    if pa.types.is_list(lists.type):
        return lists
    offsets = np.append(0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum())
    return pa.ListArray.from_arrays(offsets, lists.flatten())


def label_names(values: Iterable[object]) -> list[str]:
    """The spelling by which each value is matched."""
    return [name or "" for name in _spell(pd.Index(list(values), dtype=object)).to_pylist()]


def in_order(names: Iterable[str]) -> pd.Index:
    """Whole numbers by size, then the rest, so that the order of rows plays no part."""

    def key(name: str) -> tuple[bool, str, str]:
        return not name.isdecimal(), name.zfill(40) if name.isdecimal() else name, name

    return pd.Index(sorted(names, key=key), dtype="str")


def to_keys(column: pd.Series) -> Keys:
    """A 64-bit hash of each label, the same in every format and on every machine. Empty is 0."""
    if _plain_integers(column):
        values = column.to_numpy(np.int64)
        if np.abs(values).max(initial=0) < 10**18:
            return scramble(values)
    codes, distinct = _factorize(column)
    names = _spell(distinct)
    whole = pc.match_substring_regex(names, _WHOLE_NUMBER)
    keys = np.zeros(len(names) + 1, np.uint64)
    numbers, texts = (pc.indices_nonzero(mask).to_numpy() for mask in (whole, pc.invert(whole)))
    keys[numbers] = scramble(names.take(numbers).cast(pa.int64()).to_numpy())
    text = names.take(texts).to_numpy(zero_copy_only=False)
    keys[texts] = pd.util.hash_array(text, categorize=False)
    hashed: Keys = keys[codes]
    return hashed


def scramble(values: Ints | Keys, seed: int = 0) -> Keys:
    """SplitMix64: a one-to-one map of integers whose results look random."""
    x = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15 * (seed + 1) % 2**64)
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def _factorize(column: pd.Series) -> tuple[Ints, pd.Index]:
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, pa.ArrowNotImplementedError):
        raise _nested(column) from None
    return codes, distinct


def _nested(column: pd.Series) -> DataError:
    where = "A column" if column.name is None else f"Column {column.name!r}"
    cell = next((cell for cell in column if isinstance(cell, (*_LISTS, Mapping))), column.dtype)
    return DataError(
        f"{where} holds lists or maps, such as {private(cell, 60)}, where single values are "
        "needed. Give each part a column or a row of its own."
    )


def _plain_integers(column: pd.Series) -> bool:
    return isinstance(column.dtype, np.dtype) and column.dtype.kind == "i"


def _spell(distinct: pd.Index) -> pa.Array:
    values = np.asarray(distinct) if isinstance(distinct.dtype, pd.CategoricalDtype) else distinct
    if pd.api.types.is_float_dtype(values) or values.dtype.type in (np.object_, Decimal):
        text = pa.array([_written(value) for value in np.asarray(values)], pa.string())
    else:
        text = pa.array(pd.Index(values).astype("str"), pa.string())
    if isinstance(text, pa.ChunkedArray):
        text = text.combine_chunks()
    if pc.string_is_ascii(text).false_count:  # macOS writes é as e and an accent
        composed = [cell and unicodedata.normalize("NFC", cell) for cell in text.to_pylist()]
        text = pa.array(composed, pa.string())
    text = pc.utf8_trim_whitespace(text)
    if any(pc.match_substring(text, mark).true_count for mark in (".0", ",0")):  # or save the time
        whole = r"^(0|-?[1-9]\d*)[.,]0{1,2}$|^(0|-?[1-9]\d*)\.0+$"
        text = pc.replace_substring_regex(text, whole, r"\1\2")
    lower = pc.ascii_lower(text)
    text = pc.if_else(pc.or_(pc.equal(lower, "true"), pc.equal(lower, "false")), lower, text)
    return pc.if_else(pc.equal(text, ""), None, text)


def _written(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _items(value: object) -> list[str]:
    if isinstance(value, _LISTS):
        return [_written(item) for item in value]
    text = "" if pd.isna(value) else _written(value).strip()
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        # Where bars separate the labels, a comma is part of one.
        return text.split("|") if "|" in text else text.replace(";", ",").split(",")
    with suppress(ValueError):
        return [str(item) for item in json.loads(text, parse_int=str, parse_float=str)]
    if re.fullmatch(r"[\d\s.-]*", text[1:-1]):  # as numpy prints an array
        return [item.removesuffix(".") for item in text[1:-1].split()]
    return ["".join(groups) for groups in _ITEM.findall(text[1:-1])]
