import gzip
import io
import shutil
import struct
import tarfile
import tracemalloc
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaborflow import InputError
from gaborflow.numerics.engine import SERIAL
from gaborflow_storage.files import Stat
from gaborflow_storage.sources import archives
from gaborflow_storage.sources.catalog import build_catalog
from gaborflow_storage.sources.entries import Entry, read_bytes
from gaborflow_storage.sources.listing import Source, list_source

from drawn import encoded, face

IMAGE = encoded(face(1))


def catalog_of(location, **options):
    source = Source(location=str(location), **options)
    return build_catalog(source, list_source(source), SERIAL).checked(source.strict)


def tar_of(members, mode="w", **options):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode, **options) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zip_of(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "xztar"])
def test_a_tar_reads_as_its_folder_and_again_from_a_stored_entry(faces, tmp_path, kind):
    (faces / "p1").rename(faces / "José")
    (faces / "p2/hard.png").hardlink_to(faces / "p2/1.png")
    (faces / "p3/soft.png").symlink_to("../p4/1.png")
    packed, folder = catalog_of(shutil.make_archive(tmp_path / "set", kind, faces)), catalog_of(faces)
    assert (packed.labels, [each.key for each in packed.faces]) == (folder.labels, [each.key for each in folder.faces])
    entry = packed.faces[-1].entry
    assert (
        read_bytes(Entry(entry.path, Stat(entry.file.url, 0, "", False), entry.member))
        == (faces / "p4/4.png").read_bytes()
    )


def test_a_compressed_tar_is_unpacked_once_however_its_members_are_read(tmp_path, monkeypatch):
    members = {f"p{n % 7}/{n}.png": str(n).encode() * 300 for n in range(400)}
    (tmp_path / "set.tgz").write_bytes(tar_of(members, "w:gz"))
    entries = list(list_source(Source(location=str(tmp_path / "set.tgz"))).entries)[::-1]
    archives._open_archive.cache_clear()  # as in a new worker
    passes, unpack = [], archives._unpacked
    monkeypatch.setattr(archives, "_unpacked", lambda *arguments: passes.append(1) or unpack(*arguments))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_bytes, entries)) == [members[entry.member] for entry in entries]
    assert len(passes) == 1


@pytest.mark.parametrize("name", ["set.tar", "set.tgz"])
def test_a_tar_that_is_cut_between_members_is_refused(tmp_path, name):
    cut = tar_of({"a/1.png": bytes(512), "b/1.png": bytes(512)})[:1024]
    (tmp_path / name).write_bytes(gzip.compress(cut) if name.endswith("gz") else cut)
    with pytest.raises(InputError, match="not a whole tar"):
        catalog_of(tmp_path / name)


def test_an_archive_that_unpacks_past_the_limits_is_refused_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREE_BYTES", 2**20)
    zeros = gzip.compress(bytes(2**24))
    (tmp_path / "set.tgz").write_bytes(gzip.compress(tar_of({"a/1.png": IMAGE})[:512]) + zeros * 200)
    (tmp_path / "set.zip").write_bytes(zip_of({f"a/{n}.png": bytes(2**22) for n in range(4)}))
    tracemalloc.start()
    try:
        for name in ("set.tgz", "set.zip"):
            with pytest.raises(InputError, match="100 times its size"):
                catalog_of(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(archives, "MAX_UNPACKED_TAR", 1000)
    with pytest.raises(InputError, match="over the limit of 1,000 bytes"):
        catalog_of(tmp_path / "set.tgz")


def test_a_zips_unicode_path_field_gives_the_name_under_any_encoding(tmp_path):
    info, name = zipfile.ZipInfo("XX/1.png"), "张伟/1.png".encode()
    info.extra = struct.pack("<HHBI", 0x7075, 5 + len(name), 1, zlib.crc32(b"\xd5\xc5/1.png")) + name
    (tmp_path / "set.zip").write_bytes(zip_of({info: IMAGE}).replace(b"XX/", b"\xd5\xc5/"))
    for encoding in ("utf-8", "cp437"):
        assert catalog_of(tmp_path / "set.zip", encoding=encoding).labels == ["张伟"]


def test_a_tars_names_may_need_an_encoding(tmp_path):
    (tmp_path / "set.tar").write_bytes(tar_of({"José/1.png": IMAGE}, format=tarfile.GNU_FORMAT, encoding="cp1252"))
    assert catalog_of(tmp_path / "set.tar", encoding="cp1252").labels == ["José"]
    with pytest.raises(InputError, match="--encoding"):
        catalog_of(tmp_path / "set.tar")


NAMES = st.lists(
    st.sampled_from(["a", "b", "/", "/", "\\", "..", ".", "1.png", "é", "\n", "train", " "]), min_size=1, max_size=6
)


@pytest.mark.parametrize(
    ("suffix", "pack"), [(".zip", zip_of), (".tar", tar_of), (".tgz", lambda each: tar_of(each, "w:gz"))]
)
@given(st.lists(NAMES.map("".join), max_size=4), st.none() | st.tuples(st.floats(0, 1), st.integers(0, 255)))
def test_any_names_and_any_damage_give_whole_images_or_an_input_error(tmp_path_factory, suffix, pack, names, damage):
    image = encoded(face(1)[:8, :8])
    data = bytearray(pack(dict.fromkeys(names, image)))
    if damage:
        data[int(damage[0] * (min(len(data), 2048) - 1))] = damage[1]
    (file := tmp_path_factory.mktemp("archive") / f"set{suffix}").write_bytes(data)
    try:
        faces = catalog_of(file).faces
    except InputError:
        return
    assert all(each.label and len(read_bytes(each.entry)) == len(image) for each in faces)
