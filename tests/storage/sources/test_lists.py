import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaborflow import InputError
from gaborflow_storage.files import LOCAL
from gaborflow_storage.sources import tables
from gaborflow_storage.sources.lists import read_list, read_pairs

from drawn import draw

HEADER = "path,label,left_x,left_y,right_x,right_y\n"
CLEAN = HEADER + "f/a.png,007,20.5,25,44,26\nf/é.png,José,21,25,43,25\n"
FORMS = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("20.5", "20,5"),
    "a quoted decimal comma": CLEAN.replace("20.5", '"20,5"'),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "a title": "Faces, spring term;\nsep=,\n" + CLEAN,
    "backslashes": CLEAN.replace("f/", ".\\f\\"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "decomposed paths": CLEAN.replace("é.png", unicodedata.normalize("NFD", "é.png")),
    "another order and case": 'Right Y,LABEL,Name,Left X,left-y,Right X,"Path"\n'
    "26,007,x,20.5,25,44,f/a.png\n25,José,,21,25,43,f/é.png",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    draw(folder / "f/a.png", 1), draw(folder / "f/é.png", 2)

    def read(content, encoding="utf-8", reader=read_list, **options):
        (file := folder / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(LOCAL.stat(str(file)), "list.csv", encoding, **options)

    return read


def summary(entries):
    return [(entry.file.url.rpartition("/f/")[2], entry.label, entry.eyes) for entry in entries]


@pytest.mark.parametrize("form", FORMS)
def test_a_list_as_people_save_it_reads_as_the_clean_one(read, form):
    assert summary(read(FORMS[form])) == [("a.png", "007", (20.5, 25, 44, 26)), ("é.png", "José", (21, 25, 43, 25))]


@pytest.mark.parametrize("text", ["f/a.png;0\nf/é.png;Doe, J", 'f/a.png,0\nf/é.png,"Doe, J"'])
def test_a_list_needs_no_header(read, text):
    assert summary(read(text)) == [("a.png", "0", None), ("é.png", "Doe, J", None)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_can_be_given(read, encoding):
    with pytest.raises(InputError, match=r"not utf-8 text.*--encoding"):
        read(CLEAN.encode(encoding))
    assert summary(read(CLEAN.encode(encoding), encoding)) == summary(read(CLEAN))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("f/b.png,x,20,25,44,26", "f/b.png does not exist"),
        ("f/a.png,,20,25,44,26", "f/a.png has no label"),
        ("f/a.png,x,44,25,20,26", "the eyes are swapped"),
        ("f/a.png,x,20,25,20,25", "both eyes are at the same point"),
        ("f/a.png,x,20,25,nan,25", "the eyes .* are outside"),
        ("f/a.png,x,20,25,44", "eye centres are four numbers"),
        ("f/a.png,x", "no eye centres"),
        ("f/a.png,Doe, J,20,25,44,26", "more than 6 cells"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, row, message):
    with pytest.raises(InputError, match=f"list.csv line 4: {message}"):
        read(CLEAN + row)


def test_a_list_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_LIST_BYTES", 10)
    with pytest.raises(InputError, match="over the limit"):
        read(CLEAN)


@settings(max_examples=400)
@given(
    st.binary()
    | st.lists(st.sampled_from([HEADER, "path", "label", "f/a.png", "f", *',;\t\n\r" 1é\\']), max_size=14).map("".join)
)
def test_any_list_gives_entries_or_names_itself(read, content):
    try:
        assert all(entry.file.size for entry in read(content))
    except InputError as error:
        assert str(error).startswith("list.csv")


@pytest.mark.parametrize(
    "text",
    [
        "path1,path2,same\nAl/Al_0001.jpg,Al_0002.jpg,1\nAl_0002,set/Bo/Bo_0001.jpg,FALSE",
        "1\t1\nAl\t1\t2\nAl\t2\tBo\t1\n",
    ],
)
def test_pairs_name_images_by_the_tails_of_their_paths(read, text):
    paths = ["set/Al/Al_0001.jpg", "set/Al/Al_0002.jpg", "set/Bo/Bo_0001.jpg"]
    assert read(text, reader=read_pairs, paths=paths) == [(0, 1, True), (1, 2, False)]
