"""The fixture holds obp 0.5.7's and vw-estimators' output; benchmarks/peers.py records it."""

import json
from pathlib import Path

import pytest

import ope_lib
from benchmarks.peer_cases import small_cases

RECORDED = json.loads((Path(__file__).parents[2] / "fixtures" / "peers.json").read_text())
CASES = small_cases()


@pytest.mark.parametrize("case", RECORDED)
def test_point_estimates_equal_the_peers(case):
    names = [name for name in RECORDED[case] if name != "replay"]
    estimates = ope_lib.evaluate(**CASES[case] | {"estimators": names}).policy().estimates
    if "replay" in RECORDED[case]:  # which reads no propensity, and is refused unless they are even
        even = ope_lib.evaluate(**CASES[case] | {"propensity": 0.1})
        estimates["replay"] = even.policy().estimates["replay"]
    ours = {name: estimates[name].point for name in RECORDED[case]}
    assert ours == pytest.approx(RECORDED[case], rel=1e-9)


def test_both_branches_of_cressie_read_are_compared():
    singles = [study for name, study in CASES.items() if name.startswith("single")]
    policies = [ope_lib.evaluate(**study).metrics["reward"].policies["new"] for study in singles]
    assert {policy.diagnostics.mean_weight > 1 for policy in policies} == {True, False}
