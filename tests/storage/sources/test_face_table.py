import pickle
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gaborflow.faces.framing import Eyes
from gaborflow_storage.files import Stat
from gaborflow_storage.sources import entry_table
from gaborflow_storage.sources.entries import Entry
from gaborflow_storage.sources.face_table import Face, FaceTable

TEXT = st.sampled_from(["Jos\u00e9", "Jose\u0301", "Ada", "bad\udcff byte"])
ENTRIES = st.builds(
    Entry,
    TEXT,
    st.builds(Stat, TEXT, st.integers(0), TEXT, st.booleans()),
    member=st.none() | TEXT | st.integers(0),
    label=st.none() | TEXT,
    eyes=st.none() | st.just(Eyes(1.5, 2, 3, 4)),
    line=st.integers(0),
    face=st.none() | st.integers(0, 3),
)
FACES = st.lists(st.builds(Face, ENTRIES, st.sampled_from(["a" * 32, "0" * 32]), st.just((3, 4))), max_size=9)


@given(FACES, FACES, st.integers(1, 4), st.randoms())
def test_a_table_behaves_as_its_list_however_it_is_sharded(first, second, shard_rows, random):
    with patch.object(entry_table, "SHARD_ROWS", shard_rows):
        faces, table = first + second, FaceTable.of(first) + FaceTable.of(second)
    for _ in range(3):
        assert list(table) == [table[n - len(faces)] for n in range(len(faces))] == faces
        assert [face for piece in table.pieces(2) for face in pickle.loads(pickle.dumps(piece))] == faces
        assert list(table.people) == [face.person for face in faces]
        assert table.has_key(["0" * 32]).tolist() == [face.key == "0" * 32 for face in faces]
        wanted = np.array([random.random() < 0.7 for _ in faces], bool)
        faces, table = [face for face, kept in zip(faces, wanted, strict=True) if kept], table.where(wanted)


def test_a_piece_carries_only_its_own_share_of_the_table():
    entries = [Entry(f"{n}.jpg", Stat(f"/{n}.jpg", n, str(n), True), label=str(n // 3)) for n in range(20_000)]
    table = FaceTable.of(Face(entry, f"{entry.file.size:032x}", (3, 4)) for entry in entries)
    assert len(pickle.dumps(table.pieces(1000)[7])) < len(pickle.dumps(table)) / 10
