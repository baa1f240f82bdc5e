import csv
import shutil

import numpy as np
import pytest
import scipy.io
from PIL import Image

from drawn import SMALL, draw, draw_people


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


def test_several_protocols_score_as_each_does_alone(cli, faces, tmp_path):
    draw_people(tmp_path / "probes", range(1, 6), [9])
    (tmp_path / "pairs.csv").write_text("p1/1.png,p1/2.png,1\np1/1.png,p2/2.png,0\np3/1.png,p3/2.png,1\n")
    protocols, options = ["random:1x3", "probe:probes", "pairs:pairs.csv"], ("--recipe", "pixels,eigenfaces")
    alone, rows = [], []
    for protocol in protocols:
        alone.append(cli("evaluate", faces, *options, "--protocol", protocol, "--scores", "scores.csv"))
        rows += [row | {"protocol": protocol} for row in read_scores("scores.csv")]
    assert ",".join(list(rows[0])[:-1]) == "recipe,split,path,label,predicted,match,distance,rank,genuine_distance"

    options += (*(f"--protocol={each}" for each in protocols), "--scores", "scores.csv", "--table", "table.csv")
    together = cli("evaluate", faces, *options)
    assert together["results"] == [score for each in alone for score in each["results"]]
    assert together["protocols"] == [each["protocols"][0] for each in alone]
    assert [{key: cell for key, cell in row.items() if cell} for row in read_scores("scores.csv")] == [
        {key: cell for key, cell in row.items() if cell} for row in rows
    ]
    assert [(row["protocol"], row["recipe"], float(row["eer"])) for row in read_scores("table.csv")] == [
        (score["protocol"], score["recipe"], score["eer"]) for score in together["results"]
    ]


def test_a_protocols_file_name_is_no_markup_in_the_terminal(cli, faces, tmp_path):
    draw_people(tmp_path / "[red]x", shots=[9])
    printed = cli.run("evaluate", faces, "--recipe", "pixels", "--protocol", "loo", "--protocol", "probe:[red]x").out
    assert ["loo", "loo", "probe:[red]x", "probe:[red]x"] in [line.split() for line in printed.splitlines()]


def test_named_is_what_the_scores_give_by_hand(cli, tmp_path):
    faces = draw_people(tmp_path / "faces", range(8))
    result = cli("evaluate", faces, "--recipe", "pixels", "--protocol", "open:1x15", "--scores", "scores.csv")
    rows = read_scores("scores.csv")
    strangers = sorted(float(row["distance"]) for row in rows if not row["rank"])
    right = [float(row["distance"]) for row in rows if row["label"] == row["predicted"]]
    assert (len(strangers), result["strangers"], len(rows)) == (120, 120, 120 + 270)
    named = sum(distance < strangers[1] for distance in right)  # 1% of 120 strangers allows one of them
    assert 0 < named < len(right)
    assert result["results"][0]["named"] == pytest.approx(100 * named / 270)


def test_a_pair_that_lacks_a_face_is_answered_different(cli, faces, tmp_path):
    Image.new("L", (64, 64)).save(faces / "p1/blank.png")
    pairs = [f"p{n}/1.png,p{n}/2.png,1" for n in (1, 2, 3)] + [f"p{n}/1.png,p4/2.png,0" for n in (1, 2, 3)]
    (tmp_path / "pairs.csv").write_text("\n".join([*pairs, "p1/blank.png,p1/1.png,1", "p1/blank.png,p2/1.png,0"]))
    result = cli("evaluate", faces, "--protocol", "pairs:pairs.csv", "--report", "report.html", *SMALL)
    (score,), (summary,) = result["results"], result["protocols"]
    assert (summary["probes"], summary["lost_pairs"], summary["people_in_fit"]) == (6, 2, True)
    # Eight folds of one pair, of which only the lost pair of one person is wrong.
    assert (score["accuracy"], score["accuracy_sem"], score["tar_at_1_far"]) == pytest.approx((87.5, 12.5, 75))


