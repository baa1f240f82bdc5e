import shutil

import pytest

from gaborflow.evaluation.hold_out import Score
from gaborflow_flows.stages.promote import decide
from gaborflow_storage.workspace.registry import Record

from drawn import SMALL, draw_people


def record(**changes):
    values = {"recipe_key": "r", "source": {"url": "a"}, "source_images": 100, "hold_out": [900, 1000]}
    return Record(**dict.fromkeys(Record.__dataclass_fields__) | values | changes)


@pytest.mark.parametrize(
    ("candidate", "current", "promote", "reason"),
    [
        ({"hold_out": [840, 1000]}, {}, False, "84.0% against the current model's 90.0%"),
        ({"hold_out": [8600, 10000]}, {"hold_out": [9000, 10000]}, True, "86.0%"),  # many standard errors, but 4 points
        ({"hold_out": [7, 10]}, {"hold_out": [9, 10]}, True, "70.0%"),  # many points, but about 1 standard error
        ({"source_images": 49}, {}, False, "lost over half"),
        ({"source_images": 50}, {}, True, "90.0%"),
        ({"hold_out": [0, 1000], "recipe_key": "s"}, {}, True, "recipe changed"),
        ({"source_images": 1, "source": {"url": "b"}}, {}, True, "another"),
        ({"hold_out": None}, {}, True, "no hold-out"),
    ],
)
def test_the_rule(candidate, current, promote, reason):
    decision = decide(record(**candidate), record(**current))
    assert decision.promote == promote
    assert reason in decision.reason


def test_a_validation_set_outranks_the_hold_out():
    assert not decide(record(validation=[50, 100]), record(), Score(99, 100)).promote


def scramble(faces, people):
    """Move two of each person's six images to other people."""
    for person in people:
        for shot in (1, 2):
            (faces / f"p{person}/{shot}.png").rename(faces / f"p{(person + shot) % len(people)}/{person}-{shot}.png")


@pytest.mark.parametrize("validation", [False, True])
def test_scrambled_labels_are_refused_and_the_old_model_answers(cli, tmp_path, validation):
    faces, probes = (
        draw_people(tmp_path / "faces", range(12), range(6)),
        draw_people(tmp_path / "probes", range(12), range(6, 12)),
    )
    options = (faces, *SMALL, *["--validation", probes] * validation)
    good, expected = cli("train", *options)["model"], cli.matches(probes)
    scramble(faces, range(12))
    refused = cli.run("train", *options, "--json")
    assert (refused.status, refused.json["promoted"]) == (1, False)
    assert ("validation set" if validation else "hold-out") in refused.err.splitlines()[-1]
    status = cli.run("status", "--json")
    assert (status.status, status.json["model"], cli.matches(probes)) == (1, good, expected)
    assert "not promoted" in status.json["last_run"]["outcome"]
    assert [each["status"] for each in cli("models")["models"]] == ["promoted", "refused"]
    assert cli("train", *options, "--force")["model"] == cli("status")["model"] == refused.json["model"]


def test_a_source_that_lost_over_half_is_refused(cli, tmp_path):
    cli.train(faces := draw_people(tmp_path / "faces", range(5)))
    for person in range(3):
        shutil.rmtree(faces / f"p{person}")
    assert "from 20 to 8" in cli.error("train", faces, *SMALL, status=1)


def test_a_rollback_stands_until_the_data_changes(cli, faces):
    first = cli.train(faces)["model"]
    assert "no earlier model" in cli.error("rollback")
    cli.train(draw_people(faces, [5]))
    assert cli("rollback")["model"] == cli("status")["model"] == first
    for _ in range(2):
        assert "rolled back" in cli.error("train", faces, *SMALL, status=1)
    shutil.rmtree(faces / "p5")
    assert cli.train(draw_people(faces, [6]))["people"] == 5
    assert cli("rollback", cli("models")["models"][0]["name"])["model"] == first
    assert "did you mean" in cli.error("rollback", first.rpartition("/")[2])
