"""Writing files so that a reader sees the old content or the new, never a part."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from ope_lib.errors import DataError
from ope_lib.redact import redact


def local(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise DataError(f"{redact(os.fspath(path))} is a URL. Give a local path here.")
    return Path(path)


def expanded(path: str) -> Path:
    """Path's own method raises for a name such as ~logs."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def write_atomically(path: Path, content: str | bytes) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror}. Make room there, or choose another folder."
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()
