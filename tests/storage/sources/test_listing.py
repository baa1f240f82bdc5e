import os
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
import scipy.io

from gaborflow import InputError
from gaborflow.faces import formats
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.framing import Framing, read_frame
from gaborflow.numerics.engine import SERIAL, Threads
from gaborflow_storage.sources import arrays, entries
from gaborflow_storage.sources.catalog import build_catalog, check_skipped
from gaborflow_storage.sources.listing import Source, list_source

from drawn import draw, encoded, face


def catalog_of(location, engine=SERIAL, **options):
    source = Source(location=str(location), **options)
    return build_catalog(source, list_source(source, engine), SERIAL).checked(source.strict)


def test_the_label_is_the_holding_folder_at_any_depth_and_the_order_is_natural(tmp_path):
    names = ["a/007/1.pgm", "a/007/2.PNG", "a/007/10", "a/b/7/1.txt", "张伟/1.png"]
    for shot, name in enumerate(reversed(names)):
        draw(tmp_path / name, 1, shot)
    catalog = catalog_of(tmp_path)
    assert [each.entry.path for each in catalog.faces] == [str(tmp_path / name) for name in names]
    assert catalog.labels == ["007", "007", "007", "7", "张伟"]


@pytest.mark.parametrize("engine", [SERIAL, Threads(2)])
def test_litter_is_ignored_and_not_listed(faces, engine, cli):
    cli.train(faces, "--workspace", faces / "inside")
    cli("enroll", "x", draw(faces.parent / "x.png", 9), "--workspace", faces / "inside")
    for name in (".DS_Store", "p1/._1.jpg", "p1/Thumbs.db", "desktop.ini", "README.txt", "p2/1.info", "p2/empty"):
        (faces / name).write_text("" if "empty" in name else "P1 is for portrait")
    for litter in ("__MACOSX", "#recycle", "@Recycle", "$RECYCLE.BIN", "RECYCLER", ".Trash-1000", "p1/#snapshot"):
        draw(faces / litter / "gone/1.png", 1)
    (faces / "bmi.csv").write_text("BMI,height and more columns than a header has bytes")
    (faces / "nobody").mkdir()
    for link, target in (
        ("p1/loop", faces),
        ("up", faces.parent),
        ("p2/other", faces / "p1"),
        ("self", faces / "self"),
    ):
        (faces / link).symlink_to(target)
    catalog = catalog_of(faces, engine)
    assert (len(catalog.faces), catalog.skipped) == (16, [])


def test_a_link_to_a_folder_elsewhere_is_followed(faces, tmp_path):
    (faces / "guest").symlink_to(draw(tmp_path / "elsewhere/1.png", 7).parent)
    assert catalog_of(faces).labels[0] == "guest"


@pytest.mark.parametrize(
    ("names", "labels", "rule"),
    [
        (["subject01.happy", "subject02.glasses.gif"], ["subject01", "subject02"], "Yale"),
        (["Ada_Lovelace_0003.jpg", "José_0001.jpg"], ["Ada_Lovelace", "José"], "LFW"),
        (["m-001-07.bmp", "W-001-1.bmp"], ["m-001", "W-001"], "AR"),
        (["00012fa010_930831.tif", "00013_930831_fb_a.ppm.bz2"], ["00012", "00013"], "FERET"),
        (["top/subject01.sad", "top/subject02.sad"], ["subject01", "subject02"], "Yale"),
    ],
)
def test_flat_layouts_give_labels_from_names(tmp_path, names, labels, rule):
    for shot, name in enumerate(names):
        draw(tmp_path / name, 1, shot)
    catalog = catalog_of(tmp_path)
    assert catalog.labels == labels
    assert rule in catalog.rule


def test_other_names_need_a_pattern(tmp_path):
    for name in ("IMG_0001.jpg", "DSC_0002.jpg"):
        draw(tmp_path / name, 1)
    with pytest.raises(InputError, match=r"no rule fits.*--label-pattern"):
        catalog_of(tmp_path)
    assert catalog_of(tmp_path, label_pattern=r"_(\d+)").labels == ["0002", "0001"]
    assert catalog_of(tmp_path, label_pattern="^...", only="^IMG").labels == ["IMG"]
    with pytest.raises(InputError, match="finds no label in DSC_0002"):
        catalog_of(tmp_path, label_pattern="IMG")


