"""Keep credentials out of everything that is shown or stored."""

import re
from urllib.parse import unquote, unquote_plus

# A password may hold any character, spaces and slashes too, so it runs to the last @.
_USER_INFO = re.compile(r"(?<=://)(?:[^\s/:]*:(?!\d+/|/)(?:(?!://).)*|[^\s/]*|[^\s/:]*:\S*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?([^\s=]*=[^\s'\"]*)")
_SETTING = re.compile(r"(?i)\b(password|pwd|secret|token)=(?:'[^']*'|\{[^}]*\}|[^\s;&]+)")


def redact(text: str, url: str = "") -> str:
    """Hide the user, password and query of each URL: signed URLs keep their secret in the query.

    The secrets of `url` are also hidden where `text` quotes them apart from it.
    """
    for secret in sorted(_secrets(url), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return _SETTING.sub(r"\1=***", _QUERY.sub(r"\1?***", _USER_INFO.sub("***@", text)))


def _secrets(url: str) -> set[str]:
    found = set()
    for user_info in _USER_INFO.findall(url):
        found |= {*user_info[:-1].split(":", 1), *re.split("[:@/?#]", user_info)}
    for _, query in _QUERY.findall(url):
        found |= {setting.partition("=")[2] for setting in query.split("&")}
    return {form for text in found for form in (text, unquote(text), unquote_plus(text)) if form}
