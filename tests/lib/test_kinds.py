"""A column's meaning is kept, whatever it holds and whoever reads it."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier
from xgboost import XGBClassifier

import ope_lib
from ope_lib import DataError
from ope_lib.draft import draft_study
from ope_lib.log.kinds import Clock, Kinds
from ope_lib.log.labels import Labels
from ope_lib.log.table import Batch
from ope_lib.models.encoding import Encoder

NAN = np.nan


def batch_of(cells, dtype=None):
    return Batch(pd.DataFrame({"x": pd.Series(cells, dtype=dtype)}), np.arange(len(cells)))


@pytest.mark.parametrize(
    ("parts", "kind"),
    [
        ([["1", " 2"], ["-3"]], "whole"),
        ([["1"], ["2.0"]], "real"),
        ([["1", "NA"], ["25%", "inf"]], "real"),
        ([["TRUE"], ["false"]], "truth"),
        ([["F", "N"]], "text"),
        ([["0.5", "[unknown]"]], "text"),
        ([["1"] * 200 + ["Y"]], "text"),
        ([["12"], ["007"]], "digits"),
        ([["007"], ["x"]], "text"),
        ([[""], ["[1, 2]"]], "list"),
    ],
)
def test_all_batches_decide_the_kind(parts, kind):
    assert Kinds.of(map(batch_of, parts), ["x"]).by_column == {"x": kind}


def arrow(cells, kind=None):
    return pd.arrays.ArrowExtensionArray(pa.array(cells, kind))


@pytest.mark.parametrize(
    ("cells", "names", "values"),
    [
        (["F", "N", "N"], ["x"], [[1], [0], [0]]),
        (["T", "Y", ""], ["x"], [[0], [1], [NAN]]),
        (["38", "40", "S", "XL"], ["x", "x"], [[38, NAN], [40, NAN], [NAN, 0], [NAN, 1]]),
        (["1", "Y", "T"], ["x", "x"], [[1, NAN], [NAN, 1], [NAN, 0]]),
        (["NA", "", "1"], ["x", "x"], [[NAN, 0], [NAN, NAN], [1, NAN]]),
        (["5.1", "5.10", "6"], ["x", "x"], [[5.1, 0], [5.1, 1], [6, NAN]]),
        (["$10", "€10"], ["x", "x"], [[10, 0], [10, 1]]),
        ([-np.inf, np.inf, 1], ["x", "x"], [[NAN, 0], [NAN, 1], [1, NAN]]),
        (["1", "1.0", "NA"], ["x"], [[1], [1], [NAN]]),
        (["7", "007"], ["x", "x"], [[7, 1], [7, 0]]),
        (arrow([[0.5, 2], None]), ["x[0]", "x[1]"], [[0.5, 2], [NAN, NAN]]),
        ([np.array([0.5, 2]), [3, 3]], ["x[0]", "x[1]"], [[0.5, 2], [3, 3]]),
        (["[0.5, 2]", "[3. 3.]"], ["x[0]", "x[1]"], [[0.5, 2], [3, 3]]),
        (arrow([["b", "a"], ["b"], []]), ["x has b", "x has a"], [[1, 1], [1, 0], [0, 0]]),
    ],
)
def test_a_feature_loses_nothing(cells, names, values):
    batches = [batch_of(cells)]
    features = Encoder.learn(batches, ["x"]).features(batches)
    assert list(features.names) == names
    np.testing.assert_array_equal(features.values, values)


def test_the_time_column_is_a_number_to_models():
    batches = [batch_of(["02/01/1970"])]
    encoder = Encoder.learn(batches, ["x"], clock=Clock("x", "%d/%m/%Y", "Europe/Berlin"))
    assert encoder.values(batches[0]).tolist() == [[23 * 3600]]


@pytest.mark.parametrize("wrap", [list, lambda cells: arrow(cells, pa.decimal128(38, 9))])
def test_decimals_are_spelled_without_exponents(wrap):
    cells = wrap([Decimal("0E-9"), Decimal("1.000000000"), Decimal("1E-9")])
    assert list(Labels.of(pd.Series(cells)).names) == ["0", "1", "0.000000001"]


def confounded(values, favoured, rows=6000):
    """Favoured rows get B more often and have higher rewards. The action itself does nothing."""
    rng = np.random.default_rng(0)
    x = rng.choice(values, rows)
    high = np.isin(x, favoured)
    action = np.where(rng.random(rows) < np.where(high, 0.8, 0.2), "B", "A")
    return pd.DataFrame({"x": x, "action": action, "reward": 3 * high + rng.normal(size=rows)})


def estimated(log):
    options = {"features": ["x"], "propensity": "estimate"}
    return ope_lib.evaluate(log, policies={"b": "always:B"}, **options).policy("b")


@pytest.mark.parametrize(
    ("values", "favoured"),
    [(["F", "N"], ["F"]), (["38", "40", "42"] * 14 + ["S", "XL"], ["XL"])],
)
def test_a_confounder_in_words_gives_no_lift(values, favoured):
    lift = estimated(confounded(values, favoured)).lift
    assert lift.low < 0 < lift.high


def test_a_confounder_with_too_many_values_is_refused():
    shops = [f"shop {number}" for number in range(600)]
    with pytest.raises(DataError, match="'x' has 600 values"):
        estimated(confounded(shops, shops[::2]))
    lift = estimated(confounded(shops, [])).lift
    assert lift.low < 0 < lift.high


def test_words_among_many_numbers_are_segments_of_their_own():
    sizes = [*map(str, range(100)), *["S"] * 40, *["Y"] * 60]
    log = pd.DataFrame({"size": sizes, "action": ["A", "B"] * 100, "reward": 1.0})
    result = ope_lib.evaluate(log, policies={"b": "always:B"}, propensity=0.5, segment=["size"])
    rows = {segment.label: segment.rows for segment in result.policy("b").segments["size"]}
    assert (rows["S"], rows["Y"], rows["under 20"]) == (40, 60, 20)


LOG = pd.DataFrame({"age": [20, 60], "action": ["A", "B"], "propensity": 0.5, "reward": [1, 4]})


def by_age(age):
    return {"A": 1} if age < 40 else {"B": 0.25, "A": 0.75}


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda rows: [by_age(age) for age in rows.age], 2),
        (lambda rows: rows.age.map(by_age)[::-1], 2),
        (lambda rows: {"A": 1 - rows.age / 80, "B": rows.age / 80}, 3.75),
        (lambda rows: {"A": 0.25, "B": 0.75}, 3.25),
    ],
)
def test_a_function_may_return_dicts(function, value):
    result = ope_lib.evaluate(LOG, policies={"f": function})
    assert result.policy("f").estimates["ips"].point == value


def test_every_batch_has_all_the_categories():
    batches = [
        batch_of(["b", "a"], pd.CategoricalDtype(["b", "a"])),
        batch_of(["c", "a"], "category"),
    ]
    schema = Kinds.of(batches, ["x"])
    assert [schema.frame(batch, ["x"]).x.cat.codes.tolist() for batch in batches] == [
        [0, 1],
        [2, 1],
    ]


@pytest.mark.parametrize(
    "model",
    [LGBMClassifier(verbose=-1), XGBClassifier(enable_categorical=True)],
    ids=["lgb", "xgb"],
)
def test_parquets_categories_reach_a_classifier(model, tmp_path):
    city = np.repeat(["Rome", "Oslo", "Bern"], 100)
    log = pd.DataFrame({"city": pd.Categorical(city), "action": [0, 1] * 150, "propensity": 0.5})
    log["reward"] = log.action * (city == "Oslo")
    model.set_params(n_estimators=5, n_jobs=1)
    model.fit(log[["city"]], (city == "Oslo").astype(int))
    for start in (0, 100, 200):  # each file knows only its own category
        part = log[start : start + 100]
        part = part.assign(city=part.city.cat.remove_unused_categories())
        part.to_parquet(tmp_path / f"{start}.parquet")
    result = ope_lib.evaluate(tmp_path, policies={"model": model})
    value = (2 * log.reward * model.predict_proba(log[["city"]])[:, 1]).mean()
    assert result.policy("model").estimates["ips"].point == pytest.approx(value)


def test_a_draft_takes_no_list_for_an_id(tmp_path):
    (path := tmp_path / "log.jsonl").write_text('{"id": [1], "action": "A", "reward": 1}\n')
    assert "\nid:" not in draft_study([str(path)], tmp_path)
