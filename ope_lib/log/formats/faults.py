"""Turn whatever goes wrong in a read into a message that names the input and holds no secret."""

from __future__ import annotations

import errno
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ope_lib.errors import DataError, ReadError
from ope_lib.limits import MAX_COLUMNS
from ope_lib.redact import private, redact

# Drivers share no base class for faults that pass, but they agree on the words.
_PASSING = re.compile(
    r"timeout|timed out|deadlock|is locked|slow ?down|unavailable|starting up|shutting down"
    r"|too many (?:clients|connections|requests)|could not connect|can.?(?:no)?t connect"
    r"|connection ?(?:error|refused|reset|closed|aborted)|(?:lost|terminating) connection"
    r"|closed the connection|disconnected|name resolution|incomplete ?read|payloaderror"
    r"|^\w+ (?:429|50[0234]),",
    re.IGNORECASE,
)
_REMOTE_IO = 121  # what s3fs makes of a fault in the server; errno names it only on Linux
_PASSING_CODES = {errno.EBUSY, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ESTALE, _REMOTE_IO}


@contextmanager
def reading(name: str, url: str = "", query: str = "") -> Iterator[None]:
    """`url` is where the input comes from; a library may quote its secrets in an error."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "orig", None) or error
        text = redact(_explain(cause), url, query)
        if _may_pass(cause):
            raise ReadError(f"Cannot read {name}: {text}") from None
        harmless = isinstance(cause, OSError | EOFError | ImportError) or hasattr(cause, "status")
        # Parsers and databases quote rows in their errors.
        raise DataError(f"Cannot read {name}: {text if harmless else private(text, 500)}") from None


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, FileNotFoundError | PermissionError):  # HTTP wraps any fault in these
        return error.__cause__ is not None and _may_pass(error.__cause__)
    return (
        isinstance(error, ConnectionError | TimeoutError)
        or getattr(error, "errno", None) in _PASSING_CODES
        or bool(_PASSING.search(f"{type(error).__name__} {str(error).partition(chr(10))[0]}"))
    )


def _explain(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        return _explain(error.__cause__) if error.__cause__ else "there is no such file."
    if isinstance(error, EOFError):
        return "the file is cut short. Copy or export it again."
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "the disk for temporary files is full. Make room there, or give --scratch DIR."
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if isinstance(error, ImportError):
        return f"{text}. Install its driver, such as ope[s3] or ope[postgres]."
    return f"{text}."


def check_width(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"There are {count:,} columns in {name}, and the limit is {MAX_COLUMNS:,}. "
            "Leave some out, or use a long table with a row per action."
        )


@dataclass
class Skips:
    """Counts of the lines that are not rows, by kind."""

    drop_invalid: bool
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, kind: str, count: int = 1) -> None:
        if count:
            self.counts[kind] += count

    def malformed(self, where: str, problem: str, line: str, kind: str = "malformed lines") -> None:
        if not self.drop_invalid:
            raise DataError(
                f"{where}: {problem}: {private(line)}. Correct the line. In a log, --drop-invalid "
                "drops and counts such lines."
            )
        self.add(kind)
