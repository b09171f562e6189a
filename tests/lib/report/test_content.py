import base64
import datetime
import html
import json
import re
import warnings
from xml.etree import ElementTree

import matplotlib
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import ope_lib
from ope_lib.deployments.demo import write_example
from ope_lib.report import charts
from ope_lib.report.document import document
from ope_lib.report.markdown import escape, headline, table_rows
from ope_lib.report.pages import render_markdown
from ope_lib.result_fields import Interval
from ope_lib.simulate.examples import EXAMPLES
from ope_lib.words import formatting
from ope_lib.words.text import plain
from tests.lib.report import results
from tests.lib.report.test_terminal import printed

IMAGE = re.compile(r"data:image/svg\+xml;base64,([\w+/=]+)")
SECTIONS = [
    "The decision",
    "Against production",
    "Why to believe it",
    "Where the lift comes from",
    "How to reproduce it",
]


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", IMAGE.sub("", page))).split())


def pages(result):
    return [words(result.to_html()), words(render_markdown(result))]


def chart_texts(chart):
    svg = ElementTree.fromstring(base64.b64decode(IMAGE.match(chart.address)[1]))
    return {text.text: text for text in svg.iter("{http://www.w3.org/2000/svg}text")}


def test_both_pages_have_the_same_sections_and_charts():
    page, markdown = results.usual().to_html(), render_markdown(results.usual())
    assert re.findall("<h2>(.*)</h2>", page) == re.findall("(?m)^## (.*)", markdown) == SECTIONS
    assert IMAGE.findall(page) == IMAGE.findall(markdown)
    assert len(IMAGE.findall(page)) == 8


def test_charts_are_drawn_once_until_the_result_changes():
    result = results.two_rows().model_copy(deep=True)
    assert document(result) is document(result)
    result.name = "renamed"
    assert document(result).title == "renamed"


def test_a_stored_result_gives_the_same_page_whatever_matplotlib_is_set_to(tmp_path):
    results.usual().save(tmp_path)
    document(results.gate_alone())  # so that the charts are drawn again
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        again = ope_lib.Result.load(tmp_path / "result.json").to_html()
    assert again == (tmp_path / "report.html").read_text("utf-8")


def test_the_decision_gives_lift_percent_interval_and_next_step_once():
    result = results.usual().model_copy(deep=True)
    result.metrics["click"].baseline.point = 0.1
    policy = result.metrics["click"].policies["personal"]
    policy.value.point, policy.lift = 0.13, Interval(point=0.03, low=0.025, high=0.035)
    policy.relative_lift = Interval(point=0.3, low=0.25, high=0.35)
    assert (
        "better 'personal' is better than production on 'click' The estimated lift is +0.0300, "
        "with an interval of +0.0250 to +0.0350. That is +30.0% (+25.0% to +35.0%), from 0.1000 "
        "to 0.1300."
    ) in pages(result)[0]
    for text in pages(result):
        assert "+0.0300 (+30.0%) +0.0250 to +0.0350" in text
        assert text.count("Take it to an A/B test.") == 1


def test_an_unreliable_verdict_gives_its_reason_before_its_number_and_no_breakdown():
    policy = results.unreliable().metrics["click"].policies["personal"]
    lift = formatting.point(policy.lift, signed=True)
    for text in pages(results.unreliable()):
        assert text.index("where they should average 1") < text.index(lift)
        assert "By 'device'" not in text
    assert lift not in headline(results.unreliable()) + repr(results.unreliable())


def test_a_failed_gate_says_what_where_and_how_to_mend_it():
    result = results.failed_gate()
    (failure,) = result.gate.failures
    for text in pages(result):
        assert all(part in text for part in (failure.name, failure.message, failure.remedy))
    assert failure.example in html.unescape(headline(result))
    first = table_rows(result)[0]
    assert (first["status"], first["column"], first["rows"]) == ("fail", "propensity", 2)


