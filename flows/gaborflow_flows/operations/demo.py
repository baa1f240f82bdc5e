"""The demo's synthetic gallery and probes."""

from pathlib import Path
from typing import NamedTuple

from PIL import Image

from gaborflow.errors import InputError
from gaborflow.synthetic import synthetic_face, synthetic_faces
from gaborflow_storage.locations import absolute
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.registry import Registry, open_model

PEOPLE, SHOTS, STRANGERS = 20, 5, 10


class Answers(NamedTuple):
    known: int
    right: int
    strangers: int
    rejected: int


def draw_gallery(folder: Path, workspace: str | None) -> None:
    """A folder for each synthetic person. A workspace with a real model, which the demo's would replace, is refused."""
    current = Registry.read(Workspace(absolute(workspace))).current if workspace else None
    if current and not current.source["url"].endswith(folder.name):
        raise InputError(f"{workspace} has a model of your own: give the demo another workspace")
    for n, (image, label) in enumerate(zip(*synthetic_faces(PEOPLE, SHOTS), strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / label / f"{n % SHOTS + 1}.png")


def ask(model_url: str) -> Answers:
    """Identify two new pictures of each person, and of some strangers."""
    people = [person for person in range(1, PEOPLE + STRANGERS + 1) for _ in range(2)]
    found = open_model(model_url).identify([synthetic_face(person, SHOTS + n % 2) for n, person in enumerate(people)])
    right = sum(identity.label == f"synthetic-{person:02}" for person, identity in zip(people, found, strict=True))
    return Answers(2 * PEOPLE, right, 2 * STRANGERS, sum(identity.label is None for identity in found[2 * PEOPLE :]))
