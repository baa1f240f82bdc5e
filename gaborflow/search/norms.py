"""How a model's faces usually look, and how far a picture departs from that.

Two pictures that depart in the same way, by camera, framing, blur, darkness or not being faces, come out near each
other whoever they show. One odd picture beside an ordinary one is safe to judge, and two odd ones are not.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaborflow.features.filters import blur
from gaborflow.features.kinds import Features, Gabor
from gaborflow.features.registration import Registration
from gaborflow.numerics.engine import spans

CLEARLY_ODD, ODD, NEARLY_ODD, UNUSUAL = 1.3, 1.0, 0.85, 0.55  # of oddness, where 1 is the edge of the usual
SLIGHT = 0.3  # a departure that any two pictures may share
LIKENESS, PATCH, TEXTURE = 0, 1, slice(2, None)  # the measures
DEVIATIONS = (3.0, 3.0, 4.0)  # that the usual range of each reaches
LEAST_DEVIATION = (0.05, 0.13, 0.03)
A_KIND = 3  # so many people, or a twentieth of them, make a second kind of image usual too
NO_FACE = 0.3  # of the usual likeness, below which a picture is no face in this framing
FOLDS = 5

UNLIKE = "it is unlike the model's faces in its framing, pose or light, or is no face"
NOT_A_CROP = ". This model takes crops: crop a whole photograph to its face, or train on photographs"
COVERED = "part of the face is covered, or unlike any in the model"
OTHER_TEXTURE = "it is much more blurred, noisy, dark or small than the model's faces"


@dataclass(frozen=True)
class Norms:
    """The measures are a face's likeness to the template, its least like patch, and its texture at each scale."""

    template: np.ndarray  # (channels, h, w) the mean of the main view's features
    usual: np.ndarray  # (measures,)
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, kind: Features, features: np.ndarray, people: np.ndarray) -> "Norms":
        """From a sample of the training set. Each face is measured against other people's mean, as a probe will be."""
        grids = features[:, : kind.width].reshape(len(features), -1, *kind.shape[-2:])
        scales, people = kind.scales if isinstance(kind, Gabor) else 1, np.unique(people, return_inverse=True)[1]
        measures, count = np.empty((len(grids), 2 + scales)), people.max() + 1
        for fold in range(min(FOLDS, count)):
            held = people % FOLDS == fold
            measures[held] = _measures(
                Registration(grids[~held if count > 1 else held].mean(axis=0)), grids[held], scales
            )

        usual = np.median(measures, axis=0)
        deviation = 1.4826 * np.median(np.abs(measures - usual), axis=0)
        deviation = np.maximum(deviation, np.repeat(LEAST_DEVIATION, [1, 1, scales]))
        reach = deviation * np.repeat(DEVIATIONS, [1, 1, scales]) * np.sqrt(1 + 3 / count)
        by_person = np.sort([np.median(measures[people == person], axis=0) for person in range(count)], axis=0)
        edge = min(max(A_KIND, count // 20), (count + 1) // 2)
        low = np.minimum(usual - reach, by_person[edge - 1] - reach / 2)
        high = np.maximum(usual + reach, by_person[-edge] + reach / 2)
        high[LIKENESS], low[PATCH] = np.inf, -np.inf  # no face is too like the template
        if count == 1:  # one person's likeness to their own mean says little of other people's
            usual[LIKENESS], low[LIKENESS], high[PATCH] = 0.6 * usual[LIKENESS], NO_FACE * usual[LIKENESS], np.inf
        return cls(grids.mean(axis=0), usual, low, high)

    @cached_property
    def _registration(self) -> Registration:
        return Registration(self.template)

    def departures(self, features: np.ndarray) -> np.ndarray:
        """(N, measures): 0 at the usual value, and 1 at the edge of the usual range."""
        grids = features[:, : self.template.size].reshape(len(features), *self.template.shape)
        offsets = _measures(self._registration, grids, len(self.usual) - 2) - self.usual
        return np.maximum(offsets / (self.high - self.usual), offsets / (self.low - self.usual)).astype(np.float32)

    def oddness(self, features: np.ndarray) -> np.ndarray:
        return self.departures(features).max(axis=1)

    def is_no_face(self, departures: np.ndarray) -> bool:
        likeness = self.usual[LIKENESS] + departures[LIKENESS] * (self.low - self.usual)[LIKENESS]
        return bool(departures[LIKENESS] >= ODD and likeness < NO_FACE * self.usual[LIKENESS])


def reason_for(departures: np.ndarray) -> str:
    """Why one picture is odd."""
    if departures[LIKENESS] >= min(ODD, departures.max()):
        return UNLIKE
    return COVERED if departures.argmax() == PATCH else OTHER_TEXTURE


def both_odd(first: float, second: float) -> bool:
    """Whether two pictures of this oddness may be near each other for that reason alone."""
    return min(first, second) >= UNUSUAL and first + second >= ODD + UNUSUAL


def leeway(first: np.ndarray, second: np.ndarray) -> float:
    """The share of a pair's threshold that is left once two pictures depart in the same way, even slightly."""
    shared = float(np.sqrt(np.maximum(first, 0) * np.maximum(second, 0)).max())
    return min(1, (ODD - shared) / (ODD - SLIGHT))


def attracts(image: float, probe: float) -> bool:
    """The same of a gallery's image, which must be nearly odd: harsh light on a probe alone keeps its name."""
    return image >= NEARLY_ODD and both_odd(image, probe)


def _measures(registration: Registration, grids: np.ndarray, scales: int) -> np.ndarray:
    """Blur lowers the fine scales' share of the energy, noise raises it, and a cover leaves an unlike patch."""
    measures = np.empty((len(grids), 2 + scales))
    for span in spans(len(grids), 2**13 // registration.template[0].size):
        found = registration.search(grids[span])
        count, height, width = found.energies.shape
        middle = blur(found.energies, 1.0)[:, height // 5 : height - height // 5, width // 5 : width - width // 5]
        by_scale = np.square(grids[span].reshape(count, scales, -1)).sum(axis=2) + 1e-30
        measures[span, LIKENESS] = found.likeness
        measures[span, PATCH] = np.log(middle.max(axis=(1, 2)) + 1e-30)
        measures[span, TEXTURE] = np.log(by_scale / by_scale.sum(axis=1, keepdims=True))
    return measures
