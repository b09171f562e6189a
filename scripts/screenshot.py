"""Remake docs/report.png, the top of the demo's report. Needs Chromium on PATH."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "report.png"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def open_browser(program: str) -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        try:
            yield browser
        finally:
            browser.close()


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("Install Chromium, and put it on PATH.")
    with TemporaryDirectory() as folder, open_browser(chromium) as browser:
        ope = Path(sys.executable).with_name("ope")
        subprocess.run([ope, "demo", "--no-track", "--out", folder], check=True)
        page = browser.new_page(viewport={"width": 1020, "height": 600}, device_scale_factor=1.25)
        page.goto(Path(folder, "report.html").as_uri())
        bottom = page.locator(".exhibit").first.evaluate("e => e.getBoundingClientRect().bottom")
        page.set_viewport_size({"width": 1020, "height": round(bottom) + 16})
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
