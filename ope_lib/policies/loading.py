"""Candidates that are saved in a file: a skops model, or an object in Python source."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from runpy import run_path
from typing import Any

from ope_lib.errors import DataError


def load_skops(path: str) -> Any:
    import skops.io

    try:
        unknown = skops.io.get_untrusted_types(file=path)
        foreign = [name for name in unknown if not name.startswith(("sklearn.", "numpy.dtype"))]
        if not foreign:
            return skops.io.load(path, trusted=unknown)
    except Exception as error:
        raise DataError(f"Cannot read {path} as a skops file: {error}") from None
    raise DataError(
        f"{path} holds {', '.join(foreign)}, which could run code when loaded. If you trust it, "
        "load it yourself and pass the model from Python."
    )


def load_object(reference: str) -> Any:
    """`package.module:name` or `path/to/file.py:name`."""
    home, _, name = reference.rpartition(":")
    if not home:
        raise DataError(f"Write {reference!r} as python:FILE.py:NAME or python:MODULE:NAME.")
    in_file = home.endswith(".py")
    folder = str(Path(home).absolute().parent if in_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # for the modules that lie beside it
    try:
        return run_path(home)[name] if in_file else getattr(import_module(home), name)
    except (Exception, SystemExit) as error:
        raise DataError(
            f"Cannot load {name!r} from {home} ({type(error).__name__}: {error}). "
            "Check that it defines this name, and can be imported."
        ) from None
