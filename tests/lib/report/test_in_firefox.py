"""The page in a second engine, on screen and on paper."""

import subprocess

from tests.lib.report import results
from tests.lib.report.firefox import open_firefox

VISIBLE = "[...document.querySelectorAll('.card')].filter(card => card.checkVisibility()).length"


def test_the_page_fits_and_folds_and_prints_whole(program, tmp_path):
    result, page = results.mixed(), tmp_path / "report.html"
    result.save(tmp_path)
    (profile := tmp_path / "profile").mkdir()
    # As in an engine that has no way to style the inside of a closed <details>.
    older = {"layout.css.details-content.enabled": False}
    with open_firefox(program("firefox-esr"), profile, **older) as tab:
        for width, display in {375: "block", 1100: "table"}.items():
            tab.open(page, width)
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert (
                tab.evaluate("getComputedStyle(document.querySelector('.lead')).display") == display
            )
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert tab.evaluate(VISIBLE) == 0
        pdf = tab.pdf()
        tab.evaluate("document.querySelector('#candidate-1 summary').click() ?? null")
        assert tab.evaluate(VISIBLE) == 3
    read = subprocess.run(
        [program("pdftotext"), "-", "-"], input=pdf, capture_output=True, check=True
    )
    text = " ".join(read.stdout.decode().split())
    assert text.count("Do a few rows carry the answer?") == len(result.next_steps)
    assert "'plain' is worse than production on 'revenue'" in text and "Europe/Berlin" in text
