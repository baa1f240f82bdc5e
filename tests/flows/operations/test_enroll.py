import pytest

from gaborflow import Model

from drawn import draw, draw_people, face
from stored import contents, disk_full_after


def size(workspace):
    return sum(map(len, contents(workspace).values()))


def test_enrolments_cost_about_their_own_size_and_leave_the_earlier_fit_to_roll_back_to(cli, faces, workspace):
    cli.train(faces)
    model = cli.train(draw_people(faces, [5]))["model"]
    before, new = size(workspace), [draw(faces.parent / f"{person}.png", person) for person in range(10, 15)]
    for file in new:
        model = cli("enroll", file.stem, file)["model"]
    rows = 2 * 4 * Model.load(model).gallery.rows.width  # float32, in the gallery and as the centre of a person
    assert size(workspace) - before < 1.1 * sum(file.stat().st_size + rows for file in new)
    assert model == cli("status")["model"]
    assert Model.load(model).identify(face(12))[0].label == "12"
    cli("gc")
    assert cli("rollback")["people"] == 4 + 5


def test_a_face_or_a_name_that_is_plainly_anothers_takes_force_and_can_be_taken_back(cli, tmp_path, workspace):
    cli.train(faces := draw_people(tmp_path / "faces", range(12)))
    photo = faces / "p3/1.png"
    assert "plainly shows 'p3'" in cli.error("enroll", "p2", photo)
    assert "plainly shows 'p3'" in cli.error("enroll", "Ada", draw(tmp_path / "p3.png", 3, 9))
    cli("enroll", "New Hire", draw(tmp_path / "new.png", 20))
    for near in ("new hire", "New  Hire", "NewHire"):
        assert "only by case or spaces" in cli.error("enroll", near, draw(tmp_path / "other.png", 21))
    assert cli("enroll", " New Hire ", draw(tmp_path / "again.png", 20, 1))["people"] == 13
    assert cli("enroll", "p2", photo, "--force")["images"] == 51

    assert "not among the images enrolled" in cli.error("enroll", "p2", "other.png", "--undo")
    assert cli("enroll", "p2", photo, "--undo")["images"] == 50
    (tmp_path / "again.png").unlink()
    assert cli("enroll", "New Hire", "again.png", "--undo")["images"] == 49
    assert cli("enroll", "New Hire", "--undo")["people"] == 12
    assert cli.matches(photo)[0][0] == {"label": "p3", "distance": pytest.approx(0, abs=1e-4)}
    assert not contents(workspace / "people/images")


def test_an_image_that_was_taken_back_returns_with_no_older_model(cli, faces, tmp_path):
    cli.train(faces)
    cli("enroll", "Ada", draw(tmp_path / "ada.png", 9))
    cli.train(faces)
    cli.train(draw_people(faces, [5]))
    cli("enroll", "Ada", "--undo")
    assert Model.load(cli("rollback")["model"]).labels == ("p1", "p2", "p3", "p4")


def test_eye_centres_are_kept_for_a_later_aligned_model(cli, faces, tmp_path):
    cli.train(faces)
    cli("enroll", "Ada", draw(tmp_path / "ada.png", 9), "--eyes", "22,25,42,25")
    rows = [f"{file},{file.parent.name},22,25,42,25" for file in sorted(faces.glob("*/*"))]
    (tmp_path / "eyes.csv").write_text("\n".join(["path,label,left_x,left_y,right_x,right_y", *rows]))
    assert cli.train("eyes.csv")["people"] == 5


def test_an_enrolment_that_fails_at_any_write_leaves_the_workspace_as_it_was(cli, faces, workspace, tmp_path):
    cli.train(faces)
    before, new = contents(workspace), draw_people(tmp_path / "new", [9], [0, 1])
    for writes in range(10):
        with disk_full_after(writes):
            if cli.run("enroll", "Ada", new).status == 0:
                break
        after = contents(workspace)
        assert {path.name for path in before | after if before.get(path) != after.get(path)} <= {"lock"}
    else:
        pytest.fail("the enrolment never succeeded")
    assert writes == 5  # two images, the model, the roster and the registry
