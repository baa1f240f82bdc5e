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
    "spaces between columns": CLEAN.replace(",", "  ").replace("\n", " \n"),
    "a title of usual words": "Image name list\nlist.csv\n" + CLEAN,
    "an index column": "".join(f"{n or ''},{row}\n" for n, row in enumerate(CLEAN.splitlines())),
    **{
        header: CLEAN.replace(HEADER, header + "\n")
        for header in (
            "image_id,identity,lefteye_x,lefteye_y,righteye_x,righteye_y",
            "img,student_id,left_eye_center_x,left_eye_center_y,right_eye_center_x,right_eye_center_y",
            "Photo,Full name,eye_left_x,eye_left_y,eye_right_x,eye_right_y",
            "name,label,LX,LY,RX,RY",
            "foto,class,x_left_eye,y_left_eye,x_right_eye,y_right_eye",
        )
    },
    "another order and case": 'Right Y,LABEL,Name,Left X,left-y,Right X,"Path"\n'
    "26,007,x,20.5,25,44,f/a.png\n25,José,,21,25,43,f/é.png",
}


def entries_of(*arguments, **options):
    return read_list(*arguments, **options)[0]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    draw(folder / "f/a.png", 1), draw(folder / "f/é.png", 2), draw(folder / "f/bare", 3)

    def read(content, encoding="utf-8", reader=entries_of, **options):
        (file := folder / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(LOCAL.stat(str(file)), "list.csv", encoding, **options)

    return read


def summary(entries):
    return [(entry.file.url.rpartition("/f/")[2], entry.label, entry.eyes) for entry in entries]


@pytest.mark.parametrize("form", FORMS)
def test_a_list_as_people_save_it_reads_as_the_clean_one(read, form):
    assert summary(read(FORMS[form])) == [("a.png", "007", (20.5, 25, 44, 26)), ("é.png", "José", (21, 25, 43, 25))]


@pytest.mark.parametrize(
    "text",
    [
        "f/a.png;0\nf/é.png;Doe, J",
        'f/a.png,0\nf/é.png,"Doe, J"',
        "0;f/a.png\nDoe, J;f/é.png",
        '2\nf/a.png 0\nf/é.png "Doe, J"',
    ],
)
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


def with_header(header, *columns):
    return header + "\n" + "".join(f"f/a.png,{','.join(cells)}\n" for cells in zip(*columns, strict=True))


@pytest.mark.parametrize(
    "header", ["file,student_id,class", "file,id,class", "file,matriculation,class", "file,person,name", ""]
)
def test_two_columns_that_could_be_the_label_need_an_option(read, header):
    text = with_header(header, "aabbcc", "xxxxyy")
    entries, columns = read(text, reader=read_list)
    assert {entry.label for entry in entries} == {None}
    assert all(part in columns.doubt for part in ("(a: 2, b: 2, c: 2)", "(x: 4, y: 2)", "--label-column"))
    for wanted in ("2", header.split(",")[1].upper() if header else "2"):
        assert [entry.label for entry in read(text, label_column=wanted)] == list("aabbcc")


@pytest.mark.parametrize(("other", "values"), [("id", "321456"), ("split", "tvtvtv"), ("eye_colour", "bbbbgg")])
def test_other_columns_are_left_and_named(read, other, values):
    entries, columns = read(with_header(f"file,{other},class", values, "aabbcc"), reader=read_list)
    assert [entry.label for entry in entries] == list("aabbcc")
    assert columns.description == f"the list's column class (images from column file; not used: {other})"


def test_a_label_that_is_also_a_title_loses_no_row(read):
    assert [entry.label for entry in read("f/bare,Ada\nf/a.png,photo\nf/é.png,name")] == ["Ada", "photo", "name"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label,left_x,left_y\nf/a.png,x,1,2", "eye centres are not clear.*--no-align"),
        ("path,label,eye1_x,eye1_y,eye2_x,eye2_y\nf/a.png,x,1,2,9,2", "eye centres are not clear"),
        ('path,label,note\nf/a.png,x,"tall\nf/é.png,y,', "close its quotation mark"),
        ("f/a.pgn,x\nf/é.png,y", "line 1: f/a.pgn does not exist"),
        ("f/a.png Ada\nf/é.png Ada Lovelace", "line 2: more than 2 cells"),
        ("photo,mask,file,label\nf/a.png,1,f/é.png,x", "could both be the image"),
        ("PK\x03\x04", "save it as CSV"),
    ],
)
def test_an_unclear_list_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_without_alignment_the_eye_columns_are_not_read(read):
    assert summary(read("path,label,left_x\nf/a.png,x,?", align=False)) == [("a.png", "x", None)]


PATHS = ["set/Al/Al_0001.jpg", "set/Al/Al_0002.jpg", "set/Bo/Bo_0001.jpg"]


@pytest.mark.parametrize(
    ("text", "folds"),
    [
        ("path1,path2,same\nAl/Al_0001.jpg,Al_0002.jpg,1\nAl_0002,set/Bo/Bo_0001.jpg,FALSE", None),
        ("Al_0002.jpg Bo_0001.jpg 0.0\nAl_0001.jpg  Al_0002.jpg 1.0", None),
        ("1.00e+00 Al_0001 Al_0002\n0E+00 Al_0002 Bo_0001", None),
        (",is_same,img_a,img_b\n0,yes,Al_0001,Al_0002\n1,no,Al_0002,Bo_0001", None),
        ("1\t1\nAl\t1\t2\nAl\t2\tBo\t1\n", 1),
        ("1,1,,\r\nAl,1,2,\r\nAl,2,Bo,1\r\n", 1),
        ("1\nAl 1 2\nAl 2 Bo 1\n", None),
        ("10 300\nAl 1 2\nAl 2 Bo 1\n", None),
    ],
)
def test_pairs_name_images_by_the_tails_of_their_paths(read, text, folds):
    pairs = read(text, reader=read_pairs, paths=PATHS)
    assert (pairs, pairs.folds) == ([(0, 1, True), (1, 2, False)], folds)


def test_a_column_of_unknown_meaning_is_not_taken_for_same(read):
    with pytest.raises(InputError, match="path1,path2,same"):
        read("path1,path2,different\nAl_0001,Al_0002,0\nAl_0002,Bo_0001,1", reader=read_pairs, paths=PATHS)


PAIR_ROWS = [f"{n}.png,{n + 1}.png,{int(n < 4)}" for n in range(12)]


@given(st.permutations(PAIR_ROWS))
def test_the_folds_do_not_depend_on_the_order_of_the_rows_and_each_has_both_kinds(read, rows):
    paths = [f"{n}.png" for n in range(13)]
    pairs = read("\n".join(rows), reader=read_pairs, paths=paths)
    assert pairs == read("\n".join(PAIR_ROWS), reader=read_pairs, paths=paths)
    assert [pair.same for pair in pairs] == [True, False, False] * 4


PAIR_WORDS = ["path1,path2,same\n", "Al_0001,Al_0002,1\n", "Al_0002,Bo_0001,0\n", "Al_0001.jpg", "Al", *',;\t\n\r" 012']


@settings(max_examples=300)
@given(st.binary() | st.lists(st.sampled_from(PAIR_WORDS), max_size=12).map("".join))
def test_any_pair_list_gives_pairs_or_names_itself(read, content):
    try:
        assert {pair.same for pair in read(content, reader=read_pairs, paths=PATHS)} == {True, False}
    except InputError as error:
        assert str(error).startswith("list.csv")