def test_random_splits_follow_the_seed_and_not_the_order_of_a_list(cli, faces, tmp_path):
    lines = [f"{path.relative_to(tmp_path)},{path.parent.name}" for path in sorted(faces.glob("*/*"))]

    def probes(lines, seed):
        (tmp_path / "list.csv").write_text("\n".join(["path,label", *lines]))
        protocols = ("--protocol=random:2x2", "--protocol=kfold:2", "--protocol=open:2x2")
        cli("evaluate", "list.csv", "--recipe", "pixels", *protocols, "--seed", seed, "--scores", "scores.csv")
        return {(row["protocol"], row["split"], row["path"]) for row in read_scores("scores.csv")}

    assert probes(lines, 1) == probes(lines[::-1], 1) != probes(lines, 2)


def test_a_background_teaches_the_fit_as_it_does_in_training(cli, faces, tmp_path):
    probes, others = (
        draw_people(tmp_path / "probes", shots=[9]),
        draw_people(tmp_path / "others", range(10, 18), [0, 1]),
    )

    def distances(*options):
        cli("evaluate", faces, "--protocol", f"probe:{probes}", "--scores", "scores.csv", *options, *SMALL)
        return [float(row["distance"]) for row in read_scores("scores.csv")]

    cli.train(faces, "--background", others)
    expected = [each[0]["distance"] for each in cli.matches(probes)]
    np.testing.assert_allclose(distances("--background", others), expected, atol=1e-4)
    assert not np.allclose(distances(), expected, atol=1e-3)


def test_a_detectors_file_must_exist(cli, faces):
    assert "missing.onnx" in cli.error("evaluate", faces, "--recipe", "pixels", "--detector", "missing.onnx")


def test_photographs_are_aligned_unless_the_detector_is_none(cli, data, tmp_path):
    people = [folder for folder in sorted((data / "photos/known").iterdir()) if len(list(folder.iterdir())) >= 3]
    for folder in people[:3]:
        (tmp_path / "photos" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:3]:
            shutil.copy(photo, tmp_path / "photos" / folder.name)
    reports = {}
    for detector in ("cascade", "none"):
        options = ("--recipe", "pixels", "--protocol", "first:1", "--detector", detector)
        cli("evaluate", "photos", *options, "--report", "report.html", "--scores", f"{detector}.csv")
        reports[detector] = (tmp_path / "report.html").read_text()
    assert "Found by the cascade detector" in reports["cascade"]
    assert "taken as a crop" in reports["none"]
    assert {row["distance"] for row in read_scores("cascade.csv")}.isdisjoint(
        row["distance"] for row in read_scores("none.csv")
    )


def test_a_sweep_says_when_the_embedding_is_wider_than_the_projection(cli, faces, tmp_path):
    options = ("--protocol", "first:3", "--sweep", "projection.components=2,3", *SMALL)
    assert "Set match.profile=0" in cli.run("evaluate", faces, *options, "--figures", "figures").out
    assert "other dimensions)" in (tmp_path / "figures/1-first-sweep-projection.components.svg").read_text()
    alone = cli("evaluate", faces, *options, "--set", "match.profile=0")["results"]
    assert [score["dimensions"] for score in alone] == [2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--protocol", "first:2", "--protocol", "loo", "--seed", "0"], "--seed has no effect on first:2, loo"),
        (["--protocol", "first:2", "--protocol", "last:2"], "no protocol 'last:2'"),
        (["--table", "table.xlsx"], "--table writes a .csv or a .tex file"),
        (["--table", "out.csv", "--scores", "./out.csv"], "two outputs would be written to"),
        (["--figures", "roc.pdf"], "--figures names a folder"),
        (["--figures", "faces/p1/1.png"], "--figures names a folder"),
    ],
)
def test_wrong_options_are_refused_before_any_work(cli, faces, workspace, options, message):
    assert message in cli.error("evaluate", faces, *options)
    assert not workspace.exists()
