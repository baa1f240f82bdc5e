import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaborflow import InputError
from gaborflow_storage.sources.label_rules import clues_of, label_by_path

PEOPLE = ["Ada", "Bob", "Cy", "Val", "Eve", "Fay"]


def labels_of(paths, pattern=None, archive=False):
    labels = label_by_path(clues_of(paths, pattern), paths, pattern, archive).labels
    return labels and list(labels)


def laid_out(layout, people=PEOPLE):
    """Paths, and whom they show. p is the person, n their number, s the shot, and h a half of the shots."""
    shots = [(person, n, shot) for n, person in enumerate(people) for shot in range(4)]
    paths = [
        layout.format(
            p=person, n=n, s=shot, h=shot % 2, split=["train", "val"][shot % 2], group=["staff", "guests"][n % 2]
        )
        for person, n, shot in shots
    ]
    return paths, [person for person, _, _ in shots]


@pytest.mark.parametrize(
    "layout",
    [
        "{p}/{s}.jpg",
        "my set/{group}/{p}/{s}.jpg",
        "{p}/session{h}/{s}.jpg",
        "{p}/Day {h}/cam_a/{s}.jpg",
        "{p}/2024-0{h}-1{n}/{s}.jpg",
        "{p}/images/{s}.jpg",
        "{p}/{split}/{s}.jpg",
        "{split}/{p}/{s}.jpg",
        "session{h}/{p}/{s}.jpg",
        "subset{h}/{p}/{s}.jpg",
        "{group}/{p}/video{s}/1.jpg",
        "{split}/{p}_000{s}.jpg",
        "dataset/{split}/images/{p}_000{s}.jpg",
        "{p}/{p}_000{s}.jpg",
        "{p}/{split}_000{s}.jpg",
    ],
)
def test_labels_are_the_people_and_never_sessions_or_splits(layout):
    paths, people = laid_out(layout)
    assert labels_of(paths) == people


@pytest.mark.parametrize("layout", ["{p}/{s}.jpg", "set/{p}/day{h}/{s}.jpg", "{p}/holiday_000{s}.jpg"])
def test_a_single_persons_subfolder_is_one_person(layout):
    assert labels_of(laid_out(layout, ["Ada"])[0]) == ["Ada"] * 4


@pytest.mark.parametrize(
    ("paths", "people"),
    [
        laid_out("{p}/{h}/{s}.jpg"),
        laid_out("set/{p}/{h}/{s}.jpg", ["Ada", "Bob"]),
        laid_out("{p}/x{n}{h}Qz/{s}.jpg"),
        laid_out("{p}/{p}_{h}/{s}.jpg", ["Ada", "Bob"]),
        laid_out("room{h}/{p}/{s}.jpg"),
        laid_out("{group}/{p}_000{s}.jpg"),
        (["Ada/1.jpg", "Ada/wedding/2.jpg", "Bob/1.jpg"], ["Ada", "Ada", "Bob"]),
        (["Ada/day1/1.jpg", "Ada/wedding/2.jpg", "Bob/1.jpg"], ["Ada", "Ada", "Bob"]),
        (["Ada/day1/party_0001.jpg", "Ada/day2/beach_0001.jpg"], ["Ada", "Ada"]),
        (["Ada/party_0001.jpg", "Ada/beach_0001.jpg"], ["Ada", "Ada"]),
    ],
)
def test_a_tree_with_two_readings_is_refused_and_one_of_its_options_gives_the_people(paths, people):
    with pytest.raises(InputError, match="two ways") as refusal:
        labels_of(paths)
    patterns = [shlex.split(each)[0] for each in re.findall(r"--label-pattern ('.*?')", str(refusal.value))]
    assert sorted(labels_of(paths, pattern) == people for pattern in patterns) == [False, True]
    assert "Ada: " in str(refusal.value)


def test_many_names_that_recur_in_a_few_folders_are_people():
    paths, people = laid_out("room{h}/{p}/{s}.jpg", [f"s{n}" for n in range(10)])
    assert labels_of(paths) == people


def test_splits_full_of_numbered_files_are_nobody():
    assert labels_of(laid_out("{split}/{n}{s}.jpg")[0]) is None


def test_the_one_folder_of_an_archive_is_not_a_person():
    paths, people = laid_out("my set/{p}_000{s}.jpg")
    assert labels_of(paths, archive=True) == people
    assert labels_of(["set/all.jpg", "set/Ada/1.jpg", "set/Bob/1.jpg"]) == [None, "Ada", "Bob"]


WORDS = st.sampled_from(["Ada", "Bob", "train", "day1", "0", "/", "/", "/", "_0001.jpg", "m-001-07.", "subject1.", "("])


@settings(max_examples=300)
@given(
    st.lists(st.lists(WORDS, min_size=1, max_size=7).map("".join) | st.text(min_size=1), min_size=1, max_size=5),
    st.none() | st.text("()[]*+?\\|^$.ad/{}1", max_size=6),
)
def test_any_names_give_labels_in_any_order_or_name_the_option(paths, pattern):
    def by_path(paths):
        try:
            return dict(zip(paths, labels_of(paths, pattern) or [None] * len(paths), strict=True))
        except InputError as error:
            assert "--label-pattern" in str(error)
            return {}

    labels = by_path(paths)
    assert all(label is None or label in path for path, label in labels.items())
    assert by_path(paths[::-1]) == labels
