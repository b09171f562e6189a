from datetime import date

import pytest

from ope_lib import DataError, GateError
from ope_lib.history.requests import requested
from ope_lib.history.served import STUDIES, Served, load_all
from ope_lib.history.visits import asked_window
from ope_lib.history.wording import without_flags
from tests.nights import gate, night, write_night, write_study


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "offers").mkdir()
    for name in ("offers/new.csv", "other.csv"):
        (tmp_path / name).write_text("id,action\n")
    (tmp_path / "offers/link.csv").symlink_to(tmp_path / "other.csv")
    policies = {"own": "python:own.py:choose"}
    return write_study(tmp_path, allow="offers", allow_columns="q_*", policies=policies)


@pytest.mark.parametrize(
    "spec",
    [
        "python:own.py:choose",
        " PYTHON :os:getcwd",
        "greedy:python:own.py:choose",
        "softmax:1:greedy: Python:own.py:choose",
        "skops:offers/new.csv",
        "file:other.csv",
        "vw:other.csv",
        "greedy:file:other.csv",
        "file:offers/../other.csv",
        "file:offers/link.csv",
        "file:offers",
        "file:offers/*.csv",
        "file:~/other.csv",
        "file:file://offers/new.csv",
        "file:sqlite:///offers/new.csv",
        "column:email",
        "softmax:1:e",
        "logged:salary",
        "greedy:" * 400 + "p_",
    ],
)
def test_a_run_names_no_code_and_no_file_that_the_study_does_not_allow(shop, spec):
    with pytest.raises(DataError):
        requested(shop, [f"x={spec}"], [], None)


def test_a_run_may_name_the_studys_candidates_columns_and_allowed_files(shop, tmp_path):
    asked = ["own", "a = always:A", "g=greedy:q_", "f=file:offers/new.csv"]
    assert requested(shop, asked, [], None).policies == {
        "own": shop.study.policies["own"],
        "a": "always:A",
        "g": "greedy:q_",
        "f": f"file:{tmp_path.resolve()}/offers/new.csv",
    }


@pytest.mark.parametrize(
    ("candidates", "metrics"),
    [
        *(([f"own{gap}even=uniform"], []) for gap in (", ", ";", " ", "\n", " and ", " | ", "&")),
        (["onw, even=uniform"], []),
        (["a=always:A, own"], []),
        (["a = always:A b = always:B"], []),
        ([], ["reward, twice=2 * reward"]),
        ([], ["reward twice=2 * reward"]),
    ],
)
def test_two_in_one_box_are_refused(shop, candidates, metrics):
    with pytest.raises(DataError, match="its own box"):
        requested(shop, candidates, metrics, None)


def test_one_in_a_box_may_hold_commas_and_spaces(shop):
    asked = ["own", "my new=always:Red, large", "m=mix:own = 0.5, my new=0.5", "s=always:{A,own,B}"]
    study = requested(shop, asked, ["twice over=reward + reward"], None)
    assert study.contenders == ["own", "my new", "m", "s[A]", "s[own]", "s[B]"]
    assert study.metric_names == ["twice over"]


@pytest.mark.parametrize("text", ["R&D=uniform", "A|B=uniform", "x=always:Pick your own"])
def test_names_and_actions_that_only_look_like_lists_are_taken(shop, text):
    assert requested(shop, [text], [], None).policies == dict([text.split("=")])


def test_a_mistyped_metric_is_told_the_right_one(shop):
    with pytest.raises(DataError, match=r"no metric 'rewad'. Did you mean 'reward'\?$"):
        requested(shop, [], ["rewad"], None)


@pytest.mark.parametrize(
    ("window", "asked", "label"),
    [
        ("day", (None, None, 8, None), "2026-03-08"),  # which has 23 hours
        ("day", (None, None, 8, 8), "2026-03-08"),
        ("day", (None, None, None, 8), "2026-03-08"),
        ("day", (None, None, 8, 10), "2026-03-08 to 2026-03-10"),
        ("week", (None, None, 11, None), "2026-03-09 to 2026-03-15"),
        ("6h", (None, None, 11, None), "2026-03-11"),
        ("6h", ("2026-03-11 06:00", None, None, None), "2026-03-11 06:00 to 12:00"),
        ("day", ("2026-03-11", "2026-03-11", None, None), "2026-03-11"),
        ("day", ("2026-03-11", "2026-03-13", None, None), "2026-03-11 to 2026-03-12"),
        ("day", ("2026-03-11T00:00:00Z", None, None, None), "2026-03-10"),
        ("day", (None, "2026-03-11", None, None), "2026-03-10"),
    ],
)
def test_days_and_times_are_in_the_studys_zone(tmp_path, window, asked, label):
    served = write_study(tmp_path, window=window, timezone="America/New_York")
    days = (day and date(2026, 3, day) for day in asked[2:])
    assert asked_window(served, *asked[:2], *days).label("America/New_York") == label


