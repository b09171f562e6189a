"""Set up .venv from the lock file, then run a command in it. Needs Python 3.11 to 3.14, and pip.

python3 scripts/run.py ope demo
python3 scripts/run.py pytest
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".uv"
UV = "uv==0.14.0"


def main(command):
    if not (3, 11) <= sys.version_info < (3, 15):
        sys.exit(f"ope needs Python 3.11 to 3.14, and this is {sys.version.split()[0]}.")
    if not command:
        sys.exit(__doc__)
    uv = TOOLS / "bin" / ("uv.exe" if os.name == "nt" else "uv")
    if not uv.exists():
        print("Setting up; the first time takes a minute or two.", file=sys.stderr)
        # A virtual environment may have no pip, where the Python that it was made from has.
        python = sys.executable if find_spec("pip") else sys._base_executable
        install = ["install", "--quiet", "--disable-pip-version-check", "--upgrade", "--target"]
        if subprocess.run([python, "-m", "pip", *install, TOOLS, UV], check=False).returncode:
            sys.exit(f"Could not install {UV} with the pip of {python}. The cause is above.")
    # The command itself needs no test tools, so they wait until something else is run.
    packages = ["--no-dev"] if command[0] == "ope" else ["--all-extras"]
    settings = [
        "--quiet",
        "--locked",
        "--compile-bytecode",
        "--project",
        ROOT,
        "--python",
        sys.executable,
    ]
    return subprocess.run([uv, "run", *settings, *packages, *command], check=False).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
