"""report.html: one file that fetches nothing and runs no script."""

from __future__ import annotations

from html import escape

from ope_lib.report.pages import render
from ope_lib.result_fields import ResultFields


def render_html(result: ResultFields) -> str:
    return render(result, "report.html", escape)


def render_frame(result: ResultFields) -> str:
    """The page in a frame of its own, so that its styles and a notebook's stay apart."""
    return (
        f'<iframe sandbox title="Report" srcdoc="{escape(render_html(result))}" '
        'style="width: 100%; height: 640px; border: 1px solid #c3cad1; resize: vertical"></iframe>'
    )
