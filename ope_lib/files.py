"""Writing files so that a reader sees the old content or the new, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ope_lib.errors import DataError
from ope_lib.redact import redact


def local(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Give a path here, not a {type(path).__name__}.")
    if "://" in os.fspath(path):
        raise DataError(f"{redact(os.fspath(path))} is a URL. Give a local path here.")
    return expanded(os.fspath(path))


def expanded(path: str) -> Path:
    """Path's own method raises for a name such as ~logs."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def holds(path: Path, content: bytes) -> bool:
    with writing(path):
        return (
            path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror}. Make room there, or choose another folder."
        ) from None


@contextmanager
def drafted(path: Path, content: str | bytes) -> Iterator[Path]:
    """Write the content beside `path` now, and give it that name if the block succeeds."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            yield draft
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    with drafted(path, content):
        pass
