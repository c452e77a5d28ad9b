import shutil

import pandas as pd
import pytest

from softsensor.io.writing import write_csv
from softsensor.report.runs.page import write_run_page

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
A4_PIXELS = (210 - 2 * 12) / 25.4 * 96  # between the margins
# How far any chart or cell reaches beyond its box, the boxes' right edge, and the narrowest plot.
EXTENT = """() => {
  const right = (node) => node.getBoundingClientRect().right;
  const all = (selector) => [...document.querySelectorAll(selector)];
  const beyond = (node) => right(node) - right(node.closest("article"));
  return {
    beyond: Math.max(...all(".main-svg, td *").map(beyond)),
    edge: Math.max(...all("article").map(right)) - document.body.getBoundingClientRect().left,
    plot: Math.min(...all(".chart").map((chart) => chart._fullLayout._size.w)),
  };
}"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser, request):
    """Opens a run's page. The test fails on any error, dialog or request of the page's."""
    device = getattr(request, "param", {})
    page = browser.new_page(offline=True, timezone_id="America/Chicago", **device)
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


@pytest.mark.parametrize("visit", [PHONE], indirect=True, ids=["phone"])
@pytest.mark.parametrize("kind", ["continuous_run", "batch_run", "sweep_run"])
def test_a_page_fits_a_phone_and_a_sheet_of_a4(visit, request, kind):
    page = visit(request.getfixturevalue(kind))
    assert_fits_the_phone_and_scrolls(page)
    page.set_viewport_size({"width": 1280, "height": 800})
    page.wait_for_function("() => document.querySelector('.chart').layout.width > 1000")
    assert_prints_on_a4(page)


def assert_prints_on_a4(page):
    on_screen = page.evaluate(EXTENT)
    page.evaluate(f"addEventListener('beforeprint', () => window.onPaper = ({EXTENT})())")
    assert page.pdf(format="A4").startswith(b"%PDF")
    on_paper = page.evaluate("window.onPaper")
    assert on_paper["beyond"] <= 0 and on_paper["edge"] <= A4_PIXELS + 1 and on_paper["plot"] > 200
    assert page.evaluate(EXTENT) == pytest.approx(on_screen, abs=1)  # Plotly rounds its margins


def assert_fits_the_phone_and_scrolls(page):
    extent = page.evaluate(EXTENT)
    assert extent["beyond"] <= 0 and extent["plot"] > 200
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    chart = page.locator(".chart").first
    chart.evaluate("chart => chart.scrollIntoView()")
    ranges = "chart => [chart._fullLayout.xaxis.range, chart._fullLayout.yaxis.range]"
    before, top, box = chart.evaluate(ranges), page.evaluate("scrollY"), chart.bounding_box()
    touch = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
        point = {"x": 220, "y": box["y"] + 160 + 25 * step}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY < {top - 50}")
    assert chart.evaluate(ranges) == before


def tooltip_at(page, chart, x, y, axis="yaxis"):
    """What the mouse shows at this place, in the axes' own units."""
    chart.scroll_into_view_if_needed()
    chart.evaluate("chart => Plotly.Fx.unhover(chart)")
    left, top = chart.evaluate(
        """(chart, [x, y, name]) => [[chart._fullLayout.xaxis, x], [chart._fullLayout[name], y]]
            .map(([axis, value]) => axis._offset + axis.d2p(value))""",
        [x, y, axis],
    )
    box = chart.bounding_box()
    page.mouse.move(box["x"] + left, box["y"] + top)
    return chart.locator(".hovertext").text_content()


def test_tooltips_give_the_interval_and_each_flags_own_tags(visit, own_run, awkward_names):
    table = pd.read_csv(own_run / "predictions.csv", parse_dates=["time"])
    table = table.assign(status="ok", blame="")
    table.loc[100:199, ["status", "blame"]] = "input_missing", "first"
    table.loc[200:299, ["status", "blame"]] = "input_missing", "second"
    table.loc[350, "status"], table.loc[400:420, "status"] = "lab_disagrees", "degraded"
    write_csv(table, own_run / "predictions.csv")
    write_run_page(own_run)
    page = visit(own_run)
    chart, times = page.locator(".chart").first, table["time"].astype(str)
    for row, strip, expected in (
        (150, 0, f"{times[100]} to {times[199]}input_missing first"),
        (298, 0, f"{times[200]} to {times[299]}input_missing second"),
        (350, 1, f"{times[350]}lab_disagrees"),
        (410, 2, f"{times[400]} to {times[420]}degraded"),
    ):
        assert tooltip_at(page, chart, times[row], strip, "yaxis3").strip() == expected
    line = table.loc[table["prediction"].idxmax()]
    said = tooltip_at(page, chart, str(line["time"]), line["prediction"])
    assert f"95% interval {line['lower']:.4g} to {line['upper']:.4g}" in said
    responses = page.locator("article", has_text="Response over time").locator(".chart")
    assert tooltip_at(page, responses, 30, 0).startswith(awkward_names[0])


def test_a_batchs_tooltips_name_the_tag_and_the_phase(visit, batch_run, awkward_names):
    page = visit(batch_run)
    chart = page.locator("article", has_text="Sensors and regions").locator(".chart")
    assert tooltip_at(page, chart, 0.1, 0).startswith(f"{awkward_names[0]}fill")
    assert tooltip_at(page, chart, 0.9, 0).startswith(f"{awkward_names[0]}react")
    terms = page.locator("dfn").all_inner_texts()
    assert {"CP", "MAPE", "VIP", "RMSE"} <= set(terms)
