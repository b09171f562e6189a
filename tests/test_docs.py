"""Run each page's examples in order, in one empty folder.

`python` blocks run as they are, and so do the `$ ope ...` lines of `console` blocks. A block
marked title="name" is written to that file first.
"""

import re
import shlex
from pathlib import Path

import pytest

import ope_lib
from ope_lib import Result, Study
from ope_lib.deployments.cli import build_parser, main
from ope_lib.result_fields import MetricResult, PolicyResult
from ope_lib.settings.estimators import OWNERS
from ope_lib.study.specs import FORMS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: +title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def examples(page):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    return [block for block in blocks if block[1] or block[0] in ("python", "console")]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, title, text in examples(page):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text, "utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
        else:
            for line in re.findall(r"^\$ ope (.*)", text.replace("\\\n", " "), re.MULTILINE):
                assert main(shlex.split(line)) == 0, line


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\([^)]*\)", "", prose(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_readme_leads_to_every_page():
    text = prose(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in text] == []


def commands():
    listed = build_parser().format_help().partition("COMMAND\n")[2]
    return [f"ope {name}" for name in re.findall(r"^    (\w+)", listed, re.MULTILINE)]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("reference.md", [*Study.model_fields, *commands(), *ope_lib.__all__]),
        (
            "reference.md",
            [*Result.model_fields, *MetricResult.model_fields, *PolicyResult.model_fields],
        ),
        ("estimators.md", OWNERS),
        ("candidates.md", FORMS.values()),
    ],
)
def test_the_reference_is_complete(page, names):
    text = (ROOT / "docs" / page).read_text("utf-8")
    assert [name for name in names if not re.search(f"`{re.escape(name)}[`: ]", text)] == []
