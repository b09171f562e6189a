import pytest

from ope_lib import DataError, Study
from ope_lib.study.file import make_study


def load(tmp_path, text, **options):
    (tmp_path / "banners.yaml").write_text(text)
    return make_study(tmp_path / "banners.yaml", **options)


def test_paths_are_relative_to_the_file(tmp_path):
    study = load(
        tmp_path,
        """
log: [logs/*.csv, "s3://bucket/log.csv"]
policies:
  a: softmax:2:file:scores.csv
  b: python:rules.py:pick
  c: always:file:x
  d: greedy:s_
""",
    )
    assert study.name == "banners"
    assert study.log == [f"{tmp_path}/logs/*.csv", "s3://bucket/log.csv"]
    assert list(study.policies.values()) == [
        f"softmax:2:file:{tmp_path}/scores.csv",
        f"python:{tmp_path}/rules.py:pick",
        "always:file:x",
        "greedy:s_",
    ]


def test_lists_and_mappings_may_be_typed_in_other_ways(tmp_path):
    text = """
policies: [a: "file:a.csv", b=uniform]
guardrails: [wait: 0.1, refunds]
features: age, x*
reward_range: 0,2
start: 20260302
end: 2026/03/04 14:30
"""
    study = load(tmp_path, text)
    assert study.policies == {"a": f"file:{tmp_path}/a.csv", "b": "uniform"}
    assert (study.guardrails, study.features) == ({"wait": 0.1, "refunds": None}, ["age", "x*"])
    assert (study.reward_range, str(study.start)) == ((0, 2), "2026-03-02 00:00:00")
    assert str(study.end) == "2026-03-04 14:30:00"


def test_values_stay_as_typed_and_keywords_override(tmp_path):
    study = load(
        tmp_path, "actions: [no, 007, 1.10]\ndrop-invalid: yes\nunit:\nfolds: 3\nseed: 1", folds=4
    )
    assert (study.actions, study.drop_invalid, study.unit) == (["no", "007", "1.10"], True, None)
    assert (study.folds, study.seed) == (4, 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("folds: 2\nlog: *.csv", "line 2"),
        ("folds: 2\nfolds: 3", "'folds' is given twice"),
        ("just words", "must hold options"),
        ("feature: [a]", "Did you mean 'features'"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, words):
    with pytest.raises(DataError, match=words):
        load(tmp_path, text)


def test_a_study_is_shown_without_data_or_secrets():
    study = Study(log=["postgresql://ann:hunter2@db/shop"], policies={"new": [[0.25, 0.75]]})
    shown = study.model_dump_json() + repr(study) + str(study)
    assert "hunter2" not in shown and "0.25" not in shown


@pytest.mark.parametrize(
    "text",
    [
        "log: " + "[" * 2000 + "]" * 2000,
        "k0: &k0 [a]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 40}]\n" for n in range(7)),
    ],
    ids=["brackets", "aliases"],
)
def test_boundless_nesting_is_refused(tmp_path, text):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(DataError, match="nests or repeats"):
        make_study(tmp_path / "study.yaml")


def test_a_no_break_space_after_a_key(tmp_path):
    (tmp_path / "study.yaml").write_text("action:\xa0arm\nlevel: 0.9\n", "utf-8")
    assert make_study(tmp_path / "study.yaml").action == "arm"
