import json
import shutil
import subprocess
import sys

import pytest

from gaborflow import InputError
from gaborflow.recipe import shipped
from gaborflow_flows.runtime.run import recording_failure
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.runs import Started

from drawn import SMALL, draw, draw_people, encoded, face


@pytest.fixture
def twelve(tmp_path):
    return draw_people(tmp_path / "faces", range(12), range(6))


def refusal(cli, *arguments):
    return cli.error("train", *arguments, *SMALL, status=1)


def swap(faces, first, second):
    for old, new in ((first, "moving"), (second, first), ("moving", second)):
        (faces / old).rename(faces / new)


def scramble(faces, people):
    """Move two of each person's six images to other people."""
    for person in people:
        for shot in (1, 2):
            (faces / f"p{person}/{shot}.png").rename(faces / f"p{(person + shot) % len(people)}/{person}-{shot}.png")


@pytest.mark.parametrize("validation", [False, True])
def test_scrambled_labels_are_refused_and_the_old_model_answers(cli, twelve, tmp_path, validation):
    probes = draw_people(tmp_path / "probes", range(12), range(6, 12))
    options = (twelve, *SMALL, *(["--validation", probes] if validation else []))
    good, expected = cli("train", *options)["model"], cli.matches(probes)
    scramble(twelve, range(12))
    refused = cli.run("train", *options, "--json")
    assert (refused.status, refused.json["promoted"]) == (1, False)
    assert ("validation set" if validation else "hold-out") in refused.err.splitlines()[-1]
    status = cli.run("status", "--json")
    assert (status.status, status.json["model"], cli.matches(probes)) == (1, good, expected)
    assert "not promoted" in status.json["last_run"]["outcome"]
    assert [each["status"] for each in cli("models")["models"]] == ["promoted", "refused"]
    assert cli("train", *options, "--force")["model"] == cli("status")["model"] == refused.json["model"]
    assert "replaced" in cli.run("models").out


def test_a_run_says_who_was_added_dropped_and_renamed(cli, faces):
    cli.train(faces)
    (faces / "p1").rename(faces / "Ada")
    shutil.rmtree(faces / "p2")
    result = cli.train(draw_people(faces, [5]))
    assert (result["added"], result["dropped"], result["renamed"]) == (["p5"], ["p2"], {"p1": "Ada"})
    assert result["stages"][-1]["note"].endswith("; added p5; dropped p2; renamed p1 to Ada")


def test_a_name_cannot_pass_to_another_face(cli, twelve):
    cli.train(twelve)
    swap(twelve, "p1", "p2")
    assert "p1 as p2, p2 as p1" in refusal(cli, twelve)
    swap(twelve, "p1", "p2")
    for shot in range(6):
        draw(twelve / f"p1/{shot + 1}.png", 50, shot)
    assert "the images of p1 were replaced by those of someone else" in refusal(cli, twelve)


def test_an_upgrade_that_changes_the_default_recipe_is_still_compared(cli, twelve, monkeypatch):
    cli.train(twelve)
    upgraded = shipped() | {"default": shipped()["gabor-fisherfaces"]}
    monkeypatch.setattr("gaborflow.recipe.shipped", lambda: upgraded)
    scramble(twelve, range(12))
    assert "on the hold-out has fallen" in refusal(cli, twelve)


def test_images_are_counted_once_they_are_known_to_be_usable(cli, tmp_path):
    cli.train(faces := draw_people(tmp_path / "faces", range(5)))
    for file in faces.glob("*/[234].png"):
        file.write_bytes(encoded(0 * face(1)))
    assert "from 20 to 5" in refusal(cli, faces)


def test_losses_of_images_do_not_add_up(cli, tmp_path):
    cli.train(faces := draw_people(tmp_path / "faces", range(3), range(10)))
    for file in faces.glob("*/[1-4].png"):
        file.unlink()
    cli.train(faces)
    for file in faces.glob("*/[56].png"):
        file.unlink()
    assert "from 30 to 12" in refusal(cli, faces)


def test_a_refused_run_that_repeats_an_older_model_leaves_that_one_to_roll_back_to(cli, faces):
    first = cli.train(faces)["model"]
    cli.train(draw_people(faces, [5, 6]))
    for name in ("p5", "p6"):
        shutil.rmtree(faces / name)
    assert "2 of 6 people" in refusal(cli, faces)
    assert cli("rollback")["model"] == first


def test_a_rollback_holds_through_gc_enrolment_forgetting_and_new_images_until_it_is_forced(cli, faces, tmp_path):
    first = cli.train(faces)["model"]
    assert "no earlier model" in cli.error("rollback")
    cli.train(draw_people(faces, [5]))
    assert cli("rollback")["model"] == cli("status")["model"] == first
    assert "did you mean" in cli.error("rollback", first.rpartition("/")[2])
    cli("gc")
    assert "rolled back" in refusal(cli, faces)
    cli("enroll", "Ada", draw(tmp_path / "ada.png", 9))
    cli("forget", "p4", "--yes")
    assert "rolled back" in refusal(cli, draw_people(faces, [6]))
    (faces / "p5").rename(tmp_path / "p5")
    assert cli.train(faces)["added"] == ["p6"]
    (tmp_path / "p5").rename(faces / "p5")
    assert "rolled back" in refusal(cli, faces)
    cli.train(faces, "--force")
    assert cli.train(draw_people(faces, [7]))["added"] == ["p7"]


def test_a_rollback_bars_the_source_that_it_undid_and_no_other(cli, faces, tmp_path):
    cli.train(faces)
    cli.train(second := draw_people(tmp_path / "second", [5, 6]))
    cli("rollback")
    cli("gc")
    assert "rolled back" in refusal(cli, second)
    cli.train(third := draw_people(tmp_path / "third", [7, 8]))
    assert cli.train(draw_people(third, [9]))["added"] == ["p9"]


def test_status_fails_after_any_failed_run_until_one_succeeds(cli, faces, workspace):
    def failure():
        status = cli.run("status", "--json")
        assert (status.status, status.json["last_run"]["failed"]) == (1, True)
        return status.json["last_run"]["outcome"]

    cli.train(faces)
    with pytest.raises(InputError), recording_failure(str(workspace)):
        raise InputError("the source does not exist")
    assert "does not exist" in failure()
    cli.train(faces)
    Started.here().save(Workspace.open(workspace))
    assert cli("status")["last_run"]["outcome"] == "nothing to do"

    dead = json.loads(subprocess.check_output([sys.executable, "-c", "import os; print(os.getpid())"]))
    Started("then", Started.here().host, dead).save(Workspace.open(workspace))
    assert "killed" in failure()
    cli("enroll", "Ada", draw(faces.parent / "ada.png", 9))
    assert "killed" in failure()
    cli.train(faces)
    assert cli.run("status").status == 0
