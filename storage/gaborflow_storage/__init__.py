"""Reading data sets, and the workspace: Zarr stores, the stage cache and the model registry.

Names are imported on first use, since xarray is slow to import and a model does not need it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gaborflow_storage.workspace.registry import open_model
    from gaborflow_storage.workspace.stores.stacks import open_features, open_stacks

__all__ = ["open_features", "open_model", "open_stacks"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gaborflow_storage' has no attribute {name!r}")
    home = "registry" if name == "open_model" else "stores.stacks"
    return getattr(import_module(f"gaborflow_storage.workspace.{home}"), name)