@pytest.mark.parametrize(
    ("advice", "served"),
    [
        ("Pass --missing-reward 0.", "Set `missing_reward: 0` in the study file."),
        ("or pass --drop-invalid.", "or set `drop_invalid: true` in the study file."),
        ("pass it as --unit instead.", "pass it as `unit` in the study file instead."),
        ("Pass --estimator kernel-dr to", "Set `estimator: kernel-dr` in the study file to"),
        ("as in --policy new=uniform.", "as in `candidates: new=uniform` in the form."),
        ("without --rank_all, or --cb", "without --rank_all, or --cb"),
        ("Column '--time' and a--time", "Column '--time' and a--time"),
    ],
)
def test_advice_names_the_form_or_the_study_file(advice, served):
    assert without_flags(advice) == served


def test_a_stored_report_names_the_study_file_too(tmp_path):
    write_night(tmp_path, night(0).assign(reward=lambda log: log.reward.where(log.index > 0)))
    served = write_study(tmp_path)
    with pytest.raises(GateError, match="--missing-reward"):
        gate(served, 0)
    (page,) = (path.read_text() for path in served.store.root.rglob("report.html"))
    assert "`missing_reward: 0` in the study file" in page and "--missing-reward" not in page


def test_other_metrics_keep_the_guardrails_and_drop_what_was_set_for_the_old(tmp_path):
    served = write_study(
        tmp_path,
        min_lift={"reward": 1},
        lower_is_better="wait",
        guardrails="wait",
        predictions="q_",
        allow_columns="sales",
    )
    with pytest.raises(DataError, match="allow_columns"):
        requested(served, [], ["salary"], None)
    study = requested(served, [], ["sales"], None)
    assert (study.row_metrics, study.lower_is_better) == (["sales", "wait"], ["wait"])
    assert (study.min_lift, study.predictions) == ({}, None)


def test_a_run_reaches_only_the_served_studies(shop, tmp_path, monkeypatch):
    other = write_study(tmp_path, "other")
    monkeypatch.setenv(STUDIES, str(shop.path))
    assert Served.named("shop").path == shop.path
    for name in ("other", str(other.path)):
        with pytest.raises(DataError, match="is served"):
            Served.named(name)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": None}, "needs the time"),
        ({"start": "2026-01-01"}, "Take those out"),
        ({"version": {"c": "2"}}, "cannot name 'c'"),
        ({"fail_on": "volumes"}, "Did you mean 'volume'"),
        ({"lower_is_better": "Reward"}, "Did you mean 'reward'"),
        ({"policies": None}, "no candidate"),
    ],
)
def test_a_slip_in_the_study_is_named(tmp_path, options, words):
    with pytest.raises(DataError, match=words):
        write_study(tmp_path, **options)


def test_two_studies_do_not_share_a_store(tmp_path):
    files = [str(write_study(tmp_path, name, store="kept").path) for name in ("a", "b")]
    with pytest.raises(DataError, match="Two studies have the store"):
        load_all(files)


def test_blank_boxes_and_stray_spaces_change_nothing(shop):
    assert requested(shop, ["own ", "", "own"], [" reward", " "], None) == shop.study


@pytest.mark.parametrize("boxes", [["n=reward", "n=q_a"], ["=reward"], ["n="], ["reward<=3"]])
def test_a_metric_needs_a_name_and_an_expression_of_its_own(shop, boxes):
    with pytest.raises(DataError, match=r"another name|NAME=EXPRESSION"):
        requested(shop, [], boxes, None)


def test_the_hour_in_which_the_clocks_go_back_names_its_zones(tmp_path):
    served = write_study(tmp_path, window="1h", timezone="Europe/Berlin")
    window = asked_window(served, "2026-10-25 02:30", None, None, None)
    assert window.label("Europe/Berlin") == "2026-10-25 02:00 CEST to 02:00 CET"
