"""The report, in a real browser."""

import contextlib
import io
import json
import shutil

import polars as pl
import pytest

from kinhash.cli.main import main
from kinhash.data import synthetic

NAMES = [
    '<script>document.title="ran"</script>',
    "<img src=x onerror=alert(1)> & {{ 7 * 7 }}",
    "a" * 120,
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    rows = synthetic.ratings(90, 40).to_frame()
    rows.with_columns(
        site=(pl.col("user") % 3).replace_strict(dict(enumerate(NAMES))),
        user="person-" + pl.col("user").cast(pl.String),
    ).write_csv(folder / "rows.csv")
    arguments = [str(folder / "rows.csv"), "--platform-by", "site", "--json"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["simulate", *arguments, "-o", str(folder / "report.html")]) == 0
    return folder / "report.html", json.loads(printed.getvalue())


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def test_the_page_holds_no_user(written):
    assert "person-" not in written[0].read_text(encoding="utf-8")


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_stands_alone_fits_the_screen_and_keeps_names_as_text(written, browser, width):
    path, figures = written
    # Without its policy, so that escaping alone has to keep the names from running.
    page = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True)
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: faults.append(message.text))
    page.goto(path.as_uri())

    assert (requests, faults) == ([path.as_uri()], [])
    assert page.title() == "Is collaboration worth it?"
    assert page.locator("script, img").count() == 0
    assert set(page.locator("#gains bdi").all_inner_texts()) == {"All platforms", *NAMES}
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    assert page.inner_text("#verdict h2") == figures["verdict"]["headline"]
    assert figures["advice"] in page.inner_text("#advice")
    change = figures["overall"]["gains"]["rmse"]["change"][0]
    assert page.locator("#gains tr.all b").first.inner_text() == f"{change:+z.1%}"
    assert page.locator("#epsilon circle.point").count() == 2 * 6
    assert "Of all records 0%" in " ".join(page.inner_text("#mode-dp").split())
    assert "Of all records 100%" in " ".join(page.inner_text("#mode-paper").split())
    tops = {mode.bounding_box()["y"] for mode in page.locator(".mode").all()}
    assert len(tops) == (1 if width > 1000 else 3)
    assert "nan" not in page.inner_text("body").lower().split()
