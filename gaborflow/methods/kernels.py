"""PCA and LDA in the feature space of a Gaussian kernel."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from gaborflow.maps import Basis, Linear, Map
from gaborflow.methods.base import Method
from gaborflow.methods.lda import Lda
from gaborflow.numerics.eigen import leading
from gaborflow.numerics.kernel import Kernel, gaussian
from gaborflow.numerics.pca import fit_pca
from gaborflow.rows import Rows

USUAL_COMPONENTS = 1024


class Kernelised(Method):
    """The kernel is exp(−distance² / t), where t is `width` times the mean squared distance between samples.

    The feature space is the span of `landmarks` samples (Nyström's method). With no more samples than that it is exact.
    """

    width: float = Field(default=2.0, ge=0.01, le=100)
    landmarks: int = Field(default=2048, ge=2, le=8192)

    def principal_components(self, rows: Rows, count: int) -> tuple[Kernel, np.ndarray]:
        """The map onto the leading components in the feature space, and their variances."""
        chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), self.landmarks), replace=False)
        landmarks = rows.take(np.sort(chosen))
        precise = landmarks.astype(np.float64)
        width = self.width * 2 * float(precise.var(axis=0).sum()) or 1.0
        values, vectors = leading(gaussian(precise, precise, width), len(landmarks))
        kept = values > 10 * np.finfo(rows.dtype).eps * values[0]
        orthonormal = (vectors[:, kept] / np.sqrt(values[kept])).astype(rows.dtype)
        lift = Kernel(landmarks, np.array(width), orthonormal, np.zeros(kept.sum(), rows.dtype))
        basis = fit_pca(rows.apply(lift), count)
        assert isinstance(basis, Basis)
        return _followed_by(lift, basis), basis.variances


class KernelPca(Kernelised):
    """Kernel PCA (Schölkopf, Smola and Müller, 1998), optionally of unit variance."""

    method: Literal["kernel-pca"] = "kernel-pca"
    whiten: bool = False

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        kernel, variances = self.principal_components(rows, self.components or USUAL_COMPONENTS)
        scale = 1 / np.sqrt(variances) if self.whiten else np.ones_like(variances)
        return replace(kernel, matrix=kernel.matrix * scale, offset=kernel.offset * scale)


class KernelLda(Kernelised, Lda):
    """Kernel Fisherfaces (Yang, 2002): kernel PCA, and then LDA with a ridge."""

    method: Literal["kernel-lda"] = "kernel-lda"  # type: ignore[assignment]

    def fit(self, rows: Rows, people: np.ndarray) -> Map:
        kernel, _ = self.principal_components(rows, max(self.components or 0, USUAL_COMPONENTS))
        discriminants = super().fit(rows.apply(kernel), people)
        assert isinstance(discriminants, Linear)
        return _followed_by(kernel, discriminants)


def _followed_by(kernel: Kernel, linear: Linear) -> Kernel:
    return replace(kernel, matrix=kernel.matrix @ linear.matrix, offset=(kernel.offset + linear.mean) @ linear.matrix)
