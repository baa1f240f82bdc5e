"""The page, in a real browser at a phone's width."""

import pytest
from playwright.sync_api import expect, sync_playwright

from drawn import draw
from services import program

MARKUP = "<img src=x onerror=alert(1)>" + "W" * 60

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 740})
        page.on("filechooser", lambda chooser: None)  # from the start, since taking choosers over takes a moment
        yield page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def choose_by_keyboard(page, *paths):
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(paths)


def test_someone_signs_in_enrolls_and_identifies_by_keyboard(client, page, tmp_path):
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    page.on("pageerror", lambda error: faults.append(error))
    page.goto(str(client.base_url))
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_text("The token is wrong.")).to_be_visible()
    page.keyboard.type("dummy-token\n")
    expect(page.locator("#photograph")).to_be_focused()
    expect(page.locator("#model")).to_contain_text("16 images of 4 people")

    press(page, "Tab")
    page.keyboard.type(MARKUP)
    press(page, "Tab")
    choose_by_keyboard(page, draw(tmp_path / "p1.png", 1))
    press(page, "Tab", "Enter")
    expect(page.locator("#enroll-status")).to_contain_text("plainly shows 'p1'")
    page.locator("#images").set_input_files(draw(tmp_path / "guest.png", 6))
    press(page, "Shift+Tab", "Space", "Tab", "Enter")
    expect(page.locator("#enroll-status")).to_have_text(f"Enrolled {MARKUP}.")
    expect(page.locator("#people bdi")).to_have_text([MARKUP, "p1", "p2", "p3", "p4"])

    press(page, *["Shift+Tab"] * 3)
    choose_by_keyboard(page, draw(tmp_path / "probe.pgm", 6, kind="PPM"))  # which no browser can show by itself
    expect(page.locator(".matches bdi").first).to_have_text(MARKUP)
    expect(page.locator("#picture img")).to_have_js_property("naturalWidth", 64)
    expect(page.locator(".matches img").first).to_have_js_property("naturalWidth", 64)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("img[src=x]").count() == 0
    assert not faults
    assert all(url.startswith((str(client.base_url), "data:")) for url in requests)


def test_a_dropped_photograph_gets_a_box_where_the_server_says(cli, serve, page, data):
    known = sorted((data / "photos/known").iterdir())[:3]
    cli.train(data / "photos/known", "--only", f"({'|'.join(each.name for each in known)})_000[1-3]")
    client, photograph = serve(), max(known[0].iterdir()).read_bytes()
    box = client.post("/identify", files={"image": photograph}).json()["results"][0]["box"]
    page.goto(f"{client.base_url}/#token=dummy-token")
    expect(page.locator("#drop")).to_be_visible()
    assert "token" not in page.url

    def drop(content):
        making = (
            "bytes => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(bytes)], 'a')); return t }"
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": page.evaluate_handle(making, list(content))})

    drop(photograph)
    expect(page.locator(".box").first).to_be_visible()
    drawn, picture = page.locator(".box").first.bounding_box(), page.locator("#picture img").bounding_box()
    place = [drawn["x"] - picture["x"], drawn["y"] - picture["y"], drawn["width"], drawn["height"]]
    assert [each * 250 / picture["width"] for each in place] == pytest.approx(box, abs=1)
    drop(b"words")
    expect(page.locator("#identify-status")).to_contain_text("not an image")
    expect(page.locator("#answer")).to_be_hidden()
