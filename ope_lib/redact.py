"""Keep credentials out of everything that is shown or stored."""

import re

_USER_INFO = re.compile(r"(?<=://)[^\s/:@]*(?::\S*)?@(?=[^\s@]*(?:\s|$))")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s=]*=[^\s'\"]*")


def redact(text: str) -> str:
    """Hide the user, password and query of each URL: signed URLs keep their secret in the query."""
    return _USER_INFO.sub("***@", _QUERY.sub(r"\1?***", text))
