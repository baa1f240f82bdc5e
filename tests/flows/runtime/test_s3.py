"""Sources and workspaces on a real S3 server."""

import json
import shutil
import time

from gaborflow_storage import open_stacks

from drawn import draw, draw_people, encoded, face
from services import BIN, Dask, gaborflow, started, wait_for


def test_a_cluster_on_s3_gives_the_local_answers_through_an_outage(cli, s3, s3_server, bucket, tmp_path, stack):
    faces, remote = draw_people(tmp_path / "faces", range(30), range(35)), ("--workspace", f"{bucket}/workspace")
    s3.put(str(faces), f"{bucket}/faces", recursive=True)  # more than the 1,000 keys of one page
    dask = Dask(tmp_path, stack)
    dask.add_worker(), dask.add_worker()
    command = (
        "train",
        f"{bucket}/faces",
        "--scheduler",
        dask.address,
        "--workers",
        2,
        "--no-prefect",
        "--set",
        "features.size=16",
        *remote,
    )
    run = stack.enter_context(started(BIN / "gaborflow", *command, log="log"))
    wait_for(lambda: s3.exists(f"{bucket}/workspace/cache/features"))
    s3_server.gateway.kill()
    time.sleep(10)
    assert "promote" not in (tmp_path / "log").read_text()
    s3_server.start_gateway()
    assert run.wait() == 0, (tmp_path / "log").read_text()

    assert cli("train", faces, "--set", "features.size=16")["images"] == 1050
    assert cli.matches(f"{bucket}/faces/p3", *remote) == cli.matches(faces / "p3")
    again = json.loads(gaborflow(*command, "--json").stdout)
    assert all(stage["reused"] for stage in again["stages"])
    assert (open_stacks(remote[1])[-3:] == open_stacks()[-3:].values).all()
    written = [s3.cat(path) for path in s3.find(f"{bucket}/workspace") if "/c/" not in path]
    assert not any(
        b"dummy-" in data for data in [*written, (tmp_path / "log").read_bytes(), (tmp_path / "dask.log").read_bytes()]
    )


def test_a_workspace_on_s3_lives_its_whole_life(cli, s3, bucket, faces, tmp_path, monkeypatch):
    monkeypatch.setenv("GABORFLOW_WORKSPACE", f"{bucket}/workspace")
    monkeypatch.setenv("GABORFLOW_DRIVER_BYTES", "0")
    (faces / "p1").rename(faces / "José [1] #+%20")
    s3.pipe({f"{bucket}/faces/{file.relative_to(faces)}": file.read_bytes() for file in faces.glob("*/*")})
    assert cli.train(f"{bucket}/faces")["people"] == 4
    s3.pipe(f"{bucket}/faces/p2/1.png", encoded(face(2, 9)))
    assert cli.train(f"{bucket}/faces")["extracted"] == 1
    s3.rm_file(max(s3.find(f"{bucket}/workspace/cache/features"), key=s3.size))
    assert "its 16 images will be extracted again" in cli.run("check").out
    assert cli.train(f"{bucket}/faces")["extracted"] == 15
    cli("enroll", "Ada", draw(tmp_path / "ada.png", 9))
    cli("forget", "p3", "--yes")
    cli("gc")
    assert cli("check")["ok"]
    assert cli.nearest("ada.png", f"{bucket}/faces/José [1] #+%20/1.png") == ["Ada", "José [1] #+%20"]


def test_lists_and_archives_are_read_from_s3(cli, s3, bucket, faces, tmp_path):
    s3.put(str(faces), f"{bucket}/faces", recursive=True)
    s3.put(shutil.make_archive("set", "zip", faces), f"{bucket}/set.zip")
    s3.pipe(
        f"{bucket}/lists/all.csv",
        "".join(f"..\\faces\\p{p}\\{n}.png;p{p}\r\n" for p in range(1, 5) for n in range(1, 5)).encode(),
    )
    cli.train(faces)
    local = cli.matches(faces)
    for name in ("set.zip", "lists/all.csv"):
        result = cli.train(f"{bucket}/{name}")
        assert (result["promoted"], result["reused"], cli.matches(faces)) == (True, 16, local)


def test_wrong_credentials_are_named_and_not_repeated(s3, bucket, tmp_path):
    run = gaborflow("train", f"{bucket}/faces", "--no-prefect", cwd=tmp_path, env={"AWS_SECRET_ACCESS_KEY": "hunter2"})
    assert (run.returncode, run.stderr.count("\n")) == (1, 1)
    assert "credentials" in run.stderr
    assert "hunter2" not in run.stderr
