"""The service's answers, over real HTTP, while the workspace changes."""

import io
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
from PIL import Image

from gaborflow_flows.service import answers
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.lock import locked
from gaborflow_storage.workspace.people import Roster

from drawn import draw, draw_people, encoded, face, flip_bit
from services import wait_for


def upload(person, shot=9, field="image"):
    return field, ("probe.png", encoded(face(person, shot)))


def nearest(client, person):
    """The matches for a new picture of the person."""
    response = client.post("/identify", files=[upload(person)], data={"top": 10})
    assert response.status_code == 200, response.text
    return response.json()["results"][0]["matches"]


def names(client):
    return {match["label"] for match in nearest(client, 1)}


def shows(response, pixels):
    return np.abs(np.asarray(Image.open(io.BytesIO(response.content)).convert("L"), int) - pixels).mean() < 3


def stored(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def test_the_answers_are_those_of_the_commands_and_of_the_published_description(client, cli, faces, tmp_path):
    draw(tmp_path / "probe.png", 2, 9)
    identified = client.post("/identify", files=[upload(2)]).json()
    assert identified == cli("identify", "probe.png")
    assert identified["results"][0]["matches"][0]["label"] == "p2"
    verified = client.post("/verify", files=[upload(2, 9, "first"), upload(2, 0, "second")]).json()
    assert verified == cli("verify", "probe.png", faces / "p2/1.png")
    people, model = client.get("/people").json(), client.get("/model").json()
    assert people == {"people": [{"label": f"p{n}", "images": 4} for n in range(1, 5)]}
    assert (model["name"][:4], model["images"], model["people"]) == ("0001", 16, 4)
    described = {answers.Identified: identified, answers.Verified: verified, answers.CurrentModel: model}
    for description, answer in described.items():
        assert description.model_validate(answer).model_dump() == answer
    assert 'gaborflow_requests_total{path="/identify",status="200"} 1.0' in client.get("/metrics").text


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_a_promotion_a_rollback_and_an_enrolment_apply_from_the_next_request(cli, faces, serve, storage, request):
    location = f"{request.getfixturevalue('bucket')}/workspace" if storage == "s3" else "elsewhere"
    place, client = ("--workspace", location), serve(location)
    assert client.get("/health").status_code == 503
    assert "train first" in client.post("/identify", files=[upload(1)]).json()["detail"]
    cli.train(faces, *place)
    assert names(client) == {"p1", "p2", "p3", "p4"}
    assert client.get("/health").json() == {"status": "ok"}
    cli.train(draw_people(faces, [5]), *place, "--force")
    assert nearest(client, 5)[0]["label"] == "p5"
    cli("rollback", *place)
    assert "p5" not in names(client)
    cli("enroll", "guest", draw(faces.parent / "guest.png", 6), "--force", *place)
    assert nearest(client, 6)[0]["label"] == "guest"


def test_a_forget_that_stopped_after_its_first_step_already_hides_the_name(client, workspace):
    assert client.get("/face", params={"label": "p2"}).status_code == 200
    Roster.read(Workspace.open(workspace)).forgetting("p2").save()
    assert names(client) == {"p1", "p3", "p4"}
    assert "p2" not in client.get("/people").text
    assert client.get("/face", params={"label": "p2"}).status_code == 404


def test_a_registry_that_cannot_be_read_is_not_answered_from_until_it_is_mended(client, workspace):
    flip_bit(workspace / "registry.json")
    response = client.post("/identify", files=[upload(1)])
    assert (response.status_code, "registry.json is damaged" in response.text) == (503, True)
    flip_bit(workspace / "registry.json")
    assert len(names(client)) == 4


def test_identify_answers_throughout_a_forget_that_waits_for_the_lock(client, workspace):
    with ThreadPoolExecutor() as pool:
        with locked(Workspace.open(workspace), "a training run"):
            forgetting = pool.submit(client.post, "/forget", data={"label": "p2"})
            enrolling = pool.submit(client.post, "/enroll", data={"label": "p3"}, files=[upload(3, 5)])
            assert all("p2" in names(client) for _ in range(10))
            assert not forgetting.done() and not enrolling.done()
        wait_for(lambda: "p1" in names(client) and forgetting.done())
    assert answers.Forgotten.model_validate(forgetting.result().json()).erased.images == 4
    assert enrolling.result().status_code == 200
    assert names(client) == {"p1", "p3", "p4"}
    again = client.post("/forget", data={"label": "p2"})
    assert (again.status_code, again.json()["detail"]) == (422, "p2 is already forgotten")


def test_only_an_enrolled_upload_reaches_a_disk(client, workspace, monkeypatch):
    before, spooled, in_memory = stored(workspace), [], set(fsspec.filesystem("memory").store)
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", lambda file: spooled.append(file))
    large = encoded(Image.fromarray(face(1, 9)).resize((1500, 1500)), "BMP")
    assert len(large) > 2 * 2**20
    assert client.post("/identify", files={"image": ("large.bmp", large)}).status_code == 200
    refused = client.post("/enroll", data={"label": "guest"}, files=[upload(6), ("image", ("notes.txt", b"words"))])
    assert (refused.status_code, "notes.txt" in refused.text) == (422, True)
    assert (spooled, stored(workspace)) == ([], before)

    enrolled = client.post("/enroll", data={"label": "../guest", "force": True}, files=[upload(6, 0), upload(6, 9)])
    assert answers.Enrolled.model_validate(enrolled.json()).people == 5
    assert set(stored(workspace / "people/images").values()) == {encoded(face(6, 0)), encoded(face(6, 9))}
    assert set(fsspec.filesystem("memory").store) == in_memory


def test_a_match_is_shown_by_the_very_image_that_matched(cli, faces, serve):
    cli.train(shutil.make_archive("faces", "zip", faces))
    client = serve()
    client.post("/enroll", data={"label": "guest", "force": True}, files=[upload(6, 0), upload(6, 1)])
    for person, shot in (2, 0), (2, 3), (6, 0), (6, 1):  # the guest's two files had one name
        match = client.post("/identify", files=[upload(person, shot)]).json()["results"][0]["matches"][0]
        shown = client.get("/face", params={"label": match["label"], "image": match["image"]})
        assert shows(shown, face(person, shot))


def test_a_face_is_only_ever_one_of_that_persons_in_the_gallery(client, faces, tmp_path):
    def get(image):
        return client.get("/face", params={"label": "p1", "image": str(image)})

    assert shows(get(faces / "p1/1.png"), face(1, 0))
    others = [draw(tmp_path / "private.png", 7), draw(faces / "p1/new.png", 1, 7), faces / "p2/1.png"]
    assert [get(path).status_code for path in [*others, faces / "p1/../p1/1.png"]] == [404] * 4
    draw(faces / "p1/1.png", 7)
    assert "changed" in get(faces / "p1/1.png").json()["detail"]


def test_a_label_that_is_not_utf_8_is_answered(cli, faces, serve):
    (faces / "p1").rename(faces / "Ren\udce9")
    cli.train(faces)
    assert nearest(serve(), 1)[0]["label"] == cli.nearest(faces / "Ren\udce9/1.png")[0]
