"""From pairs that belong together to whole sets."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


def linked_sets(pairs: np.ndarray, strengths: np.ndarray, count: int) -> list[list[int]]:
    """The sets of numbers below `count` that the (n, 2) pairs connect, in order of their strongest pair.

    >>> linked_sets(np.array([[0, 4], [2, 3], [4, 5]]), np.array([1, 9, 2]), 6)
    [[2, 3], [0, 4, 5]]
    """
    graph = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    set_of = connected_components(graph, directed=False)[1]
    strongest_first = set_of[pairs[np.argsort(-strengths, kind="stable"), 0]]
    sets: dict[int, list[int]] = {each: [] for each in strongest_first.tolist()}
    for member in np.unique(pairs).tolist():
        sets[set_of[member]].append(member)
    return list(sets.values())
