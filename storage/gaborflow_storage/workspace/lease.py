"""A lock for storage that has none: a short text that names its holder, who must keep changing it.

The text is only ever replaced on condition that it is still what was read. Empty, the lease is free. A waiter times
the holder's silence on its own clock, so the machines' clocks need not agree.
"""

import os
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import quote, unquote

from gaborflow.errors import GaborflowError
from gaborflow_storage.companions import Companion
from gaborflow_storage.files import LOCAL
from gaborflow_storage.workspace.layout import Workspace

RENEWAL, EXPIRY = 3, 30  # seconds between a lease's renewals, and without one before it may be taken
TRIES = 10  # refused writes in a row, after which the storage is at fault


class Cell(Protocol):
    """A stored text that can be replaced atomically, on a condition."""

    def read(self) -> tuple[str, str | None]:
        """The text and its version, which is None before the first write."""

    def swap(self, version: str | None, text: str) -> bool:
        """Replace the text, unless another version has come."""


@contextmanager
def leased(workspace: Workspace, holder: str, waiting: Callable[[str], None]) -> Iterator[Callable[[], None]]:
    """Hold the workspace's lease. Gives a renewal, which fails if another run has taken it."""
    cell: Cell
    if workspace.files is LOCAL:
        cell = FileName(workspace / "lease")
    else:
        from gaborflow_storage.conditional import S3Object

        cell = S3Object.proven(workspace / "lock")
    lease = Lease(cell, holder)
    lease.acquire(waiting)
    try:
        # A thread could not renew it while a long solve holds the GIL.
        with Companion(_keep_alive, lease, RENEWAL) as keeper:
            try:
                yield lease.renew
            finally:
                keeper.process.kill()
    finally:
        with suppress(GaborflowError, OSError):  # it will expire
            lease.release()


def _keep_alive(stop: threading.Event, lease: "Lease", seconds: float) -> None:
    while not stop.wait(seconds):
        with suppress(GaborflowError, OSError):  # the check before the commit reports it
            lease.renew()


@dataclass(frozen=True)
class Lease:
    cell: Cell
    holder: str
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def acquire(self, waiting: Callable[[str], None]) -> None:
        seen, silent_since, refusals = None, time.monotonic(), 0
        while refusals < TRIES:
            text, version = self.cell.read()
            if version != seen:
                if text and seen is None:
                    waiting(text.partition("\n")[0])
                seen, silent_since, refusals = version, time.monotonic(), 0
            if not text or self.token in text or time.monotonic() - silent_since > EXPIRY:
                if self.cell.swap(version, self._fresh_text()):
                    return
                refusals += 1
            time.sleep(RENEWAL / 3)
        raise GaborflowError("the workspace's storage keeps refusing to write its lock, though nobody else has")

    def renew(self) -> None:
        self._replace(self._fresh_text())

    def release(self) -> None:
        self._replace("")

    def _replace(self, new: str) -> None:
        for _ in range(TRIES):  # our other process may write first, and a write whose answer was lost fails its retry
            text, version = self.cell.read()
            if self.token not in text:
                raise GaborflowError("another run took the workspace while this one could not reach it: run again")
            if self.cell.swap(version, new):
                return
        raise GaborflowError("the workspace's storage keeps refusing to renew its lock")

    def _fresh_text(self) -> str:
        return f"{self.holder:.100}\n{self.token}\n{uuid.uuid4().hex[:12]}"


@dataclass(frozen=True)
class FileName:
    """A cell that is the name of a folder's only file. Of two renames from one name, only one can succeed."""

    folder: str

    def read(self) -> tuple[str, str | None]:
        names = os.listdir(self.folder) if os.path.isdir(self.folder) else []
        return (unquote(names[0].removeprefix("=")), names[0]) if names else ("", None)

    def swap(self, version: str | None, text: str) -> bool:
        name = "=" + quote(text, safe=" ,", errors="replace")
        if version is None:
            return self._create(name)
        try:
            os.rename(f"{self.folder}/{version}", f"{self.folder}/{name}")
        except FileNotFoundError:
            return False
        return True

    def _create(self, name: str) -> bool:
        parent = os.path.dirname(self.folder)
        draft = tempfile.mkdtemp(prefix="lease-", dir=parent)
        try:
            shutil.copymode(parent, draft)
            os.close(os.open(f"{draft}/{name}", os.O_CREAT, 0o600))
            with suppress(OSError):  # a folder never replaces one that has a file
                os.rename(draft, self.folder)
                return True
            return False
        finally:
            shutil.rmtree(draft, ignore_errors=True)
