"""`review` and `group`, from the command line."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from sklearn.metrics import adjusted_rand_score

from drawn import draw, draw_people
from services import program


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_list(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_review_finds_each_kind_of_fault_and_shows_it_in_a_browser(cli, tmp_path):
    faces = draw_people(tmp_path / "faces", range(10), range(6))
    draw(faces / "p1/wrong.png", person=2, shot=7)
    for shot in (7, 8, 9):
        draw(faces / f"<b>x<i>/{shot}.png", person=3, shot=shot)
    Image.open(faces / "p4/1.png").resize((48, 48)).save(faces / "p4/small.jpg")
    Image.fromarray(np.uint8(255 * (np.indices((64, 64)).sum(axis=0) // 9 % 2))).save(faces / "p5/logo.png")
    (faces / "p6/broken.png").write_bytes(b"not a picture")
    before = contents(faces)

    found = cli("review", "faces", "--report", "review.html")
    assert [(each["path"], each["label"], each["suggested"]) for each in found["mislabelled"]] == [
        ("faces/p1/wrong.png", "p1", "p2")
    ]
    assert found["same_person"] == [["<b>x<i>", "p3"]]
    assert found["duplicates"] == [["faces/p4/1.png", "faces/p4/small.jpg"]]
    assert found["unusual"] == ["faces/p6/broken.png", "faces/p5/logo.png"]
    assert "faces/p1/wrong.png is labelled p1, but looks like p2" in cli.run("review", "faces").out
    assert contents(faces) == before

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        page.goto((tmp_path / "review.html").as_uri())
        folders = [Path(image.get_attribute("alt")).parent.name for image in page.locator("#mislabelled img").all()]
        assert folders == ["p1"] * 4 + ["p2"] * 3
        assert page.locator("#same-person h4").all_inner_texts() == ["<b>x<i>", "p3"]
        assert page.locator("#duplicates figcaption").all_inner_texts() == ["p4, 64 × 64", "p4, 48 × 48"]
        assert page.locator("#unusual article").count() == 2
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_neither_command_changes_the_model_and_both_use_its_cache(cli, faces):
    model = cli("train", faces)["model"]
    for command in ("review", "group"):
        stages = {each["stage"]: each for each in cli(command, faces)["stages"]}
        assert stages["extract"]["reused"]
    again = cli("train", faces)
    assert (again["model"], again["unchanged"]) == (model, True)


def test_train_reads_the_list_of_a_pile_however_its_files_lie(cli, tmp_path):
    for number in range(40):
        draw(tmp_path / "pile" / ["", "2019", "2019/trip", "misc"][number // 10] / f"{number}.png", number % 8, number)
    (tmp_path / "lists").mkdir()
    groups = cli("group", "pile", "--out", "lists/people.csv")["groups"]
    assert sorted(sorted(int(Path(path).stem) for path in each) for each in groups) == [
        list(range(person, 40, 8)) for person in range(8)
    ]
    trained = cli.train("lists/people.csv")
    assert (trained["images"], trained["people"]) == (40, 8)


def test_the_manuals_commands_run(cli, faces):
    shutil.copytree(faces, "pile")
    page = (Path(__file__).parents[3] / "docs/cleaning.md").read_text()
    commands = [line.split()[1:] for line in page.splitlines() if line.startswith("gaborflow ")]
    assert [cli.run(*command).status for command in commands] == [0, 0, 0]


def test_group_leaves_out_the_folder_of_someone_forgotten(cli, faces):
    cli.train(faces)
    cli("forget", "p1", "--yes")
    assert {Path(path).parent.name for each in cli("group", faces)["groups"] for path in each} == {"p2", "p3", "p4"}


def test_two_people_in_one_photograph_each_get_their_own_face(cli, data, tmp_path):
    def side_by_side(path, left, right, shot):
        halves = [Image.open(data / f"orl/s{person}/{shot}.pgm") for person in (left, right)]
        picture = Image.new("L", (300, 180), 60)
        for x, half in zip((35, 175), halves, strict=True):
            picture.paste(half, (x, 35))
        picture.save(path)

    (pile := tmp_path / "pile").mkdir()
    for couple in (2, 6, 13):
        for shot in range(1, 6):
            side_by_side(pile / f"{couple}-{shot}.png", couple, couple + 10, shot)
    cli("group", pile, "--out", "people.csv")
    people = {}
    for row in read_list("people.csv"):
        people.setdefault(row["label"], set()).add((Path(row["path"]).stem[:-2], float(row["left_x"]) < 150))
    assert all(len(each) == 1 for each in people.values())
    assert len(set.union(*people.values())) == 6

    assert cli("train", "people.csv")["detector"] == "cascade"
    side_by_side("probe.png", 12, 6, shot=6)
    results = sorted(cli("identify", "probe.png")["results"], key=lambda each: each["box"][0])
    assert [people[each["matches"][0]["label"]] for each in results] == [{("2", False)}, {("6", True)}]


def test_orl_is_grouped_and_its_wrong_labels_are_found(cli, data, tmp_path):
    paths = sorted((data / "orl").glob("*/*"))
    labels, random = [path.parent.name for path in paths], np.random.default_rng(7)
    wrong = random.choice(400, 8, replace=False)
    for n in wrong:
        labels[n] = paths[(n + random.integers(10, 390)) % 400].parent.name
    Path("orl.csv").write_text("".join(f"{path},{label}\n" for path, label in zip(paths, labels, strict=True)))
    found = cli("review", "orl.csv")
    assert {(each["path"], each["suggested"]) for each in found["mislabelled"]} == {
        (str(paths[n]), paths[n].parent.name) for n in wrong
    }
    assert found["same_person"] == found["duplicates"] == found["unusual"] == []
    groups = cli("group", "orl.csv")["groups"]
    numbers, truth = zip(*((n, Path(path).parent.name) for n, each in enumerate(groups) for path in each), strict=True)
    assert adjusted_rand_score(truth, numbers) > 0.95


def test_both_run_as_flows_with_a_background(tmp_path, faces):
    draw_people(tmp_path / "others", range(20, 26), range(3))
    script = """
from gaborflow_flows import flows
given = {"data": "faces", "background": "others"}
with flows.connected():
    print(flows.review(flows.ReviewJob.parse(given)).images, *map(len, flows.group(flows.GroupJob.parse(given)).groups))
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.split() == ["16", "4", "4", "4", "4"], run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("group", "faces.zip", "--out", "people.csv"), "a list cannot name the images inside faces.zip"),
        (("group", "faces", "--out", "faces/p1/1.png"), "--out writes a .csv file"),
        (("review", "faces", "--report", "faces"), "it is a folder"),
        (("review", "faces/p1"), "no rule fits these file names"),
        (("group", "faces", "--only", "p1/1"), "only one picture of a face"),
    ],
)
def test_what_cannot_be_done_is_refused(cli, faces, arguments, message):
    shutil.make_archive("faces", "zip", faces)
    assert message in cli.error(*arguments)
