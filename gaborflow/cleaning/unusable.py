"""Images that are no faces, or too poor to recognise."""

from typing import NamedTuple

import numpy as np

from gaborflow.cleaning.labels import RECOGNISED, Standing
from gaborflow.evaluation.doubts import best_by_chance
from gaborflow.fitting import NORM_FACES, Fit
from gaborflow.search.norms import ODD, OTHER_TEXTURE, Norms, reason_for

VERY_ODD = 1.5 * ODD
CLEAR_LEAD = 2.0  # of likeness above chance, at which a face is recognised as someone else

UNLIKE = "it may be no face, or it is framed, turned or lit very differently from the others"
DEGRADED = "it is much more blurred, noisy, dark or small than the others"


class Poor(NamedTuple):
    unrecognisable: np.ndarray  # (N,) odd enough to be like nobody, whether or not its label is right
    reasons: dict[int, str]  # by row number, for those that are worth removing, the oddest first


def poor_faces(fit: Fit, found: Standing) -> Poor:
    """An odd face that is recognised all the same is usable. Copies of one logo recognise each other, and are not."""
    faces, sample = fit.faces, fit.faces.sample(NORM_FACES)
    norms = Norms.of(fit.recipe.features, faces.features.take(sample), faces.people[sample])
    departures = np.concatenate(list(faces.features.map(norms.departures)))
    oddness, no_face = departures.max(axis=1), np.array([norms.is_no_face(each) for each in departures])
    recognised = (found.own > RECOGNISED) | (found.to_rival > best_by_chance(len(faces.labels)) + CLEAR_LEAD)
    unrecognisable = no_face | ((oddness >= ODD) & ~recognised)
    rows = np.flatnonzero(no_face | (unrecognisable & ((oddness >= VERY_ODD) | found.outcast)))
    rows = rows[np.argsort(-oddness[rows], kind="stable")]
    reasons = {row: DEGRADED if reason_for(departures[row]) == OTHER_TEXTURE else UNLIKE for row in rows.tolist()}
    return Poor(unrecognisable, reasons)
