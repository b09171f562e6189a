"""report.html."""

from __future__ import annotations

from html import escape

from ope_lib.report.terminal import lines
from ope_lib.result import Result


def render_html(result: Result) -> str:
    body = "".join(f"<p>{escape(line)}</p>" for line in lines(result))
    return f'<!doctype html><meta charset="utf-8"><title>{escape(result.name)}</title>{body}'
