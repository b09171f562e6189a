import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from ope_lib import DataError, evaluate
from ope_lib.draft import draft_study


@pytest.fixture
def draft(tmp_path):
    def draft(*rows):
        with (tmp_path / "log.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        return draft_study([str(tmp_path / "log.csv")], tmp_path / "studies")

    return draft


def test_roles_are_guessed_and_features_only_suggested(draft):
    text = draft(
        [
            "eventId",
            "user_id",
            "Timestamp",
            "Arm",
            "pscore",
            "clicked",
            "spend",
            "p_A",
            "p_B",
            "age",
        ],
        ["e1", "u1", "2026-03-01", "A", 0.5, 1, 9, 0.8, 0.2, 30],
        ["e2", "u1", "2026-03-02", "B", 0.5, 0, 0, 0.1, 0.9, 40],
    )
    assert yaml.safe_load(text) == {
        "log": "../log.csv",
        "action": "Arm",
        "reward": "clicked",
        "propensity": "pscore",
        "id": "eventId",
        "unit": "user_id",
        "time": "Timestamp",
        "policies": {"p": "probs:p_"},
    }
    assert '# features: ["age"]' in text


def test_values_overrule_names(draft):
    text = draft(
        ["id", "action", "reward", "probability", "time", "q_A", "q_B"],
        [1, "A", 1, 25, "evening", 0.9, 0.8],
        [1, "B", 0, 75, "morning", 0.7, 0.6],
    )
    assert set(yaml.safe_load(text)) == {"log", "action", "reward", "policies"}
    assert yaml.safe_load(text)["policies"] == {"uniform": "uniform"}
    assert "# propensity: COLUMN" in text


def test_names_of_columns_stay_text(draft):
    prefix = 'x": {\n#_'
    text = draft(
        ["action", "reward", "a\nquery: DROP", "b\u2028query: c", f"{prefix}A"], ["A", 1, 1, 1, 1]
    )
    assert set(yaml.safe_load(text)) == {"log", "action", "reward", "policies"}
    assert list(yaml.safe_load(text)["policies"].values()) == [f"probs:{prefix}"]


def test_a_format_names_its_own_roles(tmp_path):
    Path(tmp_path, "log.vw").write_text("shared |u time=3\n0:-1:0.25 |a red\n|a blue\n")
    study = yaml.safe_load(draft_study([str(tmp_path / "log.vw")], tmp_path))
    assert (study["log"], study["eligible"], "time" in study) == ("log.vw", "eligible", False)


def test_a_log_without_rows(draft):
    with pytest.raises(DataError, match="no rows"):
        draft(["action", "reward"])


def test_a_draft_runs_as_it_is(draft, tmp_path):
    rows = [
        ["arm", "click", "pscore", "new_A", "new_B"],
        ["A", 1, 0.5, 0.8, 0.2],
        ["B", 0, 0.5, 0, 1],
    ]
    options = yaml.safe_load(draft(*rows))
    (tmp_path / "studies").mkdir()
    result = evaluate(tmp_path / "studies" / options.pop("log"), **options).to_dict()
    assert result["metrics"]["click"]["policies"]["new"]["estimates"]["ips"]["point"] == 0.8


def anonymous_log(logger, labels, rows=6000):
    """Nothing in the names tells a role. Both the logger and the reward look at x2."""
    random, count = np.random.default_rng(0), len(labels)
    age = random.integers(18, 80, rows)
    best = np.arange(count) == age[:, None] // 21 % count
    chances = {"uniform": np.full((rows, count), 1 / count), "greedy": 0.4 / count + 0.6 * best}
    drawn = (chances[logger].cumsum(axis=1) < random.random((rows, 1))).sum(axis=1)
    clicked = random.random(rows) < 0.1 + 0.25 * (drawn == 1) + 0.1 * (age < 40)
    return pd.DataFrame(
        {
            "x0": random.integers(10_000, 12_000, rows),  # a customer's number
            "x1": pd.date_range("2026-03-01", periods=rows, freq="min"),
            "x2": age,
            "x3": random.choice(["north", "south"], rows),
            "x4": random.beta(2, 5, rows),  # a score, which is no propensity
            "x5": np.array(labels)[drawn],
            "x6": chances[logger][np.arange(rows), drawn].round(4),
            "x7": clicked.astype(int),
            "x8": random.gamma(3, 50, rows),  # an outcome that the action does not move
            "x9": drawn * 0.25,  # the action's price
        }
    )


def drafted(log, folder, **options):
    """The study, and the columns that its comments list, by the comment's last word."""
    log.to_parquet(folder / "log.parquet")
    text = draft_study([str(folder / "log.parquet")], folder, **options)
    lists = re.findall(r"^# .*?(\w+):? (\[.*\])", text, re.MULTILINE)
    return yaml.safe_load(text), {word: yaml.safe_load(names) for word, names in lists}


@pytest.mark.parametrize("logger", ["uniform", "greedy"])
@pytest.mark.parametrize("labels", [["A", "B"], ["red", "green", "blue"], range(4)])
def test_roles_are_found_from_values_alone(tmp_path, logger, labels):
    study, listed = drafted(anonymous_log(logger, labels), tmp_path)
    assert [study[role] for role in ("time", "action", "propensity", "reward")] == [
        "x1",
        "x5",
        "x6",
        "x7",
    ]
    assert listed == {
        "features": ["x2", "x3", "x4"],
        "were": ["x8"],
        "action": ["x9"],
        "ids": ["x0"],
    }


def test_a_log_sorted_by_action_and_longer_than_a_batch(tmp_path):
    log = anonymous_log("uniform", ["red", "green", "blue"], rows=400_000)
    study, _ = drafted(log[["x2", "x5", "x6", "x7"]].sort_values("x5"), tmp_path)
    assert (study["action"], study["propensity"], study["reward"]) == ("x5", "x6", "x7")


def test_columns_out_of_order_vouch_for_no_feature(tmp_path):
    log = anonymous_log("greedy", range(4))
    study, listed = drafted(log[["x8", "x7", "x2", "x6", "x5", "x3"]], tmp_path)
    assert (study["action"], study["reward"]) == ("x5", "x7")
    assert listed == {"features": [], "were": ["x8", "x2", "x3"]}


def test_a_tie_for_the_action_is_left_to_the_user(tmp_path):
    log = anonymous_log("uniform", ["red", "blue"])[["x2", "x3", "x6", "x5", "x7"]]
    study, listed = drafted(log, tmp_path)
    assert not {"action", "reward"} & set(study)
    assert listed["features"] == []
    assert drafted(log, tmp_path, action="x5")[0]["reward"] == "x7"


def test_an_experiment_with_no_propensity_and_several_outcomes(tmp_path):
    log = anonymous_log("uniform", ["control", "short", "long"])[["x2", "x3", "x5", "x7"]]
    study, listed = drafted(log.assign(x8=log.x7 * (log.x2 % 3) * 9.5), tmp_path)
    assert study["action"] == "x5" and not {"reward", "propensity"} & set(study)
    assert listed == {"of": ["x7", "x8"], "features": ["x2", "x3"], "action": ["x7", "x8"]}


def test_without_propensities_a_cause_cannot_be_told_from_an_effect(tmp_path):
    log = anonymous_log("greedy", ["red", "blue"])[["x2", "x3", "x5", "x7"]]
    _, listed = drafted(log, tmp_path, action="x5")
    assert (listed["features"], listed["were"]) == (["x3"], ["x2"])


def test_a_score_named_like_a_propensity_is_not_taken(tmp_path):
    log = anonymous_log("uniform", ["red", "blue"]).rename(columns={"x4": "buy_propensity"})
    assert drafted(log, tmp_path, action="x5")[0]["propensity"] == "x6"
    assert "propensity" not in drafted(log.drop(columns="x6"), tmp_path, action="x5")[0]


def test_the_loggers_own_probabilities_are_no_candidate(tmp_path):
    log = anonymous_log("greedy", ["red", "blue"])
    red = log.x6.where(log.x5 == "red", 1 - log.x6)
    log = log.assign(u_red=red, u_blue=1 - red, v_red=0.9, v_blue=0.1, pick=log.x5[::-1].to_numpy())
    study, listed = drafted(log, tmp_path)
    assert (study["action"], study["policies"]) == ("x5", {"v": "probs:v_"})
    assert listed["features"] == ["x2", "x3", "x4"]


def test_columns_of_any_kind(tmp_path):
    log = anonymous_log("greedy", ["red", "blue"], rows=3000)
    odd = {"tags": [["a", "b"], []] * 1500, "map": [{"k": 1}] * 3000, "empty": None, "big": np.inf}
    assert drafted(log.assign(**odd), tmp_path)[0]["action"] == "x5"


def test_the_action_is_the_column_that_the_eligible_lists_hold(tmp_path):
    log = anonymous_log("greedy", ["red", "blue"])[["x3", "x5", "x2"]]
    study, _ = drafted(log.assign(available=log.x5.where(log.x2 < 30, "red|blue")), tmp_path)
    assert (study["action"], study["eligible"]) == ("x5", "available")


def test_what_the_user_did_is_not_the_action(tmp_path):
    log = anonymous_log("greedy", ["red", "blue"])
    log["action"] = np.where(log.pop("x7"), "click", "ignore")
    assert drafted(log, tmp_path)[0]["action"] == "x5"


@pytest.mark.parametrize("others", [{}, {"x6": 0.5}, {"item_id": np.arange(6000) % 30}])
def test_an_even_feature_that_moves_the_outcome_is_not_named_the_action(tmp_path, others):
    random = np.random.default_rng(0)
    group, mailed = random.random((2, 6000)) < [[0.5], [others.get("x6", 0.3)]]
    bought = random.random(6000) < 0.1 + 0.2 * group
    log = {"x1": np.where(group, "m", "f"), "x2": bought * 1, "x3": mailed * 1}
    assert "action" not in drafted(pd.DataFrame(others | log), tmp_path)[0]


def test_an_outcome_is_no_feature_for_a_word_in_its_name(tmp_path):
    log = anonymous_log("greedy", ["red", "blue"])[["x2", "x5", "x6", "x7", "x8"]]
    outcomes = ["tenure_days_final", "feature_minutes", "past_due_amount", "pre_order_value"]
    _, listed = drafted(log.assign(**dict.fromkeys(outcomes, log.x8)), tmp_path)
    assert listed["features"] == ["x2"]
