from pathlib import Path

import pytest

import ope_lib
from ope_lib import DataError, GateError, Result
from ope_lib.outputs import OutputFolder
from tests.lib.report import results
from tests.nights import night


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("first", [results.usual, results.failed_gate, results.hostile])
def test_a_result_replaces_an_earlier_one(tmp_path, first):
    first().save(tmp_path)
    results.two_rows().save(tmp_path)
    assert contents(tmp_path) == results.two_rows().files()
    assert Result.load(tmp_path) == results.two_rows()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("result.json", '{"format": 1, "action": "A", "reward": 1}'),
        ("report.html", "<title>Notes: off-policy evaluation</title>"),
    ],
)
def test_a_users_file_is_never_replaced(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    for write in (results.two_rows().save, OutputFolder.claim):
        with pytest.raises(DataError, match=f"{name} exists, and ope did not write it"):
            write(tmp_path)
    assert contents(tmp_path) == {name: text}


def test_an_input_is_kept_even_if_ope_wrote_it(tmp_path):
    results.two_rows().save(tmp_path)
    with pytest.raises(DataError, match="is an input of this run"):
        OutputFolder.claim(tmp_path, inputs={"policies": [f"new=file:{tmp_path}/./result.json"]})
    assert Result.load(tmp_path) == results.two_rows()


@pytest.mark.parametrize("renames", [0, 1])
def test_a_stop_between_writes_never_mixes_two_runs(tmp_path, monkeypatch, renames):
    results.usual().save(tmp_path)
    allowed = [Path.replace] * renames

    def replace(draft, path):
        if not allowed:
            raise KeyboardInterrupt
        return allowed.pop()(draft, path)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        results.two_rows().save(tmp_path)
    assert contents(tmp_path) == ({"report.html": results.two_rows().to_html()} if renames else {})


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: results.usual().policy("personel"), "no candidate 'personel'. Did you mean 'pers"),
        (lambda: results.usual().policy(["personal"]), "no candidate"),
        (lambda: results.usual().policy(metric="sales"), "no metric 'sales'. The choices are 'cl"),
        (lambda: results.every_option().policy("off"), "'off' is the baseline"),
        (lambda: results.gate_alone().policy(), "The gate ran alone"),
        (lambda: results.failed_gate().policy(), "Column 'propensity' must lie"),
        (lambda: results.usual().save(None), "Give a path"),
        (lambda: results.usual().save(__file__), "Cannot write"),
        (lambda: Result.load(__file__), "is not a result.json"),
    ],
)
def test_a_misused_result_says_what_is_wrong(misuse, words):
    with pytest.raises(DataError, match=words):
        misuse()


def test_a_later_format_is_named_whatever_it_holds(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 99}')
    with pytest.raises(DataError, match="has format 99"):
        Result.load(tmp_path)


def test_a_frame_has_its_columns_without_estimates():
    assert list(results.gate_alone().to_frame()) == list(results.usual().to_frame())


def test_print_gives_guardrails_dropped_rows_and_why_a_verdict_is_withheld():
    lines = str(results.every_option()).splitlines()
    assert "Rows left out: 7 (failed: propensities in (0, 1])." in lines
    assert any(line.split()[:2] == ["harmed", "sale"] for line in lines)
    assert any("The guardrail 'latency' gets worse" in line for line in lines)
    assert "where they should average 1" in str(results.unreliable())


@pytest.mark.parametrize(
    ("cell", "kept"), [("ann@example.org", False), ("4915112345678", False), ("35", True)]
)
def test_a_bad_cell_is_shown_but_only_its_place_is_stored(cell, kept):
    log = night(0).astype({"propensity": str})
    log.loc[17, "propensity"] = cell
    with pytest.raises(GateError, match=f"row 17: .{cell}") as failure:
        ope_lib.evaluate(log, {"b": "always:B"})
    result = failure.value.result
    assert cell in str(result)
    for text in [result.to_json(), result.to_html(), repr(result), str(result.stored())]:
        assert "row 17" in text and (cell in text) == kept
