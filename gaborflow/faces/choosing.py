"""Which face in each of a person's photographs is theirs."""

from collections.abc import Callable, Sequence

import numpy as np

from gaborflow.errors import InputError
from gaborflow.faces import alignment
from gaborflow.faces.decoding import OpenPicture
from gaborflow.faces.detection import Detection
from gaborflow.faces.finder import FaceFinder
from gaborflow.search.distances import unit

REFERENCES = 12  # of a person's photographs, with the fewest faces first, that the others are compared with
PROMINENCE = 0.04  # what a unit of it is worth in similarity: it only settles near ties
ROUNDS = 3

Photograph = tuple[Callable[[], OpenPicture], Sequence[Detection]]
"""How to open it, and its faces, the most prominent first."""


def own_faces(finder: FaceFinder, photographs: Sequence[Photograph]) -> list[int]:
    """For each photograph, the number of the face that best matches the person's other photographs."""
    crowded = [n for n, (_, faces) in enumerate(photographs) if len(faces) > 1]
    chosen = [0] * len(photographs)
    if not crowded or len(photographs) == 1:
        return chosen
    references = sorted(range(len(photographs)), key=lambda n: len(photographs[n][1]))[:REFERENCES]
    seen = {n: _described(finder, *photographs[n]) for n in dict.fromkeys(references + crowded)}

    def best(number: int, settled: bool) -> int:
        """At first any face of another photograph may be the person's."""
        vectors, prominence = seen[number]
        others = [seen[n][0][[chosen[n]]] if settled else seen[n][0] for n in references if n != number]
        similarity = np.mean([(vectors @ each.T).max(axis=1) for each in others], axis=0)
        return int(np.argmax(similarity + PROMINENCE * prominence))

    for number in range(ROUNDS):
        for each in crowded:
            chosen[each] = best(each, settled=number > 0)
    return chosen


def _described(
    finder: FaceFinder, open_picture: Callable[[], OpenPicture], faces: Sequence[Detection]
) -> tuple[np.ndarray, np.ndarray]:
    """Each face's difference from the mean face, at unit length, and its prominence."""
    try:
        picture = open_picture()
        residuals = finder.registration(alignment.features_at(alignment.patches(picture, faces), faces))
    except InputError:  # it has changed since its faces were found, which a later stage reports
        return np.zeros((len(faces), alignment.VIEW.width), np.float32), -np.arange(len(faces))
    cells = residuals.reshape(len(faces), len(finder.template), -1)
    vectors = unit((cells - cells.mean(axis=2, keepdims=True)).reshape(len(faces), -1))
    return vectors, np.array([face.prominence(picture.size) for face in faces])
