from decimal import Decimal
from math import inf, nan

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope_lib.log.numbers import EITHER_MARK, to_numbers

WRITTEN = {
    "0.25": 0.25,
    "0,25": 0.25,
    "0,125": 0.125,
    " 25 % ": 0.25,
    "12,5%": 0.125,
    "TRUE": 1,
    "no": 0,
    "1,234.5": 1234.5,
    "1.234,5": 1234.5,
    "1,234,567": 1234567,
    "1.234.567": 1234567,
    "12,34,567": 1234567,
    "1\u202f234,5\xa0€": 1234.5,
    "1\u2019234.5": 1234.5,
    "-$3": -3,
    "$-3": -3,
    "($3.50)": -3.5,
    "USD 3": 3,
    "−2": -2,
    "2-": -2,
    "'5": 5,
    "+1,5E-3": 0.0015,
    "-inf": -inf,
    **dict.fromkeys(["", "NA", "nan", "-", "1 2", "1.2.3", "1,2,3", "0x10", "5%%", "%5"], nan),
    **dict.fromkeys(["2026-03-01", "1_000", "$", "--1", "-(1)", "yes%", "A1"], nan),
}


@pytest.mark.parametrize("decimal", [None, ".", ",", EITHER_MARK])
def test_numbers_that_can_be_read_in_one_way(decimal):
    numbers = to_numbers(pd.Series([*WRITTEN, None]), decimal)
    assert dict(zip([*WRITTEN, None], numbers, strict=True)) == pytest.approx(
        WRITTEN | {None: nan}, nan_ok=True
    )


@pytest.mark.parametrize(
    ("decimal", "expected"),
    [(None, [nan, 1.234]), (".", [1234, 1.234]), (",", [1.234, 1234]), (EITHER_MARK, [nan, nan])],
)
def test_numbers_that_can_be_read_in_two(decimal, expected):
    np.testing.assert_equal(to_numbers(pd.Series(["1,234", "1.234"]), decimal), expected)


def test_true_numbers_ignore_the_decimal_mark():
    mixed = pd.Series([Decimal("1.234"), 1.234, "1.234", True, None, [1]])
    np.testing.assert_equal(to_numbers(mixed, ","), [1.234, 1.234, 1234, 1, nan, nan])
    np.testing.assert_equal(
        to_numbers(pd.Series([1.234, None], dtype="category"), ","), [1.234, nan]
    )


@given(st.lists(st.floats(allow_nan=False)))
def test_floats_survive_being_written(values):
    assert to_numbers(pd.Series([*map(repr, values), "x"]))[:-1].tolist() == values


pieces = st.sampled_from([*"0123.,-+e% ", "123", "inf", "nan", "E"])


@given(
    st.lists(st.lists(pieces, max_size=5).map("".join), max_size=30), st.sampled_from([None, *".,"])
)
def test_a_value_does_not_depend_on_its_batch(texts, decimal):
    alone = [to_numbers(pd.Series([text]), decimal)[0] for text in texts]
    np.testing.assert_equal(to_numbers(pd.Series([*texts, "25%"]), decimal)[:-1], alone)
