import errno
import os
import shutil
import stat
from pathlib import Path

import pytest

from gaborflow import Model
from gaborflow_storage import open_stacks
from gaborflow_storage.files import Files
from gaborflow_storage.workspace.stores.segments import Family

from drawn import SMALL, draw, draw_people, face, flip_bit
from stored import disk_full_after

HARMS = {
    "deleted": Path.unlink,
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": flip_bit,
}
CACHED = {
    "features": "cache/features/*/*.zarr/features/c/0/0",
    "stacks": "cache/stacks/*/*.zarr/magnitude/c/0/0/0/0",
    "metadata": "cache/stacks/*/*.zarr/zarr.json",
    "record": "cache/features/*/*.json",
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("cached", CACHED)
def test_a_damaged_segment_is_noticed_and_extracted_again(cli, faces, workspace, harm, cached):
    model = cli.train(faces)["model"]
    HARMS[harm](next(workspace.glob(CACHED[cached])))
    again = cli.train(faces)
    assert (again["extracted"], again["model"]) == (16, model)
    assert cli.train(faces)["extracted"] == 0


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("pattern", ["cache/stages/pca-*", "cache/stages/projection-*", "cache/memos/*", "models/*"])
def test_a_damaged_fit_is_computed_again(cli, faces, workspace, harm, pattern):
    cli.train(faces)
    expected = cli.matches(faces)
    HARMS[harm](next(workspace.glob(pattern)))
    cli.train(faces)
    assert cli.matches(faces) == expected
    assert cli("check")["ok"]


def test_rot_that_no_stamp_shows_is_noticed_when_it_is_read(cli, faces, workspace):
    cli.train(faces)
    flip_bit(next(workspace.glob(CACHED["features"])))
    Family.scan(str(next(workspace.glob("cache/features/*")))).segments[0].commit()
    assert cli.train(faces, "--set", "pca.components=20")["extracted"] == 16


@pytest.mark.parametrize(
    "pattern",
    [
        *CACHED.values(),
        "cache/stages/pca-*",
        "models/*",
        "catalogs/*",
        "registry.json",
        "people/images/*",
        "people/roster.json",
    ],
)
def test_check_names_whatever_is_damaged(cli, faces, workspace, pattern):
    cli.train(faces)
    cli("enroll", "guest", draw(faces.parent / "guest.png", 9))
    assert cli("check") == {"ok": True, "faults": []}
    flip_bit(next(workspace.glob(pattern)))
    outcome = cli.run("check", "--json")
    assert outcome.status == 1
    assert "damaged" in outcome.json["faults"][0]


def test_a_lost_registry_is_damage_and_gc_takes_nothing(cli, faces, workspace):
    model = Path(cli.train(faces)["model"])
    (workspace / "registry.json").unlink()
    assert "registry.json is missing" in cli.error("gc", status=1)
    assert model.exists()


def test_gc_frees_what_no_kept_model_needs(cli, faces, workspace):
    cli.train(faces, "--recipe", "glsda")
    cli.train(faces)
    cli("enroll", "guest", draw(faces.parent / "guest.png", 9))
    for shot in (1, 2, 3):
        for person in (1, 2, 3, 4):
            draw(faces / f"p{person}/{shot}.png", person, 10 + shot)
        cli.train(faces, "--force")
    expected = cli.matches(faces)
    assert cli("gc", "--keep", 1)["freed"] > 0
    assert len(list(workspace.glob("models/*"))) == len(list(workspace.glob("cache/stacks/*"))) == 1
    assert sum(len(each.keys) for each in Family.scan(str(next(workspace.glob("cache/stacks/*")))).segments) == 17
    assert cli("check")["ok"]
    assert cli.matches(faces) == expected
    assert all(stage["reused"] for stage in cli.train(faces)["stages"][1:])
    assert open_stacks(workspace).notnull().all()


def test_gc_frees_space_on_a_full_disk(cli, faces, workspace, monkeypatch):
    cli.train(faces, "--recipe", "glsda")
    cli.train(faces)
    with disk_full_after(0):
        assert cli("gc", "--keep", 1)["freed"] > 0
    assert (len(list(workspace.glob("cache/features/*"))), cli("check")["ok"]) == (1, True)

    def full_until_a_model_goes(files, url, durable=True):
        if len(list(workspace.glob("models/*"))) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return creating(files, url, durable)

    creating = Files.creating
    monkeypatch.setattr(Files, "creating", full_until_a_model_goes)
    monkeypatch.setattr(Files, "free_bytes", lambda *_: 0)
    cli("gc", "--keep", 1)
    assert (len(cli("models")["models"]), cli("check")["ok"]) == (1, True)


@pytest.mark.parametrize(
    ("prepared", "umask", "allowed"), [(None, 0o022, 0o700), (0o755, 0o022, 0o700), (0o2775, 0o002, 0o770)]
)
def test_a_new_workspace_is_its_owners_or_a_prepared_groups(cli, faces, workspace, stack, prepared, umask, allowed):
    stack.callback(os.umask, os.umask(umask))
    if prepared:
        workspace.mkdir()
        workspace.chmod(prepared)
    cli.train(faces)
    cli("enroll", "guest", draw(faces.parent / "guest.png", 9))
    paths = [path for path in (workspace, *workspace.rglob("*")) if not path.name.startswith("lock")]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o777 for path in paths} == {allowed, allowed & 0o666}


def test_a_workspace_beside_other_files_keeps_its_own_folders_private(cli, faces, tmp_path):
    tmp_path.chmod(0o755)
    model = Path(cli.train(faces, "--workspace", tmp_path)["model"])
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path, model.parent, model)] == [0o755, 0o700, 0o600]


def test_a_folder_of_the_users_own_is_not_taken_for_a_workspace(cli, faces, tmp_path):
    draw(tmp_path / "models/mine.png", 1)
    assert "not a workspace" in cli.error("train", faces, "--workspace", tmp_path)


def test_a_newer_workspace_is_refused_by_name(cli, faces, workspace):
    cli.train(faces)
    (workspace / "gaborflow-workspace.json").write_text('{"format": 3}')
    for command in (["status"], ["train", faces], ["gc"], ["identify", faces]):
        assert "workspace format 3" in cli.error(*command)


def test_a_workspace_and_model_of_format_1_open_whole(cli, workspace, tmp_path):
    """Made from synthetic people 1 to 12, with 12 forgotten and 13 enrolled. It must never be made anew."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), workspace)
    assert cli("check")["ok"]
    status = cli("status")
    assert (status["enrolled"], status["forgotten"]) == (["p13"], ["p12"])
    model = Model.load(status["model"])
    assert [each.label for each in model.identify([face(3), face(13), face(12)])] == ["p3", "p13", None]
    assert model.identify(face(3))[0].matches[0].distance == pytest.approx(0, abs=1e-4)
    assert open_stacks(workspace).load().shape == (22, 8, 16, 16)
    cli("enroll", "p14", draw(tmp_path / "new.png", 14))
    assert cli("train", draw_people(tmp_path / "faces", range(1, 13), range(2)), *SMALL)["people"] == 13
