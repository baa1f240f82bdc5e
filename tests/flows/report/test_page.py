import csv
import shlex
import shutil

import pytest
from playwright.sync_api import sync_playwright

from drawn import SMALL, draw_people
from services import program


@pytest.fixture
def page():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def test_the_report_shows_in_a_browser_and_labels_stay_text(cli, faces, tmp_path, page):
    for person, label in enumerate(("<b>x<i>", "=1+1", "$\\frac$ 张伟"), 1):
        (faces / f"p{person}").rename(faces / label)
    shutil.copy(faces / "=1+1/1.png", faces / "<b>x<i>/9.png")
    options = ("--recipe", "default,glsda", "--sweep", "projection.components=2,3", "--protocol", "first:2")
    cli("evaluate", faces, *options, "--report", "report.html", "--scores", "scores.csv", *SMALL)
    with open("scores.csv", newline="") as file:
        assert {"'=1+1", "<b>x<i>"} < {row["label"] for row in csv.DictReader(file)}
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("tbody tr").count() == 4
    assert page.locator("figure h3").all_inner_texts() == [
        "Accuracy against projection.components",
        "Cumulative match",
        "ROC",
        "The embedding in two dimensions",
        "Kernels, real part",
        "Magnitudes",
    ]
    assert page.locator(".pair").first.locator("b").all_inner_texts() == ["<b>x<i>", "=1+1"]
    assert "nothing at random" in page.inner_text("#seed")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_the_report_says_how_to_repeat_it_and_whom_it_leaves_out(cli, tmp_path, page):
    faces = draw_people(tmp_path / "my faces", range(12))
    for person in ("p3", "p7"):
        (faces / person / "4.png").unlink()
    options = ("--recipe", "eigenfaces", "--set", "projection.components=5", "--only", r"\.png$", "--seed", 7)
    protocols = ("--protocol", "random:2x2", "--protocol", "open:2x2")
    result = cli("evaluate", faces, *options, *protocols, "--report", "report.html", "--figures", "figures")
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("th[colspan]").all_inner_texts() == ["random:2x2", "open:2x2"]
    caption = page.locator(".embedding figcaption").first.inner_text()
    assert "20 of the first split's 22 probes" in caption
    assert caption.endswith("Left out: 2\np3, p7")
    assert page.inner_text("#seed") == "7"
    assert "components = 5" in page.text_content("#settings")
    assert cli(*shlex.split(page.inner_text("#command"))[1:])["results"] == result["results"]

    assert "10 of 12 are shown" in (tmp_path / "figures/1-random-embedding.svg").read_text()
    names = ["1-random-cmc", "1-random-roc", "1-random-embedding"]
    names += ["2-open-cmc", "2-open-roc", "2-open-open-set", "2-open-embedding"]
    saved = {path.name for path in (tmp_path / "figures").iterdir()}
    assert saved == {f"{name}.{form}" for name in names for form in ("svg", "pdf")}
