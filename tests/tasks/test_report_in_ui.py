"""The artifacts as a person sees them, in the UI of a real Prefect server."""

import json

import pytest
from playwright.sync_api import expect

from ope_lib.report.markdown import headline, table_rows
from ope_lib.report.pages import render_markdown
from ope_lib.words.text import plain
from tests.lib.report import results

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def show(browser, prefect_server):
    """Publish one of a result's artifacts and open its page."""
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    page.goto(prefect_server.ui_url)
    page.locator("input[type=password]").fill(prefect_server.password)
    page.keyboard.press("Enter")
    page.wait_for_url("**/dashboard*")

    def open_artifact(result, kind="markdown"):
        data = render_markdown(result) if kind == "markdown" else json.dumps(table_rows(result))
        artifact = {"type": kind, "data": data, "description": headline(result)}
        created = prefect_server.api.post("/artifacts/", json=artifact).raise_for_status()
        page.goto(f"{prefect_server.ui_url}/artifacts/artifact/{created.json()['id']}")
        expect(page.locator("table").first).to_be_visible()
        return page

    return open_artifact


def shown_text(page):
    return page.locator("body").text_content().replace("\u2060", "")


def test_the_four_verdicts_show_and_every_chart_loads(show):
    result = results.four_verdicts()
    page = show(result)
    for verdict in ("better", "inconclusive", "worse", "unreliable"):
        expect(page.locator("table").first.get_by_role("cell", name=verdict).first).to_be_visible()
    charts = page.locator("img[src^='data:image/svg+xml;base64']")
    expect(charts).to_have_count(result.to_html().count("<img"))
    widths = charts.evaluate_all(
        "images => Promise.all(images.map(image => image.decode().then(() => image.naturalWidth)))"
    )
    assert set(widths) == {400}


def test_a_folded_part_opens(show):
    page = show(results.four_verdicts())
    part = page.locator("details", has=page.locator("summary", has_text="'video'")).first
    expect(part.locator("img").first).to_be_hidden()
    part.locator("summary").first.click()
    expect(part.locator("img").first).to_be_visible()


@pytest.mark.parametrize("kind", ["markdown", "table"])
def test_a_failed_gate_shows_its_check_and_remedy(show, kind):
    (failure,) = results.failed_gate().gate.failures
    text = shown_text(show(results.failed_gate(), kind))
    assert failure.message in text and failure.remedy in text


@pytest.mark.parametrize("kind", ["markdown", "table"])
def test_hostile_names_stay_text(show, kind):
    page = show(results.hostile(), kind)
    assert all(plain(name) in shown_text(page) for name in results.HOSTILE)
    made = "a[href='/x'], a[href*='example.invalid'], img[src='x'], del, td em, td code"
    made += ", strong:text-is('bold')"
    assert page.locator(made).count() == 0
    assert page.title() != "run"
