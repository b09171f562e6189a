"""Keep credentials out of all that is shown, and users' rows out of all that is stored or sent.

A message marks what it quotes from a row with `private`. The user's terminal shows that through
`redact`. All else that takes text away calls `public`, which withholds it.
"""
# ruff: noqa: RUF001  (the marks are meant to be unlike any other quotes)

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, unquote_plus

WITHHELD = "‹withheld›"

# A password may hold any character, spaces and slashes too, so it runs to the last @.
_USER_INFO = re.compile(r"(?<=://)(?:[^\s/:]*:(?!\d+/|/)(?:(?!://| ‹).)*|[^\s/]*|[^\s/:]*:\S*)@")
# Outside HTTP a ? may be a glob's, so there a query is known by its = or by its length.
_QUERY = re.compile(
    r"(?i)(https?://[^\s?#]*[?#]|://[^\s?]*\?(?=[^\s=]*=|[\w%+-]{12}))(\S*[^\s'\"›:,.)])"
)
_SETTING = re.compile(
    r"(?i)((?:password|passwd|pwd|secret|token|(?:api|access|account)[_-]?key) ?= ?)"
    r"('[^']*'|\"[^\"]*\"|\{[^}]*\}|[^\s;&‹›]+)"
)
# Whether a backslash escapes a quote depends on the database, so it ends the parsing.
_SQL_VALUE = re.compile(
    r"""'(?:[^'\\]|'')*'|"(?:[^"\\]|"")*"|\$(\w*)\$.*?\$\1\$|['"].*"""
    r"|(?:--|#\s)[^\n]*|/\*.*?(?:\*/|$)|\b(?:\d{5,}|0x\w+)",
    re.DOTALL,
)
_PRIVATE = re.compile("‹[^›]*›?")
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
# Such a number says what is wrong with a column, and is too short to say who someone is.
_SMALL_NUMBER = re.compile(r"(?i)[-+]?(?:\d{1,4}(?:[.,]\d*)?(?:e[-+]?\d+)?%?|inf|nan)")


def redact(text: str, url: str = "", query: str = "") -> str:
    """Hide the user, password and query of each URL: signed URLs keep their secret in the query.

    The secrets of `url`, and the values in the SQL `query`, are also hidden where `text` quotes
    them apart from it.
    """
    for secret in sorted(_secrets(url, query), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return _SETTING.sub(r"\1***", _QUERY.sub(r"\1***", _USER_INFO.sub("***@", text)))


def redact_sql(query: str) -> str:
    """Without its quoted text, comments and long numbers. What is left cannot run by mistake."""
    return _SQL_VALUE.sub("***", query)


def private(value: object, longest: int = 80) -> str:
    """Quote a cell, a line, or words of a library or a user's code that may repeat one."""
    text = redact(str(value).strip()[: longest + 1000])
    if _SMALL_NUMBER.fullmatch(text):
        return repr(text)
    text = text[:longest] + "…" * (len(text) > longest)
    return f"‹{''.join(c if c.isprintable() and c != '›' else ascii(c)[1:-1] for c in text)}›"


def public(text: str, example: str | None = None) -> str:
    """With no secret, nothing marked as private, and none of the cells that `example` quotes."""
    if example:
        where, colon, what = example.partition(": ")
        what = _QUOTED.sub(
            lambda cell: cell[0] if _SMALL_NUMBER.fullmatch(cell[0][1:-1]) else WITHHELD,
            _PRIVATE.sub(WITHHELD, what),
        )
        text = text.replace(example, where + colon + what)
    return redact(_PRIVATE.sub(WITHHELD, text))


def throughout(value: Any, change: Callable[[str], object] = public) -> Any:
    """Apply `change` to each text in nested lists and dicts."""
    if isinstance(value, dict):
        return {key: throughout(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [throughout(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _secrets(url: str, query: str) -> set[str]:
    found = {value[0].strip("'\"$/*- ") for value in _SQL_VALUE.finditer(query)}
    found = {text for text in found if len(text) > 3}  # or every "a" in a message would go
    found |= {value.strip("'\"{}") for _, value in _SETTING.findall(query)}
    for user_info in _USER_INFO.findall(f"{url}\n{query}"):
        found |= {*user_info[:-1].split(":", 1), *re.split("[:@/?#]", user_info)}
    for _, settings in _QUERY.findall(url):
        found |= {setting.split("=", 1)[-1] for setting in settings.split("&")}
    return {form for text in found for form in (text, unquote(text), unquote_plus(text)) if form}
