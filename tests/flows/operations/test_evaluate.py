import csv
import shutil

import numpy as np
import pytest
import scipy.io
from playwright.sync_api import sync_playwright

from drawn import SMALL, draw, draw_people
from services import program


def read_scores(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("protocol", "splits", "probes"), [("first:3", 1, 4), ("random:2x3", 3, 24), ("loo", 16, 16), ("kfold:2", 2, 16)]
)
def test_each_protocol_scores_its_probes(cli, faces, protocol, splits, probes):
    result = cli(
        "evaluate", faces, "--recipe", "default,glsda", "--protocol", protocol, "--scores", "scores.csv", *SMALL
    )
    assert (result["splits"], result["probes"]) == (splits, probes)
    for score in result["results"]:
        rows = [row for row in read_scores("scores.csv") if row["recipe"] == score["recipe"]]
        assert score["rank1"] == pytest.approx(100 * np.mean([row["label"] == row["predicted"] for row in rows]))
        assert all(f"/{row['label']}/" in row["path"] and f"/{row['predicted']}/" in row["match"] for row in rows)
    assert result["results"][0]["rank1"] == 100


def test_evaluate_and_train_give_the_same_distances(cli, faces, tmp_path, monkeypatch):
    probes = draw_people(tmp_path / "probes", range(1, 6), [9])
    draw(probes / "p1/twin.bmp", 1, 0, "BMP")
    cli.train(faces)
    expected = [each[0]["distance"] for each in cli.matches(probes)]
    for memory in ("100000000", "0"):
        monkeypatch.setenv("GABORFLOW_DRIVER_BYTES", memory)
        result = cli("evaluate", faces, "--protocol", f"probe:{probes}", "--scores", "scores.csv", *SMALL)
        assert (result["twins"], result["strangers"], result["results"][0]["rank1"]) == (1, 1, 100)
        np.testing.assert_allclose([float(row["distance"]) for row in read_scores("scores.csv")], expected, atol=1e-4)


def test_split_files_count_from_one(cli, faces, tmp_path):
    (tmp_path / "splits").mkdir()
    scipy.io.savemat(tmp_path / "splits/1.mat", {"trainIdx": [1, 5, 9], "testIdx": [2, 12]})
    cli("evaluate", "faces", "--protocol", "splits:splits", "--scores", "scores.csv", *SMALL)
    assert [row["path"] for row in read_scores("scores.csv")] == ["faces/p1/2.png", "faces/p3/4.png"]
    scipy.io.savemat(tmp_path / "splits/2.mat", {"trainIdx": [0, 4], "testIdx": [1]})
    assert "2.mat must have" in cli.error("evaluate", faces, "--protocol", "splits:splits")


def test_pairs_give_verification_scores(cli, faces, tmp_path):
    rows = [f"p{a}/1.png,p{b}/2.png,{int(a == b)}" for a in (1, 2, 3) for b in (1, 2, 3)]
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    (score,) = cli(
        "evaluate", faces, "--protocol", "pairs:pairs.csv", "--scores", "scores.csv", "--report", "report.html"
    )["results"]
    assert (score["rank1"], score["eer"]) == (None, 0)
    assert [(row["path2"][-8:], row["same"]) for row in read_scores("scores.csv")][:2] == [
        ("p1/2.png", "1"),
        ("p2/2.png", "0"),
    ]


def test_the_feret_comparison_is_one_command(cli, tmp_path):
    for person in range(1, 7):
        for shot, pose in enumerate(("ba", "bj", "bk", "bd")):
            draw(tmp_path / f"feret/cd{person % 2}/{1000 + person:05}{pose}010_960521.tif", person, shot, "TIFF")
    recipes = "gabor-nnda,nnda,gabor-eigenfaces,gabor-fisherfaces"
    result = cli(
        "evaluate",
        "feret",
        "--only",
        r"\d{5}b[ajk]",
        "--label-pattern",
        r"^(\d{5})",
        "--recipe",
        recipes,
        "--protocol",
        "random:2x10",
    )
    assert (result["images"], result["people"], len(result["results"])) == (18, 6, 4)


def test_the_report_shows_in_a_browser_and_labels_stay_text(cli, faces, tmp_path):
    chromium = program("chromium")
    for person, label in enumerate(("<b>x<i>", "=1+1", "$\\frac$ 张伟"), 1):
        (faces / f"p{person}").rename(faces / label)
    shutil.copy(faces / "=1+1/1.png", faces / "<b>x<i>/9.png")
    options = ("--recipe", "default,glsda", "--sweep", "projection.components=2,3", "--protocol", "first:2")
    cli("evaluate", faces, *options, "--report", "report.html", "--scores", "scores.csv", *SMALL)
    assert {"'=1+1", "<b>x<i>"} < {row["label"] for row in read_scores("scores.csv")}
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("tbody tr").count() == 4
        titles = [
            "Accuracy against projection.components",
            "Cumulative match",
            "ROC",
            "The embedding in two dimensions",
            "Kernels, real part",
            "Magnitudes",
        ]
        assert page.locator("h3").all_inner_texts() == titles
        assert page.locator(".pair").first.locator("b").all_inner_texts() == ["<b>x<i>", "=1+1"]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
