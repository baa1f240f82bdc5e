import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gaborflow import GaborflowError, InputError, Model
from gaborflow.archive import read_archive, write_archive
from gaborflow.errors import DamageError

from drawn import draw, encoded, face, flip_bit


@pytest.fixture
def file(cli, faces):
    return Path(cli.train(faces)["model"])


def test_a_model_takes_arrays_and_files_one_or_many(file, tmp_path):
    model, image = Model.load(file), face(2, 9)
    forms = [image, [image], image[None].astype(float), np.asfortranarray(image), draw(tmp_path / "probe", 2, 9)]
    forms += [encoded(image), io.BytesIO(encoded(image)), Image.fromarray(image).convert("P"), np.dstack([image] * 3)]
    (first,), *others = (model.identify(form) for form in forms)
    assert first.label == "p2"
    assert all(other == [first] for other in others)
    assert [match.distance for match in first.matches] == sorted(match.distance for match in first.matches)
    assert model.identify([]) == []


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "L"), ("JPEG", "RGB"), ("JPEG", "CMYK"), ("WEBP", "RGB")])
def test_a_lossy_form_keeps_its_identity(file, tmp_path, kind, mode):
    (probe := tmp_path / "probe").write_bytes(
        encoded(Image.fromarray(face(3, 9)).resize((900, 1200)).convert(mode), kind, quality=50)
    )
    assert Model.load(file).identify(probe)[0].label == "p3"


@pytest.mark.parametrize(
    ("image", "cause"),
    [(np.ones((9, 9)), "every pixel"), (np.full((9, 9), np.nan), "NaN"), (np.zeros((10, 4096)), "flattened")],
)
def test_an_unusable_probe_is_a_message_and_never_a_match(file, image, cause):
    with pytest.raises(InputError, match=cause):
        Model.load(file).identify(image)


def test_the_file_holds_only_plain_arrays_and_the_gallery_is_mapped(file):
    with np.load(file, allow_pickle=False) as arrays:
        assert all(arrays[name].dtype.kind in "bfiuS" for name in arrays.files if name != "meta.json")
    gallery = Model.load(file).gallery.rows.load()
    assert not gallery.flags.writeable
    assert gallery.ctypes.data % 64 == 0


def test_an_array_of_objects_is_refused(tmp_path):
    with zipfile.ZipFile(file := tmp_path / "model", "w") as archive:
        archive.writestr("meta.json", '{"format": 1, "arrays": ["gallery"]}')
        with archive.open("gallery.npy", "w") as member:
            np.save(member, np.array([print], object))
    with pytest.raises(DamageError):
        Model.load(file)


def test_a_flipped_bit_is_noticed_or_harmless(file):
    sound, expected = file.read_bytes(), Model.load(file).identify(face(1, 9))
    noticed = 0
    for position in [*np.linspace(0, 0.999, 40), *(1 - np.arange(1, 900, 7) / len(sound))]:
        file.unlink()
        file.write_bytes(sound)
        flip_bit(file, position)
        try:
            assert Model.load(file).identify(face(1, 9)) == expected
        except GaborflowError:
            noticed += 1
    assert noticed > 40


def test_a_newer_format_is_refused_by_name(file, tmp_path):
    meta, arrays = read_archive(file)
    write_archive(tmp_path / "newer", meta | {"format": 3}, arrays)
    with pytest.raises(InputError, match="model format 3"):
        Model.load(tmp_path / "newer")


def test_a_missing_file_or_a_folder_is_bad_input(file, tmp_path):
    for action in (lambda: Model.load(file).identify(tmp_path / "gone.png"), lambda: Model.load(tmp_path)):
        with pytest.raises(InputError):
            action()
