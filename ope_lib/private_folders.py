"""Folders for what only this user may read or write: passwords, rows and pickles."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from ope_lib.errors import DataError

KEEP_SECONDS = 2 * 24 * 3600


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = path.stat()
    except OSError as error:
        raise DataError(
            f"Cannot make {path}: {error.strerror}. Make room there, or choose another folder."
        ) from None
    if hasattr(os, "getuid") and (found.st_uid != os.getuid() or found.st_mode & 0o077):
        raise DataError(f"{path} must be yours alone. Remove it, or give it the mode 700.")
    return path


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def remove_stale(folder: Path) -> None:
    """What runs that died, and were not retried, left behind."""
    for entry in folder.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - entry.stat().st_mtime > KEEP_SECONDS:
                remove(entry)
