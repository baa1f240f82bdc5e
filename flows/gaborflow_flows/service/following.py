"""Following a workspace's current model, without taking its lock."""

import threading
import time
from dataclasses import dataclass
from functools import cached_property

from gaborflow.errors import GaborflowError
from gaborflow.labels import canonical
from gaborflow.model import Model
from gaborflow_storage.files import Stat, files_at
from gaborflow_storage.keys import digest
from gaborflow_storage.sources.face_table import Face
from gaborflow_storage.workspace.catalogs import enrolled_faces, load_catalog, name_of, source_faces
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.people import ROSTER, Roster
from gaborflow_storage.workspace.registry import Record, Registry, current_model


class UnavailableError(GaborflowError):
    """The workspace has no model, or cannot be read."""


@dataclass(frozen=True)
class Served:
    """The model that answers, and where it came from."""

    workspace: Workspace
    record: Record
    model: Model

    @classmethod
    def read(cls, location: str) -> "Served":
        workspace = Workspace.open(location)
        while True:
            url, model = current_model(workspace)
            record = Registry.read(workspace).require_current()
            if workspace.model(record.name) == url:  # or else it was replaced just now
                return cls(workspace, record, model)

    def face(self, label: str, image: str | None) -> Face | None:
        """The person's gallery face with the name that a match gave, or with no name their last."""
        theirs = self._faces.get(canonical(label), [])
        return next((face for face in reversed(theirs) if image in (None, name_of(face.entry))), None)

    @cached_property
    def _faces(self) -> dict[str, list[Face]]:
        source = source_faces(load_catalog(self.workspace, self.record.catalog))
        enrolled = enrolled_faces(Roster.read(self.workspace), self.model.aligned, finds=True)
        faces: dict[str, list[Face]] = {canonical(label): [] for label in self.model.labels}
        for face in [*source, *enrolled]:
            if face.person in faces:
                faces[face.person].append(face)
        return faces


class Follower:
    """Gives the workspace's current model, and opens it again only when the registry or the roster has changed."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.served: Served | None = None
        self._fault = ""  # why nothing is served
        self._files = [_WatchedFile(f"{location}/{name}") for name in ("registry.json", ROSTER)]
        self._digests: list[str] = []
        self._looked = float("-inf")
        self._turn = threading.Lock()

    def current(self, since: float | None = None) -> Served:
        """The model as of now, or as of any moment after `since` on the monotonic clock.

        A request gives the time at which it arrived, so all that wait in a queue share one look at the storage.
        """
        since = time.monotonic() if since is None else since
        with self._turn:
            if self._looked <= since:
                self._look()
            if not self.served:
                raise UnavailableError(self._fault)
            return self.served

    def _look(self) -> None:
        """A model that cannot be confirmed is dropped, since it may hold someone who has been forgotten."""
        started = time.monotonic()
        try:
            digests = [file.digest() for file in self._files]
            if digests != self._digests or not self.served:
                self.served, self._digests = Served.read(self.location), digests
        except (GaborflowError, OSError) as error:
            self.served, self._fault = None, str(error)
        self._looked = started


class _WatchedFile:
    def __init__(self, url: str) -> None:
        self._url = url
        self._stat: Stat | None = None
        self._digest = ""

    def digest(self) -> str:
        """Of the file's bytes, which are read only if its stamp cannot show that they are the same."""
        files = files_at(self._url)
        try:
            stat = files.stat(self._url)
            if stat != self._stat or not stat.settled:
                self._digest, self._stat = digest(files.read(self._url)), stat
        except FileNotFoundError:
            return ""
        return self._digest
