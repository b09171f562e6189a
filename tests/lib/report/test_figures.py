import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope_lib.result_fields import Interval
from ope_lib.words import formatting


@pytest.mark.parametrize(
    ("point", "low", "high", "written"),
    [
        (0.031723, 0.027418, 0.036083, "+0.0317 (+0.0274 to +0.0361)"),
        (0.00031234, 0.00025, 0.00038, "+0.000312 (+0.000250 to +0.000380)"),
        (3_421_987, 3_070_000, 3_771_000, "+3.42M (+3.07M to +3.77M)"),
        (481_234, 271_000, 699_000, "+480,000 (+270,000 to +700,000)"),
        (1_000_000.52, 1_000_000.2, 1_000_000.8, "+1,000,000.52 (+1,000,000.20 to +1,000,000.80)"),
        (0.02, 0.00003, 0.04, "+0.020 (+0.00003 to +0.040)"),  # an end above 0 stays above it
        (-2.5, None, None, "-2.500"),
        (0, 0, 0, "0 (0 to 0)"),
        (None, None, None, "n/a"),
    ],
)
def test_an_interval_has_the_digits_that_its_width_supports(point, low, high, written):
    assert formatting.with_span(Interval(point=point, low=low, high=high), signed=True) == written


@pytest.mark.parametrize(
    ("value", "written"),
    [(15.0, "15"), (1.5e6, "1.5M"), (0.0003, "0.0003"), (12_345.6, "12,346"), (2e40, "2e+40")],
)
def test_a_number_alone(value, written):
    assert formatting.number(value) == written


@pytest.mark.parametrize(
    ("share", "written"), [(0.305, "30.5%"), (0.0003, "0.03%"), (1.754, "175%"), (0, "0%")]
)
def test_a_share(share, written):
    assert formatting.percent(share) == written


def read(text):
    for unit, power in {"M": "e6", "B": "e9", "T": "e12"}.items():
        text = text.replace(unit, power)
    return float(text.replace(",", ""))


@given(st.floats(-1e3, 1e3, allow_subnormal=False), st.floats(1e-3, 1e3), st.integers(-30, 50))
def test_rounding_keeps_the_sign_and_stays_well_within_the_interval(centre, reach, power):
    point, reach = centre * 10.0**power, reach * 10.0**power
    shown = read(formatting.point(Interval(point=point, low=point - reach, high=point + reach)))
    assert abs(shown - point) <= 0.051 * reach
    assert (shown > 0, shown < 0) == (point > 0, point < 0)