def test_a_gate_that_ran_alone_says_that_it_passed():
    result = results.gate_alone()
    for text in [*pages(result), printed(result), headline(result), str(result)]:
        assert "passed the data gate" in text


def test_estimated_propensities_are_labelled_in_every_view():
    result = results.estimated()
    odds = result.metrics["click"].policies["personal"].confounding
    for text in [*pages(result), printed(result)]:
        assert text.count("The propensities are estimated") == 1
        assert f"a factor of {odds:.2f}" in text
        assert "largest imbalance" in text
    assert "propensities are estimated" in headline(result)
    assert "propensities are estimated" in repr(result)
    assert table_rows(result)[0]["propensity"] == "estimated"


def test_the_study_s_options_show():
    result = results.every_option()
    for text in [*pages(result), printed(result)]:
        assert "smallest worthwhile gain 1.5M" in text
        assert "'latency' (guardrail; lower is better; may worsen by 15)" in text
        assert "hold for all 3 candidates at once" in text
        assert "7 left out" in text
        assert not re.search(r"\de[+-]\d\d\b", text)
    for text in pages(result):
        assert "Against 'off'" in text
        assert "This is against production, not 'off'." in text
        assert "switch-dr, tuned to" in text
        assert result.metrics["revenue"].policies["sale"].estimates["switch-dr"].caveat in text


@pytest.mark.parametrize(("lower", "ahead"), [([], "personal"), (["click"], "off")])
def test_which_candidate_is_ahead_follows_the_metric_s_direction(lower, ahead):
    policies = {"off": "always:none", "personal": "probs:p_"}
    result = results.evaluate(results.log(), policies, lower_is_better=lower)
    assert (
        re.search(r"\| (\w+) vs \w+ \| (\w+) \|", render_markdown(result)).groups() == (ahead,) * 2
    )


def test_only_a_segment_that_differs_is_named():
    result = results.usual().model_copy(deep=True)
    assert "No segment differs" in pages(result)[0]
    phone = result.metrics["click"].policies["personal"].segments["device"][1]
    phone.differs, phone.gap = True, Interval(point=-0.02, low=-0.035, high=-0.005)
    assert "beyond noise, in 'phone' (0.020 lower)." in pages(result)[0]


@pytest.mark.parametrize("make", results.EVERY_KIND)
def test_the_table_holds_plain_values(make):
    rows = table_rows(make())
    assert rows and json.loads(json.dumps(rows, allow_nan=False)) == rows


@pytest.mark.parametrize("example", list(EXAMPLES)[1:])
def test_every_kind_of_study_has_a_report(example, tmp_path):
    study = write_example(example, tmp_path, rows=1500)
    result = ope_lib.evaluate(study=study, reward_model="linear")
    policy, *_ = next(iter(result.metrics.values())).policies.values()
    assert all(name in pages(result)[0] for name in policy.estimates)


def test_each_of_thirty_candidates_has_its_evidence_in_under_a_megabyte():
    result = results.many()
    *_, why, where, _ = document(result).sections
    for name in result.next_steps:
        (evidence,), (origins,) = (
            [each.blocks for each in section.blocks if getattr(each, "title", "") == f"'{name}'"]
            for section in (why, where)
        )
        assert any(getattr(block, "headers", [""])[0] == "Check" for block in evidence)
        titles = {getattr(block, "title", "") for block in [*evidence, *origins]}
        assert titles > {"Do a few rows carry the answer?", "'revenue' over time", "By action"}
    assert len(result.to_html().encode()) < 1_000_000


def test_the_study_on_the_page_is_whole_and_can_be_pasted():
    result = results.many()
    page = html.unescape(re.search("(?s)<pre>(.*)</pre>", result.to_html())[1])
    markdown = re.search("(?s)```yaml\n(.*)```", render_markdown(result))[1]
    for text in (page, markdown):
        assert yaml.safe_load(text) == result.provenance.study
        assert yaml.safe_load(text)["policies"] == results.alike(30)
    pasted = re.search("(?s)<pre>(.*)</pre>", results.hostile().to_html())[1]
    assert list(yaml.safe_load(html.unescape(pasted))["policies"]) == results.HOSTILE


