"""The templates, each with its own way of keeping text as text."""

from __future__ import annotations

import html
from collections.abc import Callable
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from ope_lib.report import markdown
from ope_lib.report.blocks import Document
from ope_lib.report.document import document
from ope_lib.result_fields import ResultFields
from ope_lib.words.text import plain

_SYMBOLS = {
    "better": "✓",
    "worse": "✗",
    "inconclusive": "?",
    "unreliable": "!",
    "pass": "✓",
    "warn": "!",
    "fail": "✗",
    "no objection": "✓",
    "at risk": "?",
    "moves": "!",
    "harmed": "✗",
}


Reword = Callable[[str], str]  # applied to all text but code


def render_html(shown: ResultFields | Document, reword: Reword = str, framed: bool = False) -> str:
    """One file that fetches nothing and runs no script."""
    return _template("report.html", html.escape, reword).render(_context(shown), framed=framed)


def render_markdown(shown: ResultFields | Document, reword: Reword = str) -> str:
    return _template("report.md", markdown.escape, reword).render(_context(shown))


def render_frame(result: ResultFields) -> str:
    """The page in a frame of its own, so that its styles and a notebook's stay apart."""
    page = render_html(result, framed=True)
    return (
        f'<iframe sandbox title="Report" srcdoc="{html.escape(page)}" '
        'style="width: 100%; height: 640px; border: 1px solid #c3cad1; resize: vertical"></iframe>'
    )


def _context(shown: ResultFields | Document) -> dict[str, object]:
    content = document(shown) if isinstance(shown, ResultFields) else shown
    return {"document": content, "symbols": _SYMBOLS}


@cache
def _template(name: str, escape: Callable[[str], str], reword: Reword) -> Template:
    def finalize(value: object) -> Markup:
        return value if isinstance(value, Markup) else Markup(escape(plain(reword(str(value)))))

    environment = Environment(
        loader=PackageLoader("ope_lib.report"),
        autoescape=True,  # so that what a macro returns is not escaped again
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "plain": plain}
    return environment.get_template(name)
