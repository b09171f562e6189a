import io
import subprocess
import sys

import pytest
from rich.cells import cell_len
from rich.console import Console

from ope_lib.report.terminal import print_result
from ope_lib.words import formatting
from tests.lib.report import results


def printed(result, terminal=False, encoding="utf-8", width=80):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    print_result(
        result, Console(file=file, width=width, force_terminal=terminal, color_system=None)
    )
    file.seek(0)
    return file.read()


def test_each_row_leads_with_its_verdict_best_first():
    rows = [line.split()[:2] for line in printed(results.four_verdicts()).splitlines()[2:6]]
    assert rows == [
        ["better", "personal"],
        ["inconclusive", "shipping"],
        ["worse", "no_banner"],
        ["unreliable", "video"],
    ]


@pytest.mark.parametrize("make", results.EVERY_KIND)
def test_a_terminal_of_80_columns_loses_no_figure(make):
    text = printed(make(), terminal=True)
    assert max(map(cell_len, text.splitlines())) <= 80
    for outcome in make().metrics.values() if make is not results.crowded else []:
        for policy in outcome.policies.values():
            assert policy.verdict == "unreliable" or formatting.span(policy.lift, True) in text


def test_a_narrow_terminal_keeps_names_and_figures():
    policy = results.usual().metrics["click"].policies["personal"]
    row = printed(results.usual(), terminal=True, width=50).splitlines()[2]
    assert "personal" in row and formatting.span(policy.lift, True) in row


def test_a_pipe_gets_a_failed_check_and_its_remedy_on_one_line():
    (failure,) = results.failed_gate().gate.failures
    assert len(failure.text) > 80
    assert f"  {failure.text}" in printed(results.failed_gate()).splitlines()


def test_thirty_candidates_get_a_line_each_with_its_next_step():
    result = results.many()
    lines = printed(result).splitlines()
    rows = [line.split()[:2] for line in lines if line.startswith("ranker")]
    assert rows == [[name, step.kind] for name, step in result.next_steps.items()]
    assert len(lines) < 60


def test_a_few_candidates_are_named_at_their_steps_however_many_the_metrics(monkeypatch):
    monkeypatch.setattr("ope_lib.report.terminal.MOST_IN_FULL", 0)
    result = results.four_verdicts()
    lines = printed(result).splitlines()
    assert "personal: Take it to an A/B test." in lines and "no_banner: Do not deploy it." in lines


def test_an_unreliable_lift_has_reasons_and_no_interval():
    policy = results.unreliable().metrics["click"].policies["personal"]
    text = printed(results.unreliable())
    assert formatting.span(policy.lift, True) not in text
    for check in policy.audit:
        if check.status == "fail":
            assert check.message in text
            assert text.count(check.remedy) == 1


def test_names_cannot_steer_the_terminal():
    text = printed(results.hostile())
    assert "\x1b" not in text and "\u202e" not in text
    assert r"[red]\x1b[2Jred[/red]\u202e\n# :smile:" in text


def test_names_survive_a_console_that_cannot_encode_them():
    assert r"\u65b0" in printed(results.hostile(), encoding="ascii")


def test_the_terminal_and_repr_do_not_wait_for_matplotlib(tmp_path):
    (tmp_path / "result.json").write_text(results.usual().to_json())
    script = (
        "import sys, rich, ope_lib; from ope_lib.report.terminal import print_result;"
        "result = ope_lib.Result.load('result.json'); repr(result);"
        "print_result(result, rich.get_console()); assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
