import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope_lib import kernels

numbers = st.lists(st.integers(-40, 40), min_size=1).map(lambda drawn: np.array(drawn) / 4)


@given(numbers, numbers.map(np.unique))
def test_searches_equal_numpys(values, knots):
    assert list(kernels.edges_below(values, knots)) == list(knots.searchsorted(values))
    found = kernels.interpolated(values, knots, np.sin(knots))
    assert found == pytest.approx(np.interp(values, knots, np.sin(knots)))


@pytest.mark.parametrize(("odd", "fine"), [(0.0, True), (-1e-9, False), (np.nan, False)])
def test_a_negative_or_missing_value_is_seen_in_any_layout(odd, fine):
    table = np.ones((3, 70))
    table[2, 41] = odd
    for laid_out in (table, np.asfortranarray(table)):
        sums, nonnegative = kernels.sums_and_signs(laid_out)
        assert nonnegative == fine and sums == pytest.approx(table.sum(1), nan_ok=True)
