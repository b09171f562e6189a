import numpy as np
import pytest

import ope_lib
from ope_lib.models.crossfit.people import blurred
from tests.nights import night


def evaluate(log, **options):
    return ope_lib.evaluate(log, {"b": "always:B"}, reward_model="linear", **options)


@pytest.mark.parametrize(("people", "named"), [(1, False), (9, False), (10, True)])
def test_a_value_is_named_only_if_ten_people_have_it(people, named):
    """Always on 90 rows."""
    log, rows = night(0), np.arange(600)
    log["person"] = np.where(rows < 90, rows % people, rows)
    log["town"] = np.where(rows < 90, "Thule", "Leeds")
    log["trips"] = [[town] for town in log.town]
    result = evaluate(log, unit="person", features=["town", "trips"], segment="town")
    policy, label = result.policy(), "Thule" if named else "(other)"
    assert {part.label: part.rows for part in policy.segments["town"]} == {"Leeds": 510, label: 90}
    rare = (
        {"town = Thule", "trips has Thule"}
        if named
        else {"town (a rare value)", "trips (a rare value)"}
    )
    assert {each.feature for each in policy.diagnostics.balance} == {
        "town = Leeds",
        "trips has Leeds",
    } | rare
    assert ("Thule" in result.to_json()) == named


def test_with_no_unit_each_row_is_a_person():
    log = night(0).assign(town=["Thule"] * 9 + ["York"] * 10 + ["Leeds"] * 581)
    parts = evaluate(log, segment="town").policy().segments["town"]
    assert {part.label: part.rows for part in parts} == {"Leeds": 581, "York": 10, "(other)": 9}


@pytest.mark.parametrize(
    ("quantiles", "edges"),
    [
        ([31_274.5, 43_918, 58_001, 79_663], [31_000, 43_000, 58_000, 79_000]),
        ([30, 42, 55, 67], [30, 42, 55, 67]),
        ([-0.8416, -0.2533, 0.29, 0.8416], [-0.85, -0.26, 0.29, 0.84]),
        ([0], [0]),
    ],
)
def test_the_edges_of_a_numbers_segments_are_no_ones_own_value(quantiles, edges):
    assert blurred(np.array(quantiles, float)).tolist() == edges
