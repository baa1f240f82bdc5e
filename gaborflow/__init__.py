"""Face recognition by Gabor wavelets and subspace learning: the mathematics.

Names are imported on first use, so that applying a model never pays for scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gaborflow.errors import GaborflowError, InputError
    from gaborflow.estimators import (
        LDA,
        LLE,
        LLTSA,
        LPP,
        LSDA,
        LTSA,
        MDS,
        NNDA,
        NPP,
        PCA,
        WCCN,
        GaborFeatures,
        HessianLLE,
        Isomap,
        KernelLDA,
        KernelPCA,
        LaplacianEigenmaps,
        RobustLLE,
    )  # fmt: skip
    from gaborflow.features.bank import GaborBank
    from gaborflow.model import Model
    from gaborflow.recipe import Recipe, load_recipe
    from gaborflow.recogniser import Recogniser
    from gaborflow.training import fit

__version__ = "0.2.0"

__all__ = [
    "LDA", "LLE", "LLTSA", "LPP", "LSDA", "LTSA", "MDS", "NNDA", "NPP", "PCA", "WCCN",
    "GaborBank", "GaborFeatures", "GaborflowError", "HessianLLE", "InputError", "Isomap",
    "KernelLDA", "KernelPCA", "LaplacianEigenmaps", "Model", "Recipe", "Recogniser", "RobustLLE", "fit", "load_recipe",
]  # fmt: skip

_HOMES = {
    "GaborBank": "features.bank",
    "GaborflowError": "errors",
    "InputError": "errors",
    "Model": "model",
    "Recipe": "recipe",
    "Recogniser": "recogniser",
    "fit": "training",
    "load_recipe": "recipe",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gaborflow' has no attribute {name!r}")
    return getattr(import_module(f"gaborflow.{_HOMES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return __all__
