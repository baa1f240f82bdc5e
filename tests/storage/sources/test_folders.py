import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaborflow.numerics.engine import Threads
from gaborflow_storage.files import LOCAL
from gaborflow_storage.sources.folders import map_folder, wanted
from gaborflow_storage.workspace.layout import MARKER

FOLDERS = st.sampled_from(["Ada", "ada", "ada b", "1", "01", "10", "2", ".hidden"])
FILES = st.sampled_from(["1.jpg", "2.jpg", "10.jpg", "ADA", "ada.jpg", "Thumbs.db", MARKER])
PATHS = st.builds(lambda folders, file: "/".join([*folders, file]), st.lists(FOLDERS, max_size=3), FILES)


def listed(folder, slots):
    return [path for share in map_folder(list, str(folder), Threads(slots)) for path in share]


@settings(deadline=None)
@given(st.sets(PATHS, max_size=20), st.sampled_from(["", "set/", "set/train/"]), st.sampled_from([1, 2, 3, 50]))
def test_any_number_of_workers_lists_the_same_files_in_the_same_order(paths, wrapper, slots):
    paths = [wrapper + path for path in paths]
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            LOCAL.write_chunk(f"{folder}/{path}", memoryview(b""), b"", bulk=False)
        assert listed(folder, slots) == wanted(paths)


@pytest.mark.parametrize("slots", [1, 4])
@pytest.mark.parametrize("second", ["elsewhere", "elsewhere/inner"])
def test_links_in_different_shares_to_one_place_list_it_once(tmp_path, slots, second):
    (tmp_path / "elsewhere/inner").mkdir(parents=True)
    (tmp_path / "elsewhere/inner/1.jpg").touch()
    for number in range(8):
        (tmp_path / f"set/p{number}").mkdir(parents=True)
    (tmp_path / "set/p0/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/p7/link").symlink_to(tmp_path / second)
    assert [Path(path).name for path in listed(tmp_path / "set", slots)] == ["1.jpg"]
