import csv
from pathlib import Path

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
