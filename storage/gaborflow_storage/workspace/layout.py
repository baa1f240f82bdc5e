"""The workspace's layout. Only what lies under cache/ and scratch/ can be computed again."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from gaborflow.errors import DamageError, InputError
from gaborflow_storage.files import LOCAL, Files, files_at
from gaborflow_storage.locations import absolute

WORKSPACE_FORMAT = 2
MARKER = "gaborflow-workspace.json"
DEFAULT_WORKSPACE = "gaborflow-workspace"
_FOLDERS = ("cache", "catalogs", "models", "people")
_OWN = (*_FOLDERS, "scratch", "registry.json", "last-run.json", "last-extraction.json", "started.json")

Stacks = Literal["float32", "float16", "none"]
"""How a run stores the magnitudes."""


@dataclass(frozen=True)
class Workspace:
    url: str

    @classmethod
    def open(cls, location: str, create: bool = False) -> "Workspace":
        workspace = cls(absolute(str(location)))
        if "://" in workspace.url and not workspace.url.startswith(("s3://", "s3a://")):
            raise InputError(f"a workspace lives on a POSIX file system or on S3, not at {location}")
        try:
            found = workspace.stored_format()
        except NotADirectoryError:
            raise InputError(f"the workspace {location} is not a folder") from None
        except FileNotFoundError:
            if not create:
                raise InputError(f"there is no workspace at {location}: train first, or give --workspace") from None
            workspace._create()
            return workspace
        if found > WORKSPACE_FORMAT:
            raise InputError(
                f"{location} has workspace format {found}, and this gaborflow reads up to format {WORKSPACE_FORMAT}: "
                "upgrade gaborflow"
            )
        return workspace

    def _create(self) -> None:
        # gc deletes whatever it does not know in these places, so they must not be the user's own.
        taken = [name for name in _OWN if self.files.exists(self / name)]
        if taken and not self.files.exists(self / MARKER):
            raise InputError(
                f"{self.url} is not a workspace, and already has {taken[0]}: give --workspace an empty folder"
            )
        if self.files is LOCAL:  # a folder that holds other things keeps its own permissions
            for url in [self / name for name in _FOLDERS] if self.children("") else [self.url]:
                self.files.make_private(url)
        self.mark()

    def stored_format(self) -> int:
        try:
            return int(json.loads(self.files.read(self / MARKER))["format"])
        except (ValueError, KeyError, TypeError):
            raise DamageError(f"{self / MARKER} is damaged") from None

    def mark(self) -> None:
        """Say that the workspace has today's format."""
        self.files.write(self / MARKER, json.dumps({"format": WORKSPACE_FORMAT}).encode())

    def children(self, folder: str) -> list[str]:
        """The files and folders in one of the workspace's folders, if it exists."""
        if not self.files.exists(url := (self / folder).rstrip("/")):
            return []
        files, folders = self.files.children(url)
        return [file.url for file in files] + folders

    def folders_in(self, folder: str) -> list[str]:
        """Their paths within the workspace."""
        return [url.removeprefix(self / "") for url in self.children(folder) if self.files.is_folder(url)]

    def remove_except(self, folder: str, wanted: Collection[str]) -> None:
        for url in self.children(folder):
            if url not in wanted:
                self.files.remove(url)

    def __truediv__(self, path: str) -> str:
        return f"{self.url}/{path}"

    @property
    def files(self) -> Files:
        return files_at(self.url)

    def catalog(self, name: str) -> str:
        return self / f"catalogs/{name}.json"

    def model(self, name: str) -> str:
        return self / f"models/{name}.model"

    def memo(self, source_url: str) -> str:
        return self / f"cache/memos/{hashlib.sha256(ascii(source_url).encode()).hexdigest()[:32]}.npz"

    def stage(self, name: str) -> str:
        return self / f"cache/stages/{name}.npz"

    def family(self, name: str) -> str:
        """The folder of the segments made with one choice of settings. Names start with features/ or stacks/."""
        return self / f"cache/{name}"

    def summaries(self, name: str) -> str:
        """The folder of the summaries made with one fit of PCA."""
        return self / f"cache/summaries/{name}"

    def fitted_archives(self) -> list[str]:
        """The files of all stages and summaries."""
        folders = ["cache/stages", *self.folders_in("cache/summaries")]
        return [url for folder in folders for url in self.children(folder)]
