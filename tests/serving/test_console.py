"""The console, in a real browser."""

import shutil

import httpx
import pytest
from node_processes import TOKEN, Process, eventually
from serving.served import WRITER, ask, connected, shop

import kinhash as kh

SCRIPT = '"><script>alert(1)</script>'
PAGES = "/", "/user?id=u3", "/item?id=i1"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data, table = shop()
    path = tmp_path_factory.mktemp("console") / "shop.kinhash"
    kh.Recommender().fit(data, items=table).save(path)
    with Process("serve", path, "--port", 0, "--open-reads") as server, connected(server) as client:
        ask(client, "items", rows=[{"item": SCRIPT, "name": f"{SCRIPT}{'long' * 40}", SCRIPT: 1}])
        ask(client, "events", rows=[{"user": SCRIPT, "item": item} for item in ("i1", SCRIPT)])
        yield server


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize("width", [1280, 360])
def test_an_operator_signs_in_and_looks_around_by_keyboard(server, browser, width):
    # Without the pages' policy, so that escaping alone has to keep the names from running.
    page = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True)
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))

    def enter(text=""):
        page.keyboard.type(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        return shown()

    def follow(name):
        page.get_by_role("link", name=name, exact=True).first.focus()
        return enter()

    def shown():
        assert not page.locator("script").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if page.locator("[autofocus]").count():
            page.wait_for_function("document.activeElement.autofocus")
        return page.inner_text("main")

    page.goto(server.url)
    assert "Sign in" in shown()
    assert "not this server's token" in enter("wrong")
    assert "\nevents\t1\t0" in enter(TOKEN)
    eventually(lambda: page.reload() and "Measuring" not in shown())
    assert "best-sellers" in shown()

    assert "Popular now" in follow("Users")
    assert "holds no events of this user" in enter("nobody")
    follow("Users")
    text = enter(SCRIPT)
    assert all(part in text for part in (f"User {SCRIPT}", "Buy it again", "The latest 2 of 2"))
    page.select_option("[name=where]", "department")
    page.fill("[name=value]", "Dairy")
    enter()
    rows = page.get_by_role("region", name="New to them").locator("tbody tr")
    assert rows.count() == 10
    assert all("Dairy" in row for row in rows.all_inner_texts())
    third = rows.nth(2).get_by_role("link").first.inner_text()
    assert f"Why {third}\n" in follow(f"Why {third}")
    page.select_option("[name=where]", "price")
    page.focus("[name=value]")
    assert '"price" holds numbers' in enter()

    follow("Items")
    assert f"{SCRIPT}longlong" in enter(SCRIPT)
    follow("Items")
    assert "no such item" in enter("nothing")
    assert TOKEN not in str([addresses, page.context.cookies(), server.errors])
    assert all(address.startswith(server.url) for address in addresses)
    page.get_by_role("button", name="Sign out").focus()
    assert "Sign in" in enter()


def test_the_pages_need_the_token_even_with_open_reads_and_a_session_cannot_write(server):
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        assert {client.get(page).status_code for page in PAGES} == {401}
        assert {client.get(page, headers=WRITER).status_code for page in PAGES} == {200}
        client.post("/sign-in", data={"token": TOKEN})
        assert {client.get(page).status_code for page in PAGES} == {200}
        assert client.post("/v1/forget", json={"users": "u3"}).status_code == 401
        assert client.post("/sign-in", content=b"x" * 9000).status_code == 413
        cookies = dict(client.cookies)
        client.post("/sign-out")
        client.cookies = cookies  # as if someone had copied it
        assert client.get("/user").status_code == 401