def test_an_image_outside_any_persons_folder_is_listed(faces):
    draw(faces / "group.png", 9)
    assert [os.path.basename(each.path) for each in catalog_of(faces).skipped] == ["group.png"]


def test_a_zip_reads_as_its_folder(faces, tmp_path):
    (faces / "p1").rename(faces / "José")
    draw(faces / "__MACOSX/._1.png", 1)
    zipped, folder = catalog_of(shutil.make_archive(tmp_path / "set", "zip", tmp_path, "faces")), catalog_of(faces)
    assert (zipped.labels, [each.key for each in zipped.faces]) == (folder.labels, [each.key for each in folder.faces])


@pytest.mark.parametrize(("stored", "encoding"), [("José".encode(), "utf-8"), ("Josée".encode("cp437"), "cp437")])
def test_zip_names_of_no_stated_encoding_are_utf_8_unless_told(tmp_path, stored, encoding):
    with zipfile.ZipFile(file := tmp_path / "set.zip", "w") as archive:
        archive.writestr("XXXXX/1.png", encoded(face(1)))
    file.write_bytes(file.read_bytes().replace(b"XXXXX", stored))
    assert catalog_of(file, encoding=encoding).labels == [stored.decode(encoding)]
    with pytest.raises(InputError, match="--encoding"):
        catalog_of(file, encoding="ascii")


def test_an_archive_member_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.png", bytes(20_000))
    monkeypatch.setattr(formats, "MAX_BYTES", 10_000)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(InputError, match="over the limit"):
        catalog_of(tmp_path / "set.zip")


def pixels(catalog, height, width):
    return [
        read_frame(OpenPicture(entries.read_bytes(each.entry)), Framing(height, width, 0.3, 0.4))
        for each in catalog.faces
    ]


def test_arrays_come_upright(tmp_path):
    images = np.stack([face(1), face(2)])
    scipy.io.savemat(tmp_path / "square.mat", {"fea": [image.ravel("F") for image in images], "gnd": [[1.0], [20.0]]})
    scipy.io.savemat(
        tmp_path / "tall.mat", {"fea": [image[:, :40].ravel("F") * 1.0 for image in images], "gnd": [1, 2]}
    )
    np.savez(tmp_path / "set.npz", images=images, labels=["007", "José"])
    for name, labels in (("square.mat", ["1", "20"]), ("set.npz", ["007", "José"])):
        catalog = catalog_of(tmp_path / name)
        assert catalog.labels == labels
        np.testing.assert_array_equal(pixels(catalog, 64, 64), images)
    np.testing.assert_array_equal(pixels(catalog_of(tmp_path / "tall.mat", shape="64x40"), 64, 40), images[..., :40])
    with pytest.raises(InputError, match="--shape"):
        catalog_of(tmp_path / "tall.mat")


def test_arrays_past_the_limit_or_of_objects_are_refused(tmp_path, monkeypatch):
    np.savez(tmp_path / "objects.npz", images=np.array([face(1), None], object))
    with pytest.raises(InputError, match=r"labels.astype\(str\)"):
        catalog_of(tmp_path / "objects.npz")
    np.savez_compressed(tmp_path / "large.npz", images=np.zeros((9, 99, 99)))
    monkeypatch.setattr(arrays, "MAX_ARRAY_BYTES", 10_000)
    with pytest.raises(InputError, match="over the limit"):
        catalog_of(tmp_path / "large.npz")


@pytest.mark.parametrize(
    "name", ["set.zip", "set.mat", "set.npz", "set.csv", "set.xlsx", "set.tgz", "set.7z", "set.png"]
)
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short"])
def test_a_broken_source_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        catalog_of(tmp_path / name)


