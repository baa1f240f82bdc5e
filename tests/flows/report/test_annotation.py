import numpy as np
from PIL import Image


def test_pictures_of_one_name_are_numbered_in_order_and_replace_no_file(cli, faces, tmp_path):
    cli.train(faces)
    (folder := tmp_path / "drawn").mkdir()
    (folder / "1-2.jpg").write_text("mine")
    pictures = [faces / f"p{person}/1.png" for person in (1, 2, 3)]
    cli("identify", *pictures, "--annotate", folder)

    assert sorted(path.name for path in folder.iterdir()) == ["1-2.jpg", "1-3.jpg", "1-4.jpg", "1.jpg"]
    assert (folder / "1-2.jpg").read_text() == "mine"
    drawn = [folder / name for name in ("1.jpg", "1-3.jpg", "1-4.jpg")]
    small = [np.ravel(Image.open(path).convert("L").resize((32, 32))) for path in pictures + drawn]
    assert np.corrcoef(small)[:3, 3:].argmax(axis=1).tolist() == [0, 1, 2]
