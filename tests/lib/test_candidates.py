import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer
from sklearn.tree import DecisionTreeClassifier

import ope_lib
from ope_lib import DataError
from ope_lib.log.labels import Labels, to_keys
from ope_lib.log.lists import Lists

LOG = pd.DataFrame(
    {
        "x": [1.0, 2.0, 3.0, 4.0],
        "slot": [1, 2, 1, 2],
        "action": [0, 1, 1, 0],
        "propensity": [0.5, 0.25, 0.5, 0.5],
        "reward": [1, 2, 4, 8],
        "pick": [0, 0, 1, 1],
        "s_0": [3.0, 2.0, -1.0, 0.0],
        "s_1": [1.0, 1.0, 0.0, 7.0],
        "chance": [1, 0, 1, 0],
    },
    index=[10, 11, 12, 13],
)
PICKS = np.eye(2)[LOG["pick"]]  # matches the first and third rows, so IPS is (2 + 8) / 4
TREE = DecisionTreeClassifier().fit(LOG[["x"]], LOG["pick"])


def ips(candidate, log=LOG, **options):
    return ope_lib.evaluate(log, {"new": candidate}, **options).policy().estimates["ips"].point


@pytest.mark.parametrize(
    "candidate",
    [
        "column:pick",
        "greedy:s_",
        "epsilon-greedy:0:probs:s_",
        "softmax:0.001:s_",
        "logged:chance",
        PICKS,
        PICKS.tolist(),
        PICKS[:, :, None].astype(np.float32),
        LOG["pick"].to_numpy(),
        LOG["pick"].astype(float)[::-1],
        pd.DataFrame(PICKS, LOG.index).iloc[::-1, ::-1],
        pl.DataFrame({"1": PICKS[:, 1], "0": PICKS[:, 0]}),
        pd.DataFrame({"x": [4, 3, 2, 1], "action": [1, 1, 0, 0]}),
        pd.DataFrame({"x": [4, 3, 2, 1], "recommended": [1, 1, 0, 0]}),
        pd.DataFrame(PICKS, LOG["x"]).rename_axis(columns="action").stack(),
        LOG["pick"].to_frame("best"),
        TREE,
        lambda rows: (rows["x"] > 2).astype(int),
        lambda rows: (rows["x"] > 2).astype(int)[::-1],
        lambda rows: np.column_stack([rows["x"] <= 2, rows["x"] > 2]),
    ],
)
def test_every_form_of_one_candidate(candidate):
    assert ips(candidate) == pytest.approx(2.5)