def test_unreadable_images_are_skipped_until_they_are_a_tenth(faces, cli):
    (faces / "p1/cut.png").write_bytes(encoded(face(1))[:500])
    (faces / "p2/flat.png").write_bytes(encoded(np.zeros((9, 9), np.uint8)))
    for _ in range(2):
        result = cli.train(faces)
        assert [(os.path.basename(each["path"]), each["reason"][:9]) for each in result["skipped"]] == [
            ("cut.png", "a damaged"),
            ("flat.png", "a blank i"),
        ]
        assert result["images"] == 16
    assert "cut.png" in cli.error("train", faces, "--strict")
    (faces / "p3/empty.jpg").touch()
    assert "more than a tenth" in cli.error("train", faces)


def test_labels_are_text_and_unicode_spellings_are_one_person(tmp_path, cli):
    labels = ["007", "7", "NA", "None", "1e3", "José", "张伟", "<b>x</b>", "=1+1", "[red]", "../x", "A B"]
    rows = [f"{draw(tmp_path / f'{n}.png', n)},{label}" for n, label in enumerate(labels)]
    rows.append(f"{draw(tmp_path / 'again.png', 5, 1)},{unicodedata.normalize('NFD', 'José')}")
    rows.append(f"{draw(tmp_path / 'pasted.png', 11, 1)},A\u00a0B")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    assert cli.train("list.csv")["people"] == len(labels)
    assert cli.nearest("list.csv") == [*labels, "José", "A B"]
    assert all(f": {label} " in cli.run("identify", f"{n}.png").out for n, label in enumerate(labels))
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    "url",
    ["s3://key:hunter2@bucket/faces", "s3://key:hun/hunter2@bucket/faces", "https://host/faces.zip?token=hunter2"],
)
def test_a_url_with_credentials_is_refused_without_repeating_them(url, cli, faces):
    for arguments in ([url], [faces, "--workspace", url], [faces, "--validation", url]):
        message = cli.error("train", *arguments)
        assert "credentials" in message
        assert "hunter2" not in message


@pytest.mark.parametrize(
    "stored",
    [
        lambda grey: grey[..., None],
        lambda grey: grey[:, None],
        lambda grey: np.stack([grey] * 3, axis=1),
        lambda grey: np.stack([grey / 255] * 3, axis=3),
    ],
)
def test_arrays_may_have_a_channel_axis(tmp_path, stored):
    images = np.stack([face(1), face(2)])
    np.savez(tmp_path / "set.npz", images=stored(images), labels=[1, 2])
    np.testing.assert_array_equal(pixels(catalog_of(tmp_path / "set.npz"), 64, 64), images)


def test_arrays_that_cannot_be_read_say_what_to_do(tmp_path):
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400))
    np.savez(tmp_path / "gap.npz", images=[face(1), face(2)], labels=[1, np.nan])
    np.savez(tmp_path / "target.npz", images=[face(1), face(2)], target=[1, 2])
    for name, advice in (("new.mat", "'-v7'"), ("gap.npz", "image 2 has no label"), ("target.npz", "named labels")):
        with pytest.raises(InputError, match=advice):
            catalog_of(tmp_path / name)
    with pytest.raises(InputError, match="leave out --shape"):
        catalog_of(tmp_path / "target.npz", shape="32x128")


@pytest.mark.parametrize(("name", "content"), [("a.heif", b"cut"), ("a.CR3", b"raw"), ("a", b"\xff\x0a JPEG XL")])
def test_an_image_in_a_format_that_is_not_read_is_listed_on_every_run(faces, tmp_path, name, content):
    (faces / "p1" / name).write_bytes(content)
    source = Source(location=str(faces))
    listing = list_source(source)
    listing.versions.settled[:] = True
    for read in (17, 1):
        catalog = build_catalog(source, listing, SERIAL, memo=str(tmp_path / "memo"))
        assert (catalog.hashed, [each.path for each in catalog.skipped]) == (read, [str(faces / "p1" / name)])
        assert "save it as JPEG or PNG" in catalog.skipped[0].reason


def test_unusable_images_do_not_count_as_unreadable():
    check_skipped([entries.Unusable("a.jpg", "no face was found")] * 5, 5, strict=False)
    with pytest.raises(InputError, match="more than a tenth"):
        check_skipped([entries.Skipped("a.jpg", "an empty file")] * 5, 5, strict=False)
