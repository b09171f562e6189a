import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ("deployments", "flows", "tasks")


def test_the_wheel_holds_every_file_and_runs_beside_a_users_own_flows(tmp_path):
    source = tmp_path / "source"
    for folder in ("ope_lib", *LAYERS):
        shutil.copytree(
            ROOT / folder,
            source / folder,
            symlinks=True,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    expected = {
        (
            Path("ope_lib")
            / path.relative_to(source / "ope_lib" if folder == "ope_lib" else source)
        ).as_posix()
        for folder in ("ope_lib", *LAYERS)
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    build = "import setuptools.build_meta as backend; backend.build_wheel('../dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
        wheel.extractall(tmp_path / "site")

    (tmp_path / "flows.py").write_text("raise SystemExit('the wrong flows')")
    code = """
import ope_lib.flows
from ope_lib.deployments.cli import main
print(ope_lib.flows.__file__)
raise SystemExit(main(["demo", "--no-track", "--rows", "2000"]))
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    shown = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    )
    assert shown.startswith(str(tmp_path / "site")) and "Truth" in shown
