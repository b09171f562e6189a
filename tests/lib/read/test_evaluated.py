"""What a format implies reaches the estimates."""

import json

import numpy as np
import pytest

from ope_lib import DataError, evaluate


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


ADF = "0:-1:0.5 |a tea\n|a latte\n\n|a tea\n0:-3:0.5 |a latte\n"
CB = "1:-1:0.5 | a\n2:-3:0.5 | b\n"


@pytest.mark.parametrize(
    ("log", "predictions", "value"),
    [
        (ADF, "0:-0.9,1:-0.2\n\n1:-2.5,0:-0.4\n\n", 4),
        (ADF, "0:0,1:0\n\n1:0.3,0:0.9\n\n", 4),
        (ADF, "0 a:b\n\n1 17\n\n", 4),
        (ADF, "0:0.75,1:0.25 12:30\n\n1:1,0:0 a:b\n\n", 3.75),
        (ADF, "0:0.25,1:0.75\n0:0,1:1\n", 3.25),
        (f"# Monday\n\n{ADF}", "0:1 Monday\n\n0:1,1:0\n\n1:1,0:0\n\n", 4),
        ("1:-1:0.5 e:1| a\n2:-3:0.5 | b\n", "0 e:1\n\n1\n\n", 4),
        (CB, "0.750000 0.250000  17\n0.000000 1.000000 \n", 3.75),
        (f"# Monday\n\n \n{CB}", "1 Monday\n\n1\n\n0\n\n1\n\n", 4),
    ],
)
def test_predictions_as_vw_writes_them(write, log, predictions, value):
    write("p.txt", predictions)
    assert ips(write("log.vw", log), "vw:p.txt") == pytest.approx(value)


def test_ranked_costs_are_scores_with_the_sign_turned(write):
    write("p.txt", "0:-0.9,1:-0.2\n\n1:-2.5,0:-0.4\n\n")
    assert ips(write("log.vw", ADF), "greedy:vw:p.txt") == pytest.approx(4)
    assert ips("log.vw", "epsilon-greedy:0.2:vw:p.txt") == pytest.approx(3.6)


@pytest.mark.parametrize(
    ("log", "predictions", "says"),
    [
        (f"# Monday\n{CB}", "0\n\n1\n\n", "2 predictions, and VW finds 3"),
        (f"{CB}| c\n", "0\n\n1\n\n", "2 predictions, and VW finds 3"),
        (CB, "0\n\n1\n\n1\n\n", "3 predictions, and VW finds 2"),
        (CB, "", "0 predictions"),
        (CB, "1\n2\n", "line 2 follows no empty line"),
        (CB, "0:1,1:0\n\n0:0.5,1", "line 3 is not a prediction"),
        ("1:-1:0.5 e1| a\n2:-3:0.5 e2| b\n", "0 e2\n\n1 e1\n\n", "e1.* has another tag"),
        (f"# Monday\n{ADF}", "1\n\n1\n\n", "comment in log.vw, line 1"),
        (ADF, "0:-3,1:-1\n\n0:2,1:1\n\n", "line 1 holds no probabilities"),
        (ADF, "0:0,1:1\n\n1:0.1,0:0.9\n\n", "as costs do"),
        (ADF, "0\n\n2\n\n", "no action"),
    ],
)
def test_predictions_that_may_be_misread_are_refused(write, log, predictions, says):
    write("p.txt", predictions)
    with pytest.raises(DataError, match=says):
        ips(write("log.vw", log), "vw:p.txt")


def event(tags, chosen, reward, **more):
    label = {"_label_cost": -reward, "_label_probability": 0.25, "_labelIndex": chosen}
    return json.dumps(label | {"a": [1], "c": {"_multi": [{"_tag": tag} for tag in tags]}} | more)


@pytest.mark.parametrize(
    ("dropped", "its_prediction"), [({"pdrop": 2}, "0\n\n"), ({"pdrop": 1}, "")]
)
def test_vw_predicts_for_some_of_the_events_that_are_dropped(write, dropped, its_prediction):
    write("log.json", "\n".join([event("AB", 0, 9, **dropped), event("AB", 1, 1)]))
    write("p.txt", f"{its_prediction}1\n\n")
    assert ips("log.json", "vw:p.txt", drop_invalid=True) == pytest.approx(4)


def test_an_item_listed_twice_keeps_its_id(write):
    write("log.json", "\n".join([event("AB", 1, 1), event("ABA", 1, 2), event("ABA", 2, 4)]))
    write("p.txt", "0\n\n0\n\n2\n\n")
    assert ips("log.json", "always:B") == pytest.approx(12 / 3)
    assert ips("log.json", "vw:p.txt") == pytest.approx(16 / 3)
    assert ips("log.json", "uniform") == pytest.approx((4 / 2 + 24 / 3) / 3)


def test_a_tag_on_every_line_of_a_block_names_no_action(write):
    log = "0:-1:0.5 e1|a tea\ne1|a latte\n\ne2|a latte\n0:-3:0.5 e2|a tea\n"
    assert ips(write("log.vw", log), "always:tea") == pytest.approx(4)


def test_obps_slates():
    feedback = {
        "n_rounds": 2,
        "n_unique_action": 3,
        "slate_id": np.array([0, 0, 1, 1]),
        "position": np.array([0, 1, 1, 0]),
        "context": np.array([[0.1], [0.7]]),
        "action": np.array([0, 2, 0, 1]),
        "reward": np.array([1, 2, 0, 4]),
        "pscore": np.array([0.125, 0.125, 0.05, 0.05]),
        "pscore_cascade": np.array([0.5, 0.125, 0.05, 0.25]),
    }
    assert ips(feedback, "uniform") == pytest.approx((3 / 0.125 + 4 / 0.05) / 6 / 2)
    independent = feedback | {"pscore_item_position": np.array([0.5, 0.25, 0.2, 0.25])}
    assert ips(independent, "uniform") == pytest.approx((3 / 0.125 + 4 / 0.05) / 9 / 2)
    with pytest.raises(DataError, match="needs 'pscore_cascade'"):
        ips(feedback | {"pscore_cascade": None}, "uniform")


def test_cb_actions_below_the_highest_exist_although_never_taken(write):
    write("log.vw", "1:-1:0.25 | a\n4:-3:0.25 | b\n")
    assert ips("log.vw", "uniform") == pytest.approx(2)
    assert ips("log.vw", "uniform", actions=[1, 4]) == pytest.approx(4)
