"""A large set's covariance sums, kept from run to run so that PCA reads only the images that came and went."""

from dataclasses import dataclass

import numpy as np

from gaborflow.archive import pack, pack_chain, unpack, unpack_chain
from gaborflow.fitting import Fit
from gaborflow.maps import Chain
from gaborflow.numerics import pca
from gaborflow.numerics.engine import SERIAL
from gaborflow.numerics.mirror import Subspace
from gaborflow.numerics.moments import Moments, accumulate, empty_moments
from gaborflow.rows import Rows
from gaborflow_storage.key_index import ABSENT, KeyIndex
from gaborflow_storage.workspace.cache import recall, remember
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.stores.places import Places, locate
from gaborflow_storage.workspace.stores.segments import Family

DRIFT = 0.1  # the share of a set that may change before its template, which the sums depend on, is made anew


@dataclass(frozen=True)
class _Update:
    """An earlier run's sums, and the rows to add to them and to take out."""

    moments: list[Moments]
    came: Places
    went: Places
    churn: int  # the rows changed since the sums were last made whole: rounding errors add up with it


@dataclass(frozen=True)
class CovarianceSums:
    keys: np.ndarray  # of the rows that are summed
    url: str
    registration: Chain  # of those rows
    update: _Update | None

    @classmethod
    def take(cls, workspace: Workspace, family: str, keys: np.ndarray, fit: Fit, name: str) -> "CovarianceSums":
        """The sums under `name` if they are worth updating, and otherwise a fresh start."""
        recipe, url = fit.recipe, workspace.stage(name)
        halves = 1 + recipe.mirror
        summed = pca.route(len(keys), fit.faces.features.width, recipe.pca.components, halves) == "covariance"
        if summed and (found := recall(url)):
            meta, arrays = found
            came, went = _surplus(keys, arrays["keys"]), _surplus(arrays["keys"], keys)
            churn = meta["churn"] + len(came) + len(went)
            worth_it = churn < len(keys) * (DRIFT if recipe.registration else 1)
            segments = Family.scan(workspace.family(family)).segments if worth_it else []
            added, removed = locate(came, segments), locate(went, segments)
            if worth_it and not (added.missing.any() or removed.missing.any()):
                moments = [unpack(str(n), Moments, arrays).copy() for n in range(halves)]
                update = _Update(moments, added, removed, churn)
                return cls(keys, url, unpack_chain(arrays), update)
        return cls(keys, url, fit.registration, None)

    def moments(self, rows: Rows, subspaces: tuple[Subspace, ...]) -> list[Moments]:
        """The sums of the set's registered `rows`, which are also stored for the next run."""
        if update := self.update:
            moments = update.moments
            for places, sign in ((update.came, 1), (update.went, -1)):
                changed = places.features(rows.width, rows.engine if len(places) > 4096 else SERIAL)
                accumulate(moments, changed.lazily(self.registration, rows.width), subspaces, sign)
        else:
            moments = accumulate(empty_moments(rows, subspaces), rows, subspaces)
        arrays = {name: array for n, each in enumerate(moments) for name, array in pack(str(n), each).items()}
        arrays |= pack_chain(self.registration) | {"keys": self.keys}
        remember(self.url, {"churn": update.churn if update else 0}, arrays)
        return moments


def _surplus(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each key as many times as it is among these more than among the others."""
    index = KeyIndex(keys)
    found = index.find(others)
    extra = np.bincount(index.last, minlength=len(keys)) - np.bincount(found[found != ABSENT], minlength=len(keys))
    return np.repeat(keys, np.maximum(extra, 0))
