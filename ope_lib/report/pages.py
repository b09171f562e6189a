"""The templates, each with its own way of keeping text as text."""

from __future__ import annotations

import html
from collections.abc import Callable
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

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


def render(
    shown: ResultFields | Document,
    template: str,
    escape: Callable[[str], str],
    framed: bool = False,
) -> str:
    content = document(shown) if isinstance(shown, ResultFields) else shown
    return _template(template, escape).render(document=content, symbols=_SYMBOLS, framed=framed)


@cache
def _template(name: str, escape: Callable[[str], str]) -> Template:
    def finalize(value: object) -> Markup:
        return value if isinstance(value, Markup) else Markup(escape(plain(str(value))))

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


def render_html(result: ResultFields | Document) -> str:
    """One file that fetches nothing and runs no script."""
    return render(result, "report.html", html.escape)


def render_frame(result: ResultFields) -> str:
    """The page in a frame of its own, so that its styles and a notebook's stay apart."""
    page = render(result, "report.html", html.escape, framed=True)
    return (
        f'<iframe sandbox title="Report" srcdoc="{html.escape(page)}" '
        'style="width: 100%; height: 640px; border: 1px solid #c3cad1; resize: vertical"></iframe>'
    )
