"""What the last runs left behind: how training ended, and which images were last extracted."""

import os
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass

from gaborflow.errors import DamageError, GaborflowError
from gaborflow_storage.workspace.documents import now, read_json, write_json
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.migration import upgraded_last_run

LAST_RUN, STARTED, LAST_EXTRACTION = "last-run.json", "started.json", "last-extraction.json"
UNFINISHED = "failed: it was killed, or the disk was too full to say why"


@dataclass(frozen=True)
class LastRun:
    """How the last training run ended."""

    time: str
    outcome: str
    failed: bool

    @classmethod
    def read(cls, workspace: Workspace) -> "LastRun | None":
        """A run that started and is gone, without a word on how it ended, has failed."""
        started = Started.read(workspace)
        if started and not started.may_be_running() and started == Started.read(workspace):
            return cls(started.time, UNFINISHED, failed=True)
        document = read_json(workspace / LAST_RUN)
        return cls(**upgraded_last_run(document)) if document else None

    def save(self, workspace: Workspace) -> None:
        """This never raises, since the run's own outcome matters more."""
        try:
            write_json(workspace / LAST_RUN, asdict(self))
        except (OSError, GaborflowError):
            with suppress(OSError, GaborflowError):  # an empty file needs no room, and reads as a run that failed
                workspace.files.write_chunk(workspace / STARTED, memoryview(b""), b"", bulk=False)


@dataclass(frozen=True)
class Started:
    """A training run that has not yet said how it ended."""

    time: str
    host: str = ""
    process: int = 0

    @classmethod
    def here(cls) -> "Started":
        return cls(now(), socket.gethostname(), os.getpid())

    @classmethod
    def read(cls, workspace: Workspace) -> "Started | None":
        try:
            document = read_json(workspace / STARTED)
        except DamageError:
            return cls("an unknown time")
        return cls(**document) if document else None

    def save(self, workspace: Workspace) -> None:
        write_json(workspace / STARTED, asdict(self))

    def may_be_running(self) -> bool:
        """A run on another machine is given the benefit of the doubt, until the next command takes the lock."""
        if not self.process:
            return False
        if self.host == socket.gethostname():
            try:
                os.kill(self.process, 0)  # signal 0 only asks whether the process exists
            except ProcessLookupError:
                return False
            except PermissionError:  # it does, and is another user's
                pass
        return True


def end_run(workspace: Workspace, last: LastRun) -> None:
    """Replace the mark of a started run by how it ended. This takes the lock's holder, and never raises."""
    with suppress(OSError, GaborflowError):
        workspace.files.remove(workspace / STARTED)
    last.save(workspace)


@dataclass(frozen=True)
class LastExtraction:
    """The data set that `open_stacks` shows."""

    catalog: str
    features: str  # the family's name
    stacks: str | None
    bank: list[int] | None  # scales and orientations

    @classmethod
    def read(cls, workspace: Workspace) -> "LastExtraction | None":
        document = read_json(workspace / LAST_EXTRACTION)
        return cls(**document) if document else None

    def save(self, workspace: Workspace) -> None:
        write_json(workspace / LAST_EXTRACTION, asdict(self))
