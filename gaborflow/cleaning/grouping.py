"""Sorting unlabelled faces by person.

The surest matches are joined first. They show how one person's images vary, so the projection is fitted to them as if
they were labels, and in the space that it gives, less obvious matches become sure in their turn.
"""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist

from gaborflow.cleaning.likeness import Reference, cosines, embedded, likeness, sums_by_person
from gaborflow.evaluation.doubts import best_by_chance
from gaborflow.evaluation.hold_out import DETAIL_DISTANCES
from gaborflow.fitting import Faces, Fit
from gaborflow.methods.whitening import Wccn
from gaborflow.numerics.engine import spans
from gaborflow.rows import Rows
from gaborflow.search.distances import unit
from gaborflow.search.neighbours import neighbours

MARGINS = (1.8, 1.0, 0.4, 0.0)  # for each fit in turn, how far above chance a likeness must be to join two groups
SIZE_MARGIN = 0.6  # more for each e-fold of the smaller group, since the means of one person's faces agree ever better
CANDIDATES = 10  # the nearest groups, which are all that a group may join in one fit
MUCH_LARGER = 8
SMALL_PILE = 100
NEAR = 0.55  # of the distance between a small pile's farther faces, within which two are one person
RIDGE_FACES = 15  # a few faces are whitened less, since that would leave them all equally far apart


def group(fit: Fit) -> np.ndarray:
    """(N,) a group's number for each of the fit's faces. Those that have one label already stay together."""
    faces = fit.faces
    groups = _by_detail(fit) if len(faces) <= SMALL_PILE else faces.people
    ridge = max(Wccn().ridge, RIDGE_FACES / (len(faces) + len(fit.background or ())))
    recipe = fit.recipe.model_copy(update={"projection": Wccn(ridge=ridge)})
    for margin in MARGINS:
        taught = replace(fit, recipe=recipe, faces=_labelled(faces, groups))
        taught.share_pca(fit)
        rows = embedded(taught, np.arange(len(faces)))
        mean = rows.mean(axis=0)  # with a background, all of the pile's faces may lie to one side
        for span in spans(len(rows), 4096):
            rows[span] = unit(rows[span] - mean)
        reference = Reference.of(rows, groups, np.argsort(faces.pictures, kind="stable"))
        rows = sums_by_person(rows, groups)
        groups = _joined(rows, np.bincount(groups), reference, margin)[groups]
    return groups


def _labelled(faces: Faces, groups: np.ndarray) -> Faces:
    return replace(faces, labels=tuple(map(str, range(groups.max() + 1))), people=groups)


def _by_detail(fit: Fit) -> np.ndarray:
    """A start that needs no fit. Among a few people, most likenesses are too low, since the reference is themselves."""
    rows = Fit(fit.recipe, fit.faces, learns=False).embedding(fit.faces.features.load())
    _, first = np.unique(fit.faces.people, return_index=True)
    distances = pdist(rows[first], "cosine")
    cut = min(max(DETAIL_DISTANCES), NEAR * np.quantile(distances, 0.9))
    return fcluster(linkage(distances, "average"), cut, "distance")[fit.faces.people] - 1


def _joined(sums: np.ndarray, sizes: np.ndarray, reference: Reference, margin: float) -> np.ndarray:
    """The new number of each group, given the sum of its faces, once no two are alike enough to join."""
    numbers = np.arange(len(sums))
    lengths, centres = np.linalg.norm(sums, axis=1), unit(sums)
    pairs = _candidates(centres)
    while len(pairs):
        levels, (first, second) = reference.levels(centres), pairs.T
        # A loose group's centre is near everything that its faces share, such as a pose, so it counts for less.
        tightness = np.sqrt(lengths / sizes)
        scores = likeness(cosines(centres, first, centres, second), levels[first], levels[second])
        scores *= tightness[first] * tightness[second]
        bar = best_by_chance(len(centres)) + margin + SIZE_MARGIN * np.log(sizes[pairs].min(axis=1))
        if not (scores > bar).any():
            break
        merged = _merge(sizes, pairs[scores > bar], scores[scores > bar])
        centres *= lengths[:, None]
        centres = sums_by_person(centres, merged)
        lengths, centres = np.linalg.norm(centres, axis=1), unit(centres)
        numbers, sizes = merged[numbers], np.bincount(merged, sizes)
        pairs = _distinct(merged[pairs[scores > bar / 2]])
    return numbers


def _candidates(centres: np.ndarray) -> np.ndarray:
    if len(centres) < 2:
        return np.empty((0, 2), int)
    index = neighbours(Rows.of(centres), CANDIDATES).index
    pairs = np.column_stack([np.repeat(np.arange(len(index)), index.shape[1]), index.ravel()])
    return _distinct(pairs[pairs[:, 1] >= 0])


def _distinct(pairs: np.ndarray) -> np.ndarray:
    """(n, 2) each pair of two different groups, once."""
    low, high = pairs.min(axis=1), pairs.max(axis=1)
    codes = np.unique((low << 32 | high)[low < high])
    return np.column_stack([codes >> 32, codes & 0xFFFFFFFF])


def _merge(sizes: np.ndarray, pairs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """New numbers for the groups. Two that are each other's best join.

    A much smaller group whose best is one of the two joins as well, or a large group would need a round for each face.
    """
    ends = pairs[np.argsort(-scores, kind="stable")]
    groups, first = np.unique(ends.ravel(), return_index=True)
    own = np.arange(len(sizes))
    best = own.copy()
    best[groups] = ends[:, ::-1].ravel()[first]
    mutual = best[best] == own
    leader = np.where(mutual, np.minimum(own, best), own)
    joins = mutual | (mutual[best] & (sizes[best] >= MUCH_LARGER * sizes))
    return np.unique(np.where(joins, leader[best], own), return_inverse=True)[1]
