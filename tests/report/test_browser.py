import shutil

import pandas as pd
import pytest

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a run's page. The test fails on any error, dialog or request of the page's."""
    page = browser.new_page(offline=True, timezone_id="America/Chicago")
    faults, requests = [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))

    def open_page(folder):
        address = (folder / "report.html").as_uri()
        page.on("request", lambda request: request.url == address or requests.append(request.url))
        page.goto(address)
        page.wait_for_selector("body.drawn")
        return page

    yield open_page
    page.close()
    assert faults == []
    assert requests == []


def assert_drawn(page, charts):
    drawn = page.locator(".chart").evaluate_all(
        "charts => charts.map(c => c.querySelectorAll('.js-line, .point, .hm image').length)"
    )
    assert len(drawn) >= charts
    assert all(drawn)
    assert page.locator("[data-title*='Share'], [data-title*='Cloud']").count() == 0


def assert_names_stay_text(page, names):
    *tags, target = names
    assert target in page.title()
    assert target in page.inner_text("h1")
    assert target in page.locator(".ytitle").first.text_content()
    assert set(tags) <= set(page.locator(".ytick text").all_text_contents())
    assert page.locator("b, i, img").count() == 0


def test_a_continuous_run_draws_and_zooms(visit, continuous_run, awkward_names):
    page = visit(continuous_run)
    assert_drawn(page, 4)
    assert_names_stay_text(page, awkward_names)
    assert awkward_names[1] in page.locator("tr", has_text="input_stuck").first.inner_text()

    chart = page.locator(".chart").first
    first = pd.read_csv(continuous_run / "predictions.csv")["time"][0]
    start = chart.evaluate("chart => chart._fullLayout.xaxis.c2d(chart.calcdata[1][0].x)")
    assert pd.Timestamp(start) == pd.Timestamp(first)  # whatever the reader's own zone

    span = "chart => chart._fullLayout.xaxis._rl[1] - chart._fullLayout.xaxis._rl[0]"
    before, box = chart.evaluate(span), chart.bounding_box()
    page.mouse.move(box["x"] + 400, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 200, steps=3)
    page.mouse.up()
    page.wait_for_function(
        f"limit => ({span})(document.querySelector('.chart')) < limit", arg=before / 2
    )


def test_a_batch_run_draws_with_its_names(visit, batch_run, awkward_names):
    page = visit(batch_run)
    assert_drawn(page, 7)
    assert_names_stay_text(page, awkward_names)
    chart = page.locator(".chart").first
    assert {"007", "=1+1", "</script><b>"} <= set(chart.locator(".xtick text").all_text_contents())
    assert chart.locator(".errorbar").count() == 16
    latent_map = page.locator(".chart").last
    latent_map.evaluate("chart => Plotly.Fx.hover(chart, [{curveNumber: 0, pointNumber: 2}])")
    assert latent_map.locator(".hovertext").text_content().startswith("</script><b>")


def test_a_network_run_draws_its_losses_and_latent_space(visit, network_run):
    page = visit(network_run)
    assert_drawn(page, 9)
    titles = page.locator("h3").all_inner_texts()
    assert "Latent space, by spread" in titles
    assert sum(title.startswith("network: ") for title in titles) >= 3


def test_a_sweep_draws_and_shows_its_failures(visit, sweep_run):
    page = visit(sweep_run)
    assert_drawn(page, 1)
    assert "2 of 6 jobs failed" in page.inner_text(".cautions")
    assert "The data is simulated" in page.inner_text(".cautions")
    assert "label_fraction lies in (0, 1]" in page.inner_text("section >> nth=0")