def test_a_long_name_or_message_is_whole_in_every_view():
    name, note = "x" * 150 + "_middle_" + "y" * 150, "Remark " * 400 + "ends."
    result = results.evaluate(results.shop(200), {name: "uniform"})
    result.notes.append(note)
    for text in [*pages(result), printed(result), str(result)]:
        assert name in text and note in text
    assert table_rows(result)[0]["candidate"] == name


def test_the_page_says_what_it_is_of_and_when():
    result = results.mixed()
    run = datetime.date.fromisoformat(result.provenance.date)
    assert abs((run - datetime.date.today()).days) <= 1
    assert document(result).title == "4 candidates against production on 'click', 'revenue'"
    for text in [*pages(result), str(result)]:
        assert f"2026-03-02 00:00 to 2026-03-15 23:58 (Europe/Berlin). Run on {run}." in text


def test_spikes_are_found_with_their_direction_and_size_despite_a_row_from_1970():
    result = results.spiked()
    periods = result.policy().periods
    assert [each.label for each in periods] == [f"2026-03-{day:02}" for day in range(2, 16)]
    assert (result.time.period, result.time.strays) == ("day", 1)
    # Production took the offer in a quarter of rows, so it shares a quarter of each spike.
    gaps = {each.label: each.gap.point for each in periods if each.differs}
    assert gaps == pytest.approx({"2026-03-13": 22.5, "2026-03-05": -9}, rel=0.1)
    for text in pages(result):
        assert re.search(r"in '2026-03-13' \(2\d.\d higher\), '2026-03-05' \(\d.\d lower\)\.", text)
        assert "Each period is one day in Europe/Berlin" in text
        assert "but for 1 row dated far outside" in text


def test_a_gain_that_a_guardrail_holds_back_says_so():
    result = results.mixed()
    assert result.policy("slow").verdict == "inconclusive"
    assert all("held back by 'wait'" in text for text in pages(result))
    axes = result.figures()["Lift in 'click'"].axes[0]
    assert "held back" in [text.get_text() for text in axes.texts]
    assert "held back" in str(results.many())


def test_episodes_show_how_far_the_log_can_see():
    result = results.episodes()
    found = result.policy("never").diagnostics
    assert 0 < found.horizon < 6
    for text in pages(result):
        assert f"enough effective episodes for the first {found.horizon} of 6 steps." in text
        assert "Effective episodes" in text and "Effective rows" not in text
    logged, effective = (
        result.figures("never")["How far into an episode can the log see?"].axes[0].lines
    )
    assert 10 ** logged.get_ydata()[0] == pytest.approx(600)
    assert 10 ** effective.get_ydata()[0] == pytest.approx(found.steps[0].ess)


def test_stated_propensities_are_not_blamed_as_logged():
    result = results.evaluate(results.log(), {"sale": "always:sale"}, propensity="uniform")
    for text in [*pages(result), str(result)]:
        assert "did not pick as --propensity states" in text
        assert not re.search("logged propensities|each propensity is|more exploration", text)


def test_exploring_is_advised_only_where_it_would_help():
    result = results.usual().model_copy(deep=True)
    policy = result.policy()
    policy.exploration[0].ess, policy.exploration[1].ess = 1234, 5678
    policy.diagnostics.ess = 2000
    assert "5,678" in pages(result)[0] and "1,234" not in pages(result)[0]
    assert "explor" not in pages(results.estimated())[0]


