import numpy as np

from gaborflow.model import Model, Sighting
from gaborflow_storage import open_model

from drawn import draw, face


def test_the_file_has_a_row_for_each_face_as_python_gives_it(cli, faces, workspace, tmp_path):
    cli.train(faces)
    (faces / "p1/broken.png").write_bytes(b"no image")
    result = cli("embed", faces, "--out", "rows.npz")
    assert [each["path"] for each in result["skipped"]] == [str(faces / "p1/broken.png")]
    with np.load(tmp_path / "rows.npz", allow_pickle=False) as file:
        embeddings, paths, labels, boxes = (file[name] for name in ("embeddings", "paths", "labels", "boxes"))
    assert embeddings.shape == (result["faces"], result["dimensions"])
    assert labels.tolist() == [f"p{person}" for person in range(1, 5) for _ in range(4)]
    assert boxes.tolist() == [[-1] * 4] * 16
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)

    model = open_model(workspace)
    np.testing.assert_allclose(model.embed(paths).embeddings, embeddings, atol=1e-5)
    assert labels[np.argmax(embeddings @ model.embed(face(3, 9)).embeddings[0])] == "p3"
    assert model.embed([]).embeddings.shape == (0, result["dimensions"])


def test_pictures_with_several_faces_or_none_keep_their_paths_in_step(cli, faces, tmp_path, monkeypatch):
    cli.train(faces)
    for name in "abc":
        draw(tmp_path / f"pile/{name}.png", 1)
    look, counts = Model.look, iter([2, 0, 1])

    def finding(model, picture, eyes=None):
        return [Sighting(look(model, picture)[0].frames, (n, 2, 3, 4)) for n in range(next(counts))]

    monkeypatch.setattr(Model, "look", finding)
    assert [each["reason"] for each in cli("embed", "pile", "--out", "rows.npz")["skipped"]] == ["no face was found"]
    with np.load("rows.npz") as file:
        assert [path[-5:] for path in file["paths"]] == ["a.png", "a.png", "c.png"]
        assert file["boxes"].tolist() == [[0, 2, 3, 4], [1, 2, 3, 4], [0, 2, 3, 4]]
        assert file["labels"].tolist() == [""] * 3


def test_no_other_file_is_written_over_and_a_failure_leaves_the_last_one(cli, faces, tmp_path, monkeypatch):
    cli.train(faces)
    np.savez("mine.npz", images=np.zeros(3))
    assert "does not hold embeddings" in cli.error("embed", faces, "--out", "mine.npz")
    assert ".npz" in cli.error("embed", faces, "--out", "rows.csv")
    cli("embed", faces, "--out", out := tmp_path / "out/rows.npz")
    before = out.read_bytes()

    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    assert "No space" in cli.error("embed", faces, "--out", out, status=1)
    assert [(file, file.read_bytes()) for file in out.parent.iterdir()] == [(out, before)]
