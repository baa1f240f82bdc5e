"""From pictures to a whole model, in memory. A run's stages do the same with a cache and a cluster."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike, fspath, path
from typing import Any

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.hold_out import Calibrated, calibrate, set_aside
from gaborflow.faces import choosing
from gaborflow.faces.alignment import template_of
from gaborflow.faces.decoding import OpenPicture, Picture, about_image, as_pictures
from gaborflow.faces.finder import FaceFinder
from gaborflow.faces.framing import Eyes, hash_of_frame
from gaborflow.faces.selection import SAMPLE, TEMPLATE_FACES, are_photographs, detector_named, mean_face_samples
from gaborflow.features.views import Views
from gaborflow.fitting import Faces, Fit
from gaborflow.labels import number_people
from gaborflow.model import Model
from gaborflow.numerics.engine import Threads, spans, spread_over
from gaborflow.recipe import Recipe, load_recipe
from gaborflow.rows import Rows
from gaborflow.search.gallery import Images


def fit(
    images: Iterable[Picture],
    labels: Iterable[object],
    recipe: str | Recipe = "default",
    *,
    detector: str = "auto",
    background: tuple[Iterable[Picture], Iterable[object]] | None = None,
) -> Model:
    """The model that `gaborflow train` would make of these pictures, with no workspace.

    `background` is the images and the labels of other people. A photograph in which no face is found is left out.

    >>> from gaborflow.synthetic import synthetic_face, synthetic_faces
    >>> model = fit(*synthetic_faces(people=4, each=3))
    >>> [answer.label for answer in model.identify([synthetic_face(2, shot=9), synthetic_face(99, shot=0)])]
    ['synthetic-02', None]
    """
    recipe = load_recipe(recipe) if isinstance(recipe, str) else recipe
    sets = [_labelled(images, labels), *([_labelled(*background)] if background else [])]
    check_trainable(recipe, number_people(sets[0][1])[1])
    finder = _finder([pictures for pictures, _ in sets], detector)
    recipe = recipe.sized(_open(sets[0][0], 0).size).for_faces(aligned=finder is not None)
    faces, *others = (_described(recipe.stored_views, finder, *each) for each in sets)
    teachers, outsiders = set_aside(others[0]) if others else (None, None)
    fitted = Fit.of(recipe, faces, teachers)
    return assemble(fitted, calibrate(fitted, outsiders), finder is not None, finder, {})


def check_trainable(recipe: Recipe, people: np.ndarray) -> None:
    """Refuse, before any work, a set that the recipe is not defined on."""
    fewest = 2 if recipe.reduces and not recipe.normalises else 1
    if len(people) < fewest:
        raise InputError(f"training with this recipe needs at least {fewest} image(s), and found {len(people)}")
    if recipe.learns_from(people.max() + 1):
        recipe.projection.check(people)
        if recipe.mirror and (limit := recipe.projection.limit) and 2 * len(people) > limit:
            raise InputError(
                f"with their mirror images, {len(people):,} images are over the {limit:,} that "
                f"{recipe.projection.method} takes: set mirror=false"
            )


def assemble(
    fitted: Fit, calibrated: Calibrated, aligned: bool, finder: FaceFinder | None, provenance: Mapping[str, Any]
) -> Model:
    """The model of a fit, with every face's embedding as its gallery."""
    images = replace(fitted.gallery.images, oddness=fitted.oddness)
    return Model(
        recipe=fitted.recipe.model_dump(mode="json"),
        aligned=aligned,
        finder=finder,
        embedding=fitted.embedding,
        gallery=replace(fitted.gallery, images=images).with_index(),
        calibration=calibrated.calibration,
        norms=fitted.norms,
        hold_out=calibrated.hold_out,
        provenance=provenance,
    )


def _labelled(images: Iterable[Picture], labels: Iterable[object]) -> tuple[list[Picture], list[str]]:
    pictures, names = as_pictures(images), [str(label) for label in labels]
    if len(pictures) != len(names) or not names:
        raise InputError(f"give a label for each image, and at least one: found {len(pictures)} and {len(names)}")
    return pictures, names


def _open(pictures: Sequence[Picture], number: int) -> OpenPicture:
    with about_image(number):
        return OpenPicture(pictures[number])


def _evenly(pictures: Sequence[Picture], count: int) -> Iterable[OpenPicture]:
    return (_open(pictures, n) for n in spread_over(len(pictures), count))


def _finder(sets: list[list[Picture]], name: str) -> FaceFinder | None:
    if name == "none" or (name == "auto" and not any(are_photographs(_evenly(each, SAMPLE)) for each in sets)):
        return None
    detector = detector_named(name)
    _, samples = mean_face_samples(detector, _evenly([picture for each in sets for picture in each], TEMPLATE_FACES))
    return FaceFinder(detector, template_of(samples))


def _own_eyes(finder: FaceFinder, pictures: list[Picture], people: np.ndarray) -> dict[int, Eyes | None]:
    found = list(Threads().map(lambda n: finder.find(_open(pictures, n)), range(len(pictures))))
    eyes: dict[int, Eyes | None] = {}
    for person in range(people.max() + 1):
        theirs = [n for n in np.flatnonzero(people == person).tolist() if found[n]]
        chosen = choosing.own_faces(finder, [(partial(_open, pictures, n), found[n]) for n in theirs])
        eyes |= {n: found[n][face].eyes for n, face in zip(theirs, chosen, strict=True)}
    if not eyes:
        raise InputError('no face was found in any image: if they are crops, give detector="none"')
    return dict(sorted(eyes.items()))


def _described(views: Views, finder: FaceFinder | None, pictures: list[Picture], labels: list[str]) -> Faces:
    eyes = _own_eyes(finder, pictures, number_people(labels)[1]) if finder else dict.fromkeys(range(len(pictures)))
    numbers = list(eyes)
    features, hashes = np.empty((len(numbers), views.width), np.float32), np.empty(len(numbers), np.uint64)

    def describe(span: slice) -> None:
        faces = []
        for n in numbers[span]:
            with about_image(n):
                faces += views.read(OpenPicture(pictures[n]), [eyes[n]])
        features[span], hashes[span] = views.extract(faces), [int(hash_of_frame(frames[0]), 16) for frames in faces]

    list(Threads().map(describe, spans(len(numbers), 32)))
    names = [path.abspath(fspath(each)) if isinstance(each := pictures[n], str | PathLike) else "" for n in numbers]
    images = Images.of([f"{each:016x}" for each in hashes.tolist()], names)
    return Faces(Rows.of(features), *number_people(labels[n] for n in numbers), hashes, images)
