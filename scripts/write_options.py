"""Write the Study's options as a type stub, since editors cannot run code to find them."""

import re
from pathlib import Path

from ope_lib.study.signature import keywords

STUB = Path(__file__).parents[1] / "ope_lib" / "study" / "options.pyi"
HEAD = '''"""Written from the Study by scripts/write_options.py."""

from collections.abc import Iterable, Mapping
from datetime import date
from os import PathLike
from typing import Any, Literal, TypedDict

from ope_lib.study import Study

class Options(TypedDict, total=False):
'''


def stub():
    lines = {name: f"    {name}: {kind}\n" for name, (kind, _) in keywords(learning=True).items()}
    shared = "".join(lines.pop(name) for name in keywords())
    learning = "\nclass LearningOptions(Options, total=False):\n" + "".join(lines.values())
    return HEAD + re.sub("'", '"', shared + learning)


if __name__ == "__main__":
    STUB.write_text(stub())
