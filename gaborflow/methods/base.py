"""What every projection method shares."""

from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.linalg import lapack

from gaborflow.errors import InputError
from gaborflow.maps import Linear, Map
from gaborflow.numerics.eigen import leading, with_fixed_signs
from gaborflow.rows import Rows
from gaborflow.settings import Settings

SUPERVISED_COMPONENTS = 256  # the cap on C − 1


class Method(Settings):
    """A projection's settings, and its fit on rows that PCA has centred and reduced."""

    method: str
    components: int | None = Field(default=None, ge=1)

    labelled: ClassVar[bool] = False  # the fit reads labels
    discriminant: ClassVar[bool] = False  # it needs two people, and someone with two images
    nested: ClassVar[bool] = True  # fewer components are the leading columns of more
    searches: ClassVar[bool] = False  # it searches for neighbours, which BLAS cannot spread over the cores
    limit: ClassVar[int | None] = None  # the most samples that it accepts

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        """`people` numbers each row's person from 0, without gaps."""
        raise NotImplementedError

    def fit_with_mirrors(self, rows: Rows, people: np.ndarray, signs: np.ndarray) -> Map:
        """The fit that also sees every row times `signs`. A person's mirror images count as a class of their own."""
        mirrored = rows.lazily(partial(np.multiply, signs), rows.width)
        return self.fit(rows + mirrored, np.concatenate([people, people + people.max() + 1]))

    def most_components(self, people: np.ndarray) -> int:
        return len(people) - 1

    def check(self, people: np.ndarray) -> None:
        """Refuse, before any work, a set of samples that the method is not defined on."""
        sizes = np.bincount(people)
        if self.limit and len(people) > self.limit:
            raise InputError(
                f"{self.method} holds an N × N matrix and takes at most {self.limit:,} images, not {len(people):,}: "
                "use lpp, npp or lltsa, which have no limit"
            )
        if self.discriminant and len(sizes) < 2:
            raise InputError(f"{self.method} needs at least two people, and found one class")
        if self.discriminant and sizes.max() < 2:
            raise InputError(
                f"{self.method} needs someone with two images, and everyone has one: the default recipe works there"
            )
        if self.components and self.components > (most := self.most_components(people)):
            raise InputError(
                f"{self.method} has from 1 to {most} components on {len(people)} samples, not {self.components}"
            )

    def size(self, rows: Rows, usual: int) -> int:
        """The components to keep: as set, or else `usual`, and never more than the rows have."""
        return max(1, min(self.components or usual, rows.width))

    def supervised_size(self, rows: Rows, people: np.ndarray) -> int:
        return self.size(rows, min(int(people.max()), SUPERVISED_COMPONENTS))


def ridged(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Add ridge × the mean diagonal to the diagonal."""
    return matrix + ridge * np.trace(matrix) / len(matrix) * np.eye(len(matrix))


def solve(rows: Rows, gain: np.ndarray, cost: np.ndarray, count: int) -> Linear:
    """The `count` directions a with the largest λ in gain · a = λ · cost · a, scaled so that aᵀ cost a = 1."""
    factor, failed = lapack.dpotrf(cost, lower=True)
    if failed or (np.diag(factor) ** 2 < 1e-5 * np.diag(cost)).any():  # positive only by rounding, if at all
        raise InputError("the scatter matrix is singular: set a ridge above 0, or keep fewer PCA components")
    whitened = lapack.dsygst(gain, factor, lower=True)[0]
    vectors = leading(whitened.astype(rows.dtype), count)[1]
    return projection(rows, lapack.dtrtrs(factor, vectors, lower=True, trans=1)[0])


def projection(rows: Rows, directions: np.ndarray) -> Linear:
    """The map onto `directions`, in the rows' precision."""
    directions = with_fixed_signs(directions).astype(rows.dtype, order="C")
    return Linear(np.zeros(rows.width, rows.dtype), directions)