def test_code_in_files_sees_numbers_although_the_log_is_text(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    skops.io.dump(TREE, tmp_path / "tree.skops")
    (tmp_path / "rule.py").write_text("def pick(rows):\n    return (rows['x'] > 2) * 1\n")
    for spec in (f"skops:{tmp_path}/tree.skops", f"python:{tmp_path}/rule.py:pick"):
        assert ips(spec, tmp_path / "log.csv") == pytest.approx(2.5)


def test_a_skops_file_with_foreign_code_is_refused(tmp_path):
    skops.io.dump(FunctionTransformer(print), tmp_path / "odd.skops")
    with pytest.raises(DataError, match="could run code"):
        ips(f"skops:{tmp_path}/odd.skops")


@pytest.mark.parametrize(
    "name",
    [
        "sklearn.datasets._base.clear_data_home",
        "sklearn.pipeline.deepcopy",
        "sklearn.tree._export.export_graphviz",
    ],
)
def test_a_skops_file_is_not_trusted_for_a_name_within_scikit_learn(name, tmp_path):
    def renamed():
        pass

    renamed.__module__, _, renamed.__name__ = name.rpartition(".")
    skops.io.dump(FunctionTransformer(renamed), tmp_path / "odd.skops")
    with pytest.raises(DataError, match=f"{name}, which could run code"):
        ips(f"skops:{tmp_path}/odd.skops")


@pytest.mark.parametrize(
    "model",
    [
        HistGradientBoostingClassifier(max_iter=3, categorical_features=["slot"]),
        make_pipeline(SplineTransformer(), LogisticRegression()),
    ],
)
def test_a_saved_model_plays_as_it_did_before_saving(model, tmp_path):
    many = pd.concat([LOG] * 30)
    skops.io.dump(model.fit(many[["x", "slot"]], many["pick"]), tmp_path / "model.skops")
    assert ips(f"skops:{tmp_path}/model.skops") == ips(model)


def test_a_function_cannot_see_the_outcome():
    with pytest.raises(DataError, match=r"KeyError: .'reward'"):
        ips(lambda rows: rows["reward"] > 2)


def test_scores_by_hand():
    assert ips("epsilon-greedy:0.2:s_") == pytest.approx(
        (0.9 * 2 + 0.1 * 8 + 0.9 * 8 + 0.1 * 16) / 4
    )
    chances = 1 / (1 + np.exp(np.array([-2, 1, -1, 7]) / 2))
    assert ips("softmax:2:s_") == pytest.approx(chances @ [2, 8, 8, 16] / 4)
    assert ips("greedy:s_", LOG.assign(s_0=0, s_1=0)) == ips("uniform") == 34 / 8


def test_uniform_and_scores_keep_to_eligible_actions():
    log = LOG.assign(open=[[0, 1], [1], [0, 1, 2], [0]])
    assert ips("uniform", log, eligible="open") == pytest.approx((1 + 8 + 8 / 3 + 16) / 4)
    assert ips("greedy:s_", log, eligible="open") == pytest.approx((2 + 8 + 8 + 16) / 4)
    assert ips("uniform", log, eligible="open", propensity="uniform") == pytest.approx(15 / 4)


def test_a_lookup_table_and_an_array_by_position():
    expected = (0.9 * 2 + 0.6 * 8 + 0.1 * 8 + 0.4 * 16) / 4
    assert ips(pd.DataFrame({"slot": [2, 1], "0": [0.4, 0.9], "1": [0.6, 0.1]})) == pytest.approx(
        expected
    )
    by_position = np.tile([[0.9, 0.4], [0.1, 0.6]], (4, 1, 1))
    assert ips(by_position, LOG.assign(slot=LOG["slot"] - 1), position="slot") == pytest.approx(
        expected
    )
    with pytest.raises(DataError, match="counts from 1"):
        ips(by_position, position="slot")


def test_vw_predictions_name_actions_by_place(tmp_path):
    (tmp_path / "log.vw").write_text(
        "0:-1:0.5 |a red\n|a blue\n\n|a red\n|a blue\n\n|a blue\n0:-2:0.25 |a red\n"
    )
    (tmp_path / "new.txt").write_text("0:0.9,1:0.1\n\n1:1,0:0\n\n0:0.75,1:0.25\n\n")
    assert ips(f"vw:{tmp_path}/new.txt", tmp_path / "log.vw") == pytest.approx((1.8 + 2) / 2)


def test_rounded_probabilities_are_rescaled_and_counted():
    result = ope_lib.evaluate(LOG, {"new": np.full((4, 2), 0.495)})
    assert result.policy().estimates["ips"].point == pytest.approx(34 / 8)
    assert "rounded in 4 rows" in result.notes[0]


def test_the_logged_probability_alone_gives_the_ips_family():
    result = ope_lib.evaluate(LOG, {"new": "logged:chance"})
    assert (list(result.policy().estimates), result.policy().estimator) == (
        ["ips", "snips"],
        "snips",
    )
    assert "DR" in result.notes[-1]


@pytest.mark.parametrize(
    ("candidate", "log", "words"),
    [
        (PICKS, LOG.assign(action=LOG["action"] + 1), "count from 1 and the candidate from 0"),
        ("column:pick", LOG.assign(pick=LOG["pick"] + 1), "count from 0 and the candidate from 1"),
        ("always:cupon", LOG.assign(action=["coupon", "none"] * 2), "Did you mean 'coupon'"),
        ("always:7", LOG.assign(action=["007", "008"] * 2), "Did you mean '007'"),
        (PICKS, LOG.assign(action=list("ABAB")), "which the log lacks"),
        (PICKS[:3], LOG, "3 rows and the log has 4"),
        (pd.DataFrame(PICKS), LOG, "matched by index"),
        ("column:pik", LOG, "Did you mean 'pick'"),
        ("probs:z_", LOG, "starts with 'z_'"),
        ("allways:1", LOG, "Did you mean always:ACTION"),
        ("softmax:cold:s_", LOG, "temperature"),
        ("probs:s_", LOG, "must sum to 1"),
        (lambda rows: [0], LOG, "returned the shape"),
        ("greedy:logged:chance", LOG, "tell the actions apart"),
        ("always:9.90", LOG.assign(action=[9.9, 5] * 2), "Did you mean '9.9'"),
        ("column:pick", LOG.assign(action=list("abab"), pick=list("abAb")), "Did you mean 'a'"),
        ("greedy:s_", LOG.assign(s_total=9), "'total' is no action"),
        (pd.Series([0, 0, 1, 1]), LOG.set_axis([0, 1, 0, 1]), "repeated labels"),
        (DecisionTreeClassifier().fit(LOG[["action"]], LOG["pick"]), LOG, "follows the decision"),
        (3, LOG, "cannot be used"),
    ],
)
def test_a_mismatch_is_named(candidate, log, words):
    with pytest.raises(DataError, match=words):
        ips(candidate, log)


def test_labels_stay_what_they_are():
    written = ["None", "NA", "007", "7", "7.0", " 7 ", "1.10", "1.1", "12345678901234567890123", ""]
    labels = Labels.of(pd.Series(written))
    assert list(labels.names) == [
        "None",
        "NA",
        "007",
        "7",
        "1.10",
        "1.1",
        "12345678901234567890123",
    ]
    assert list(labels.codes) == [0, 1, 2, 3, 3, 3, 4, 5, 6, -1]


@given(st.lists(st.integers(-(2**63) + 1, 2**63 - 1), min_size=1, unique=True))
def test_an_id_has_one_key_in_every_type(numbers):
    ids = pd.Series(numbers, dtype="int64")
    keys = to_keys(ids)
    assert len(set(keys)) == len(numbers)
    for other in (
        ids.astype(str),
        ids.astype("Int64"),
        ids.astype("category"),
        " " + ids.astype(str) + ".0",
    ):
        assert list(to_keys(other)) == list(keys)


@pytest.mark.parametrize(
    "scores", ["column:pick", LOG[["x", "pick"]].rename(columns={"pick": "action"})]
)
def test_epsilon_reaches_the_actions_that_have_no_score(scores, tmp_path):
    if not isinstance(scores, str):
        scores.assign(score=7).to_csv(tmp_path / "top.csv", index=False)
        scores = f"file:{tmp_path}/top.csv"
    assert ips(f"epsilon-greedy:0.2:{scores}") == pytest.approx(ips("epsilon-greedy:0.2:s_"))
    log = LOG.assign(open=["0|1", "0|1", "0|1|2|3", "0|1"])
    assert ips(f"epsilon-greedy:0.2:{scores}", log, eligible="open") == pytest.approx(
        (0.9 * 2 + 0.1 * 8 + 0.85 * 8 + 0.1 * 16) / 4
    )


@pytest.mark.parametrize("value", ["reward", "score"])
def test_long_scores_may_be_named_like_the_reward(value, tmp_path):
    long = LOG.melt("x", ["s_0", "s_1"], "action", "v").replace({"s_0": 0, "s_1": 1})
    long = long.rename(columns={"v": value}).assign(**{"p": 0.5} if value == "score" else {})
    long.to_csv(tmp_path / "long.csv", index=False)
    assert ips(f"greedy:file:{tmp_path}/long.csv") == pytest.approx(2.5)


def test_a_single_precision_price_is_spelled_as_it_was_written():
    log = LOG.assign(action=np.float32([9.9, 19.9, 19.9, 9.9]))
    assert ips("always:9.9", log) == pytest.approx(18 / 4)
    assert ips(pd.DataFrame(PICKS, LOG.index, np.float32([9.9, 19.9])), log) == pytest.approx(2.5)


def test_a_fixed_split_needs_no_key():
    split = pd.DataFrame({"action": [1, 0], "probability": [0.25, 0.75]})
    assert ips(split) == pytest.approx((0.75 * 18 + 0.25 * 16) / 4)


@pytest.mark.parametrize("index", [[2, 0, 3, 1], [0, 1, 0, 1], [7, 5, 6, 4]])
@pytest.mark.parametrize(
    "function",
    [
        lambda rows: pd.Series(np.where(rows["x"] > 2, 1, 0)),
        lambda rows: ((rows["x"] > 2) * 1).sort_index(),
        lambda rows: (rows.sort_values("x", ascending=False)["x"] > 2) * 1,
    ],
)
def test_a_functions_answer_finds_its_rows_under_any_index(index, function):
    log = LOG.set_axis(index).assign(reward=[1, 2, 4, 16])
    assert ips(function, log) == pytest.approx(2.5)


def test_a_function_gets_the_same_types_from_csv_as_from_parquet(tmp_path):
    log = LOG.assign(user_id=[5, 6, 7, 8], vip=list("YNYN"), paid=[True] * 4, zip=["01", "02"] * 2)
    log.assign(vip=" " + log["vip"]).to_csv(tmp_path / "log.csv", index=False)
    log.to_parquet(tmp_path / "log.parquet", index=False)
    seen = []
    for name in ("log.csv", "log.parquet"):
        ips(
            lambda rows: seen.append(rows[["user_id", "vip", "paid", "zip"]]) or rows.pick,
            tmp_path / name,
        )
    pd.testing.assert_frame_equal(
        seen[0], seen[-1], check_column_type=False, check_index_type=False
    )


def test_a_policy_file_imports_its_neighbours_and_cannot_end_the_run(tmp_path):
    (tmp_path / "cutoff_beside.py").write_text("CUT = 2")
    (tmp_path / "a.py").write_text(
        "from cutoff_beside import CUT\npick = lambda r: (r.x > CUT) * 1"
    )
    (tmp_path / "b.py").write_text("raise SystemExit(0)")
    assert ips(f"python:{tmp_path}/a.py:pick") == pytest.approx(2.5)
    with pytest.raises(DataError, match="SystemExit"):
        ips(f"python:{tmp_path}/b.py:pick")


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("A|B|A", ["A", "B"]),
        ("A; B", ["A", "B"]),
        ('["Tea, hot", "caf\\u00e9", 1.10]', ["Tea, hot", "café", "1.10"]),
        ("('Tea, hot', \"it's\")", ["Tea, hot", "it's"]),
        ("['A' 'B']", ["A", "B"]),
        ("[0 1]", ["0", "1"]),
        ("{A,B b}", ["A", "B b"]),
        (["cafe\u0301", "café"], ["café"]),
    ],
)
def test_lists_of_eligible_actions_as_programs_write_them(written, labels):
    lists = Lists.of(pd.Series([written, "Z", None]))
    found = [lists.names[lists.codes[lists.rows == row]].tolist() for row in range(3)]
    assert found == [labels, ["Z"], []]