def test_a_failed_gate_names_several_bad_rows_and_stores_only_their_places(tmp_path):
    frame = results.shop(70_000).astype({"propensity": str})
    rows = [3, 20_000, 40_000, 66_000, 69_000, 69_999]
    frame.loc[rows, "propensity"] = "ann@example.org"
    for part in range(2):
        frame[part * 35_000 :][:35_000].to_parquet(tmp_path / f"{part}.parquet")
    result = ope_lib.validate(tmp_path, action="banner", reward="click")
    places = [f"{row // 35_000}.parquet, row {row % 35_000 + 1}:" for row in rows]
    for text in [*pages(result), str(result), result.to_json(), str(ope_lib.GateError(result))]:
        assert [place in text for place in places] == [True] * 5 + [False]
    assert "ann@" not in result.to_json() + result.to_html() and str(result).count("ann@") == 5


def test_any_candidate_s_charts_can_be_had_as_figures(tmp_path):
    result = results.many()
    figures = result.figures(list(result.next_steps)[-1], "revenue")
    assert {"Lift in 'revenue'", "'revenue' over time", "By action"} < set(figures)
    figures["By action"].savefig(tmp_path / "chart.png")
    assert "Share of traffic" in figures["By action"]._repr_svg_()
    with pytest.raises(ope_lib.DataError, match="no candidate 'typo'"):
        result.figures("typo")


@pytest.mark.parametrize("around", [10, 35, 400])
def test_names_that_differ_in_the_middle_are_told_apart_in_a_chart(around):
    names = [f"{'a' * around}{k:02}{'z' * around}" for k in range(12)]
    figure = charts.forest([charts.Mark(n, Interval(point=1)) for n in names], "Lift").figure()
    lines = [text.get_text() for text in figure.axes[0].texts]
    each = len(lines) // 12
    labels = ["".join(lines[k * each :][:each]) for k in range(12)]
    assert labels == names if around < 400 else len(set(labels)) == 12


def test_names_in_charts_are_text_in_any_script_without_warnings():
    names = ["$x^2$ <b>&", "新しいバナー", "سلام", "_hidden", "1.23456"]
    with warnings.catch_warnings(action="error"):
        image = charts.forest([charts.Mark(name, Interval(point=1)) for name in names], "Lift")
    assert set(names) <= set(chart_texts(image))


def test_an_unreliable_mark_does_not_set_the_scale():
    sound = charts.Mark("a", Interval(point=0.02, low=0.01, high=0.03), "better")
    wild = charts.Mark("b", Interval(point=900, low=-5000, high=5000), "unreliable")
    assert "0.03" in chart_texts(charts.forest([sound, wild], "Lift"))


@given(st.floats(-1e3, 1e3), st.floats(0, 1e3), st.integers(-40, 55))
def test_any_range_gets_an_axis(centre, reach, power):
    low, point, high = (x * 10.0**power for x in (centre - reach, centre, centre + reach))
    mark = charts.Mark("a", Interval(point=point, low=low, high=high))
    with warnings.catch_warnings(action="error"):
        image = charts.series([mark], "Value", charts.Guide(point, "guide"))
    assert set(chart_texts(image)) > {"a", "Value", "guide"}


@given(st.lists(st.sampled_from([*"\\`*_[]()<>|~#&!-+=:.1 a\n", "&lt;", "www"]), min_size=1))
def test_escaped_text_is_one_paragraph_of_the_same_text(parts):
    text = "".join(parts) + "z"
    opening, inline, _ = MarkdownIt("js-default", {"html": True}).parse(escape(text))
    assert opening.type == "paragraph_open"
    (child,) = inline.children
    assert child.content.replace("\u2060", "") == plain(text)


def test_usual_names_can_be_searched_for_in_the_markdown():
    assert escape("always_sale: -0.03 (v1.2)") == "always_sale: -0.03 (v1.2)"


def test_a_result_prints_as_the_terminal_shows_it():
    assert str(results.mixed()).split() == printed(results.mixed()).split()
    assert len(repr(results.crowded())) < 600
