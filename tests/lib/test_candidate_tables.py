"""Which columns of a candidate's table are actions."""

import numpy as np
import pandas as pd
import pytest

from ope_lib import DataError, evaluate

LOG = pd.DataFrame(
    {
        "id": [1, 2],
        "email": ["a@example.org", "b@example.org"],
        "age": [31, 45],
        "action": ["email", "sms"],
        "propensity": 0.5,
        "reward": [4, 2],
    }
)


def ips(candidate, log=LOG, **options):
    return evaluate(log, {"new": candidate}, **options).policy().estimates["ips"].point


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "new.csv").write_text(text)
        return f"file:{tmp_path}/new.csv"

    return save


@pytest.mark.parametrize("rule", ["", "greedy:"])
@pytest.mark.parametrize(
    "text",
    [
        "id,email,sms\n1,1,0\n2,0.5,0.5\n",
        "age,email,sms\n31,1,0\n45,0.5,0.5\n",
        "id,age,email,sms\n1,31.0,1,0\n2,45.0,0.5,0.5\n",
        "ID,EMAIL,Sms,Note,Spare\n1,1,0,checked,\n2,0.5,0.5,,\n",
        "id,action,share,note\n1,email,1,checked\n2,email,0.5,\n2,sms,0.5,\n",
    ],
)
def test_one_candidate_among_other_columns(saved, rule, text):
    assert ips(rule + saved(text), id="id") == pytest.approx(5)


def test_a_frame_and_prefixed_columns_name_actions_likewise():
    assert ips(pd.DataFrame({"email": [1, 0.5], "SMS": [0, 0.5]})) == pytest.approx(5)
    assert ips("probs:p_", LOG.assign(P_EMAIL=[1, 0.5], P_SMS=[0, 0.5])) == pytest.approx(5)


def test_a_column_of_text_is_a_key_although_an_action_has_its_name(saved):
    assert ips(saved("email,pick\nb@example.org,sms\na@example.org,sms\n")) == pytest.approx(2)


def test_actions_that_differ_only_in_case_stay_apart(saved):
    log = LOG.assign(action=["a", "A"])
    assert ips(saved("id,A,a\n1,0,1\n2,0.5,0.5\n"), log, id="id") == pytest.approx(5)


@pytest.mark.parametrize(
    "text",
    ["id,email,sms,age\n1,1,0,2\n2,0,1,0\n", "id,action,age\n1,email,1\n1,sms,2\n2,sms,1\n"],
)
def test_scores_under_the_name_of_a_column_of_the_log_are_not_dropped(saved, text):
    with pytest.raises(DataError, match="'age', with different values"):
        ips(f"greedy:{saved(text)}", id="id")


def test_a_wide_table_on_disk_is_matched_by_id(monkeypatch):
    monkeypatch.setattr("ope_lib.log.join.MEMORY_CELLS", 0)
    monkeypatch.setattr("ope_lib.log.join.batch_rows", lambda width: 2)
    wide = pd.DataFrame({"id": [9, 2, 1], "sms": [np.nan, 0.5, 0], "email": [0, 0.5, 1]})
    assert ips(wide, id="id") == pytest.approx(5)
    with pytest.raises(DataError, match="nothing for id"):
        ips(wide[:2], id="id")


@pytest.mark.parametrize(
    ("rule", "text", "says"),
    [
        ("greedy:", "id,action,email,sms\n1,email,1,0\n2,sms,1,0\n", "any of 'email', 'sms'"),
        ("", "id,action,pick\n1,email,email\n2,sms,email\n", "in column 'pick'"),
        ("greedy:", "id,action,Rank\n1,email,1\n1,sms,2\n2,sms,1\n", "highest score wins"),
    ],
)
def test_a_table_that_would_play_another_policy_is_refused(saved, rule, text, says):
    with pytest.raises(DataError, match=says):
        ips(rule + saved(text), id="id")


def test_chosen_actions_may_have_a_note(saved):
    assert ips(saved("id,action,note\n1,email,checked\n2,email,\n"), id="id") == pytest.approx(4)


def test_an_action_may_be_called_unnamed(saved):
    log = LOG.assign(action=["Unnamed banner", "sms"])
    scores = saved(",id,Unnamed banner,sms\n7,1,2,1\n8,2,2,1\n")
    assert ips(f"greedy:{scores}", log, id="id") == pytest.approx(4)


def test_a_number_beside_the_scores_is_not_taken_for_an_action(saved):
    scores = pd.DataFrame({"email": [0.9, 0.1], "sms": 0.5, "version": [3, 0]})
    in_file = saved(scores.assign(id=[1, 2]).to_csv(index=False))
    for spec in (f"greedy:{in_file}", f"softmax:1:{in_file}", "greedy:s_"):
        with pytest.raises(DataError, match="If 'version' is no action"):
            ips(spec, LOG.join(scores.add_prefix("s_")), id="id")
    listed = ["email", "sms", "version"]
    assert ips(f"greedy:{in_file}", id="id", actions=listed) == pytest.approx(2)


@pytest.mark.parametrize(
    "names", ["A,B,C", "1,2,30", "item_7,item_8,item_19", "B07XJ8C8F5,B01N5IB20Q,B08L5TNJHG"]
)
def test_scores_may_have_a_new_action_that_is_named_like_the_others(saved, names):
    log = LOG.assign(action=names.split(",")[:2])
    scores = saved(f"id,{names}\n1,1,0,0\n2,0,0,1\n")
    assert ips(f"greedy:{scores}", log, id="id") == pytest.approx(4)


def test_amounts_must_keep_to_one_currency(saved, monkeypatch):
    assert ips("always:email", LOG.assign(reward=["$4", "2 USD"], age=["$5", "€5"])) == 4
    monkeypatch.setattr("ope_lib.log.table.PART_ROWS", 1)
    mixed, says = LOG.assign(reward=["$4", "¥200"]), r"has amounts in '\$', '¥'"
    with pytest.raises(DataError, match=says):
        ips("always:email", mixed)
    with pytest.raises(DataError, match=says):
        ips("uniform", LOG.drop(columns="reward"), id="id", reward_file=mixed[["id", "reward"]])
    with pytest.raises(DataError, match=says):
        ips("greedy:" + saved("id,email,sms\n1,$1,0\n2,¥1,0\n"), id="id")
