"""How a model's faces usually look, and how far a picture departs from that.

Two pictures that depart in the same way, by camera, framing, blur, darkness or not being faces, come out near each
other whoever they show. One odd picture beside an ordinary one is safe to judge, and two odd ones are not.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaborflow.features.kinds import Features, Gabor
from gaborflow.features.registration import Registration
from gaborflow.numerics.engine import spans

ODD, UNUSUAL = 1.0, 0.6  # of oddness, where 1 is the edge of the usual
LIKENESS_DEVIATIONS, TEXTURE_DEVIATIONS = 3.0, 4.0
LEAST_LIKENESS_SD, LEAST_TEXTURE_SD = 0.05, 0.03
A_KIND = 3  # so many people, or a twentieth of them, make a second kind of image usual too
NO_FACE = 0.3  # of the usual likeness, below which a picture is no face in this framing
FOLDS = 5

UNLIKE = "it is unlike the model's faces in its framing, pose or light, or is no face"
NOT_A_CROP = ". This model takes crops: crop a whole photograph to its face, or train on photographs"
OTHER_TEXTURE = "it is much more blurred, noisy, dark or small than the model's faces"


@dataclass(frozen=True)
class Norms:
    """The measures are a face's likeness to the template, and then the texture at each of the bank's scales."""

    template: np.ndarray  # (channels, h, w) the mean of the main view's features
    usual: np.ndarray  # (measures,)
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, kind: Features, features: np.ndarray, people: np.ndarray) -> "Norms":
        """From a sample of the training set. Each face is measured against other people's mean, as a probe will be."""
        grids = features[:, : kind.width].reshape(len(features), -1, *kind.shape[-2:])
        scales, people = kind.scales if isinstance(kind, Gabor) else 1, np.unique(people, return_inverse=True)[1]
        measures, count = np.empty((len(grids), 1 + scales)), people.max() + 1
        for fold in range(min(FOLDS, count)):
            held = people % FOLDS == fold
            measures[held] = _measures(
                Registration(grids[~held if count > 1 else held].mean(axis=0)), grids[held], scales
            )

        usual = np.median(measures, axis=0)
        deviation = 1.4826 * np.median(np.abs(measures - usual), axis=0)
        deviation = np.maximum(deviation, [LEAST_LIKENESS_SD, *[LEAST_TEXTURE_SD] * scales])
        reach = deviation * [LIKENESS_DEVIATIONS, *[TEXTURE_DEVIATIONS] * scales] * np.sqrt(1 + 3 / count)
        by_person = np.sort([np.median(measures[people == person], axis=0) for person in range(count)], axis=0)
        edge = min(max(A_KIND, count // 20), (count + 1) // 2)
        low = np.minimum(usual - reach, by_person[edge - 1] - reach / 2)
        high = np.maximum(usual + reach, by_person[-edge] + reach / 2)
        high[0] = 2  # no face is too like the template
        if count == 1:  # one person's likeness to their own mean says little of other people's
            usual[0], low[0] = 0.6 * usual[0], NO_FACE * usual[0]
        return cls(grids.mean(axis=0), usual, low, high)

    @cached_property
    def _registration(self) -> Registration:
        return Registration(self.template)

    def departures(self, features: np.ndarray) -> np.ndarray:
        """(N, measures): 0 at the usual value, and 1 at the edge of the usual range."""
        grids = features[:, : self.template.size].reshape(len(features), *self.template.shape)
        offsets = _measures(self._registration, grids, len(self.usual) - 1) - self.usual
        return np.maximum(offsets / (self.high - self.usual), offsets / (self.low - self.usual)).astype(np.float32)

    def oddness(self, features: np.ndarray) -> np.ndarray:
        return self.departures(features).max(axis=1)

    def is_no_face(self, departures: np.ndarray) -> bool:
        likeness = self.usual[0] + departures[0] * (self.low[0] - self.usual[0])
        return bool(departures[0] >= ODD and likeness < NO_FACE * self.usual[0])


def reason_for(departures: np.ndarray) -> str:
    """Why one picture is odd."""
    return UNLIKE if departures[0] >= min(ODD, departures.max()) else OTHER_TEXTURE


def both_odd(first: float, second: float) -> bool:
    """Whether two pictures of this oddness may be near each other for that reason alone."""
    return max(first, second) >= ODD and min(first, second) >= UNUSUAL


def _measures(registration: Registration, grids: np.ndarray, scales: int) -> np.ndarray:
    """The texture is the log of each scale's share of the energy: blur lowers the fine ones, and noise raises them."""
    batches = spans(len(grids), 2**13 // registration.template[0].size)
    likeness = [registration.likeness(registration.search(grids[span])[0]) for span in batches]
    by_scale = grids.reshape(len(grids), scales, grids[0].size // scales if len(grids) else 0)
    energy = np.einsum("nsd,nsd->ns", by_scale, by_scale) + 1e-30
    return np.column_stack(
        [np.concatenate([np.empty(0), *likeness]), np.log(energy / energy.sum(axis=1, keepdims=True))]
    )
