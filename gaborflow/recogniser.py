"""The whole recogniser as a scikit-learn classifier."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from gaborflow.errors import InputError
from gaborflow.faces.decoding import OpenPicture, Picture, as_pictures
from gaborflow.labels import canonical
from gaborflow.model import Sighting, probe_batches
from gaborflow.numerics.engine import Threads
from gaborflow.recipe import load_recipe
from gaborflow.training import fit


@dataclass(eq=False, repr=False)
class Recogniser(ClassifierMixin, BaseEstimator):
    """`gaborflow.fit` as a classifier of pictures, by the most prominent face in each.

    `recipe`, `detector` and `background` are as for `fit`, and `overrides` are KEY=VALUE changes to the recipe.
    `predict` gives the nearest person, unless `stranger` is set: a face that the model does not name then gets that.
    After `fit`, `model_` is the `Model`.

    >>> from gaborflow.synthetic import synthetic_face, synthetic_faces
    >>> images, _ = synthetic_faces(people=4, each=3)
    >>> recogniser = Recogniser(stranger=-1).fit(images, np.repeat([10, 20, 30, 40], 3))
    >>> recogniser.predict([synthetic_face(2, shot=9), synthetic_face(99, shot=0)])
    array([20, -1])
    """

    recipe: str = "default"
    overrides: Sequence[str] = ()
    detector: str = "auto"
    background: tuple[Iterable[Picture], Iterable[object]] | None = None
    stranger: object = None

    def fit(self, X: Any, y: ArrayLike) -> Self:
        labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        with warnings.catch_warnings():  # a gallery may well have one picture of most people
            warnings.filterwarnings("ignore", "The number of unique classes")
            check_classification_targets(labels)
        classes = np.unique(labels)
        if self.stranger is not None and self.stranger in classes.tolist():
            raise InputError(f"stranger={self.stranger!r} is also a person's label: choose another")
        recipe = load_recipe(self.recipe, [self.overrides] if isinstance(self.overrides, str) else self.overrides)
        self.model_ = fit(_pictures(X), labels, recipe, detector=self.detector, background=self.background)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """A label for each picture, of the labels' own type wherever that can hold `stranger`."""
        check_is_fitted(self)
        pictures, engine = list(enumerate(_pictures(X))), Threads()
        batches = [pictures[span] for span in probe_batches(len(pictures), engine.slots)]
        numbers = np.concatenate(list(engine.map(self._predict_batch, batches)))
        if self.stranger is None:
            if (numbers < 0).any():
                raise InputError(f"image {np.argmin(numbers)}: no face was found; set stranger to get that instead")
            return self.classes_[numbers]
        answers = np.array([*self.classes_.tolist(), self.stranger], object)
        alike = np.asarray(self.stranger).dtype.kind.replace("u", "i") == self.classes_.dtype.kind.replace("u", "i")
        return (np.array(answers.tolist()) if alike else answers)[numbers]

    def _predict_batch(self, pictures: list[tuple[int, Picture]]) -> np.ndarray:
        """Each one's number in `classes_`, or −1."""
        numbers = {canonical(str(label)): number for number, label in enumerate(self.classes_)}
        found = []
        for (answer,) in self.model_.identify_seen([self._main_face(*each) for each in pictures], top=1):
            nearest = answer.matches[0].label if answer.matches else None
            label = nearest if self.stranger is None else answer.label
            found.append(-1 if label is None else numbers[canonical(label)])
        return np.array(found)

    def _main_face(self, number: int, picture: Picture) -> list[Sighting]:
        try:
            return self.model_.look(OpenPicture(picture))[:1]
        except InputError as error:
            raise InputError(f"image {number}: {error}") from None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def _pictures(X: Any) -> list[Picture]:
    """scikit-learn takes the first axis for the samples, so a two-dimensional array is a table and no image."""
    if issparse(X):
        raise InputError("sparse input is not supported: give pictures")
    if (isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "iuf") or getattr(X, "ndim", None) == 2:
        raise InputError(f"X has shape {X.shape}. Reshape your data to (N, height, width), or give a list of pictures")
    if not (pictures := as_pictures(X)):
        raise InputError("X has no pictures")
    return pictures
