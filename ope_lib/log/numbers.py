"""Numbers as people write them: `25%`, `TRUE`, `0,25`, `$1,234.50`, `(3)`."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ope_lib.arrays import Floats

EITHER_MARK = ".,"  # the decimal mark of a file in which even 1.234 may be a thousand
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
MISSING_WORDS = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n"]

_TRUE = ["true", "yes", "t", "y", "wahr", "vrai", "verdadero", "vero", "waar"]
_FALSE = ["false", "no", "f", "n", "falsch", "faux", "falso", "onwaar"]
_CURRENCY = r"(?:(?:us|[acr])?\p{Sc}|usd|eur|gbp|jpy|chf|cad|aud|cny|inr|brl|kr\.?|zł)"
_SIGNS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹", "kr.": "kr"}
_REWRITES = [
    (r"[\pZ\s]+", " "),
    (r"^'|[\x{200b}-\x{200f}\x{feff}]", ""),
    (r'^="(.*)"$', r"\1"),
    ("[−–]", "-"),
    (r"\x{2019}", "'"),
    (r"^\( ?(.*?) ?\)$", r"-\1"),
    (rf"^([+-]?) ?{_CURRENCY} ?| ?{_CURRENCY}$", r"\1"),
    (r"^\( ?(.*?) ?\)$|^(.*\d)-$", r"-\1\2"),
    (r"^([+-]) |([\d.,]) ?%$", r"\1\2"),
]
_NUMBER = r"^[+-]?(?:(?:\d+|{grouped})(?:{mark}\d*)?|{mark}\d+)(?:e[+-]?\d+)?$"
_WITH_COMMA = _NUMBER.format(mark=",", grouped=r"[1-9]\d{0,2}(?:[. ']\d{3})+")
_WITH_DOT = "^[+-]?inf(?:inity)?$|" + _NUMBER.format(
    mark=r"\.", grouped=r"[1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}"
)


def to_numbers(
    column: pd.Series, decimal: str | None = None, currencies: set[str] | None = None
) -> Floats:
    """NaN stands for a value that is empty, ambiguous or no number.

    `decimal` settles only what a value leaves open, such as `1,234`. Without it, `1.234` is
    read as programs write it. `currencies` gains those that the numbers are written with.
    """
    numbers: Floats
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    elif isinstance(column.dtype, pd.CategoricalDtype):
        known = to_numbers(column.cat.categories.to_series(), decimal, currencies)
        numbers = np.append(known, np.nan)[column.cat.codes]
    elif isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_decimal(
        column.dtype.pyarrow_dtype
    ):
        numbers = _parse(as_text(column), ".")
    else:
        numbers = _parse(as_text(column), decimal, currencies)
        if column.dtype == object and decimal not in (None, "."):
            is_text = np.array([isinstance(value, str) for value in column], bool)
            numbers = np.where(is_text, numbers, _parse(as_text(column), "."))
    return numbers


def as_text(column: pd.Series) -> pa.Array:
    try:
        text = pa.array(column.astype("str"), pa.large_string())
    except UnicodeDecodeError:
        return as_text(column.map(_decoded))
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _decoded(cell: object) -> object:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell


def decimal_mark(text: pa.Array) -> str | None:
    """The mark used by most of the values that can be read in only one way."""
    with suppress(pa.ArrowInvalid):  # as programs write numbers, which spares compiling patterns
        text.cast(pa.float64())
        dotted = pc.unique(text.filter(pc.match_substring(text, ".")))
        return None if all(re.match(AMBIGUOUS, cell.as_py()) for cell in dotted) else "."
    bare = _bare(pc.unique(text))
    dot, comma = (pc.match_substring_regex(bare, rule) for rule in (_WITH_DOT, _WITH_COMMA))
    lead = dot.true_count - comma.true_count
    return "." if lead > 0 else "," if lead < 0 else None


def _parse(text: pa.Array, decimal: str | None, currencies: set[str] | None = None) -> Floats:
    if decimal in (None, "."):
        with suppress(pa.ArrowInvalid):
            _cast(text[:16])  # a cast that fails is slow, so try a few values first
            return _cast(text)
    encoded = text.dictionary_encode()
    distinct = _parse_written(encoded.dictionary, decimal)
    if currencies is not None:
        read = pc.utf8_lower(encoded.dictionary.filter(~np.isnan(distinct)))
        signs = pc.struct_field(pc.extract_regex(read, f"(?P<sign>{_CURRENCY})"), "sign")
        currencies.update(_SIGNS.get(sign, sign) for sign in signs.drop_null().unique().to_pylist())
    numbers: Floats = np.append(distinct, np.nan)[encoded.indices.fill_null(-1).to_numpy()]
    return numbers


def _parse_written(text: pa.Array, decimal: str | None) -> Floats:
    bare = _bare(text)
    with_dot = _read(bare, _WITH_DOT, "[, ']")
    with_comma = _read(bare, _WITH_COMMA, "[. ']")
    if decimal == ",":
        with_dot, with_comma = with_comma, with_dot
    numbers = np.where(np.isnan(with_dot), with_comma, with_dot)
    if decimal not in (".", ","):
        unsettled = _matches(bare, AMBIGUOUS) & _matches(bare, f"[{decimal or ','}]")
        numbers[unsettled] = np.nan
    numbers[_matches(text, "%")] /= 100
    numbers[_matches(bare, f"^(?:{'|'.join(_TRUE)})$")] = 1
    numbers[_matches(bare, f"^(?:{'|'.join(_FALSE)})$")] = 0
    return numbers


def _bare(text: pa.Array) -> pa.Array:
    """Leave the sign, the digits and their separators."""
    text = pc.utf8_trim_whitespace(pc.utf8_lower(text))
    plain = pc.match_substring_regex(text, r"^[+-]?[\d.,]*(?:\de[+-]?\d+)?$")
    odd = pc.invert(plain).fill_null(False)
    rest = text.filter(odd)
    for pattern, replacement in _REWRITES if len(rest) else []:
        rest = pc.replace_substring_regex(rest, pattern, replacement)
    return pc.replace_with_mask(text, odd, rest)


def _read(bare: pa.Array, rule: str, separators: str) -> Floats:
    fitting = pc.if_else(pc.match_substring_regex(bare, rule), bare, None)
    digits = pc.replace_substring_regex(fitting, separators, "")
    return _cast(pc.replace_substring(digits, ",", "."))


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern))


def _cast(text: pa.Array) -> Floats:
    numbers: Floats = text.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    return numbers
