import pytest
from playwright.sync_api import expect

from ope_lib.words.text import plain
from tests.lib.report import results

UNFOLD = "document.querySelectorAll('details').forEach(part => part.open = true)"


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 375, "height": 700}) as opened:
        yield opened


@pytest.mark.parametrize("make", results.EVERY_KIND)
def test_the_page_fetches_nothing_and_fits_a_phone(make, page, tmp_path):
    make().save(tmp_path)
    address, requests, complaints = (tmp_path / "report.html").as_uri(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))  # such as a blocked fetch
    page.goto(address)
    page.evaluate(UNFOLD)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    images = page.evaluate("[...document.images].map(i => i.naturalWidth > 0 && i.alt != '')")
    assert all(images) and bool(images) == bool(make().metrics)


def test_hostile_names_stay_text(page):
    page.set_content(results.hostile().to_html())
    assert (
        page.locator("script, a:not([href^='#']), b, img:not([src^='data:image/svg'])").count() == 0
    )
    assert page.locator("h1").inner_text() == results.HOSTILE[0]
    assert page.locator(".lead a").all_inner_texts() == list(map(plain, results.HOSTILE))


def test_no_label_is_cut_off_at_a_chart_s_edge(page):
    page.set_content(results.every_option().to_html() + results.many().to_html())
    cut_off = page.evaluate(
        """[...document.images].flatMap(image => {
            const holder = document.body.appendChild(document.createElement('div'));
            holder.innerHTML = atob(image.src.split(',')[1]);
            const chart = holder.querySelector('svg').getBoundingClientRect();
            return [...holder.querySelectorAll('text')].filter(text => {
                const box = text.getBoundingClientRect();
                return /^[ -~]*$/.test(text.textContent)
                    && (box.left < chart.left || box.right > chart.right);
            }).map(text => text.textContent);
        })"""
    )
    assert cut_off == []


def test_the_table_leads_and_a_name_leads_to_its_evidence(page):
    page.set_viewport_size({"width": 1100, "height": 700})
    page.set_content(results.mixed().to_html())
    steps = page.locator(".lead td:last-child strong")
    assert steps.all_inner_texts() == [
        "Take it to an A/B test.",
        "Do not deploy it unless the gain is worth the loss.",
        "Do not deploy it.",
        "Do not deploy it.",
    ]
    expect(steps.last).to_be_in_viewport()
    page.get_by_role("link", name="plain").click()
    expect(evidence := page.locator("details:target + .fold .card").first).to_be_hidden()
    page.locator("details:target summary").click()
    expect(evidence).to_be_visible()
    expect(evidence).to_contain_text("'plain' is worse than production on 'click'")


def test_the_dark_theme_is_for_the_screen_alone(page):
    page.set_content(results.spiked().to_html())
    for media, colour in {"screen": "rgb(25, 25, 25)", "print": "rgb(255, 255, 255)"}.items():
        page.emulate_media(media=media, color_scheme="dark")
        expect(page.locator("body")).to_have_css("background-color", colour)
        inverted = page.locator("img").first.evaluate("e => getComputedStyle(e).filter") != "none"
        assert inverted == (media == "screen")


def test_print_shows_what_the_screen_folds_away(page):
    page.set_content(results.four_verdicts().to_html())
    folded = page.locator("details:not([open]) + .fold img").first
    assert not folded.evaluate("image => image.checkVisibility()")
    page.emulate_media(media="print")
    assert folded.evaluate("image => image.checkVisibility()")


def test_in_a_notebook_the_report_keeps_its_styles_and_links_to_itself(page, tmp_path):
    (tmp_path / "book.html").write_text(
        f"<h1>Notebook</h1>{results.usual()._repr_html_()}", "utf-8"
    )
    page.goto((tmp_path / "book.html").as_uri())
    assert page.locator("h1").evaluate("e => getComputedStyle(e).fontSize") == "32px"
    report = page.frame_locator("iframe")
    assert "is better than production" in report.locator(".card").inner_text()
    report.get_by_role("link", name="How to reproduce it").click()
    expect(report.locator("pre")).to_be_in_viewport()
    assert report.locator("img").first.evaluate("image => image.naturalWidth") > 0
