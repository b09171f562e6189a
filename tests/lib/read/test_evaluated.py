"""What a format implies reaches the estimates."""

import pytest

from ope_lib import evaluate


def ips(log, candidate, **options):
    result = evaluate(log, policies={"new": candidate}, **options).to_dict()
    return result["metrics"]["reward"]["policies"]["new"]["estimates"]["ips"]["point"]


def test_cb_adf_predictions_name_places_and_cover_unlabelled_blocks(write):
    write("log.vw", "0:-1:0.5 |a x\n|a y\n\n|a x\n|a y\n\n|a y\n0:-2:0.25 |a x\n")
    write("p.txt", "0:0.9,1:0.1\n\n0:1,1:0\n\n0:0.8,1:0.2\n\n")
    assert ips("log.vw", "vw:p.txt") == pytest.approx((0.9 / 0.5 + 2 * 0.2 / 0.25) / 2)


def test_cb_predictions_name_actions_in_whatever_order_a_line_lists_them(write):
    write("log.vw", "2:-1:0.5 1 | x\n1 2:0:0.5 | x\n")
    write("p.txt", "0:0.9,1:0.1\n\n0:0.9,1:0.1\n\n")
    assert ips("log.vw", "vw:p.txt") == pytest.approx(0.1 / 0.5 / 2)


def test_bandit_feedback_counts_actions_that_were_never_taken():
    feedback = {"n_actions": 4, "action": [0, 1], "reward": [1, 0], "pscore": [0.5, 0.5]}
    assert ips(feedback, "uniform") == pytest.approx(0.25 / 0.5 / 2)
