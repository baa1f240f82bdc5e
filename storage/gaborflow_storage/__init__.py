"""Reading data sets, and the workspace: Zarr stores, the stage cache and the model registry."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gaborflow_storage.workspace.stores.stacks import open_stacks

__all__ = ["open_stacks"]


def __getattr__(name: str) -> Any:
    if name != "open_stacks":
        raise AttributeError(f"module 'gaborflow_storage' has no attribute {name!r}")
    from gaborflow_storage.workspace.stores.stacks import open_stacks  # xarray is slow to import

    return open_stacks
