"""One run at a time changes a workspace: a lock that dies with its holder, or on S3 a lease."""

import errno
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from gaborflow.errors import GaborflowError
from gaborflow_storage.files import LOCAL
from gaborflow_storage.workspace.layout import Workspace

log = logging.getLogger("gaborflow")

RENEWAL, EXPIRY = 3, 30  # seconds between a lease's renewals, and without one before it may be taken


@contextmanager
def locked(workspace: Workspace, purpose: str) -> Iterator[Callable[[], None]]:
    """Wait for the workspace, saying who holds it. Gives a check, to make before a commit, that it is still ours."""
    holder = f"{purpose}, process {os.getpid()} on {socket.gethostname()}"
    with (_file_lock if workspace.files is LOCAL else _lease)(workspace, holder) as confirm:
        workspace.files.remove(workspace / "scratch")  # a killed run's
        yield confirm


@contextmanager
def _file_lock(workspace: Workspace, holder: str) -> Iterator[Callable[[], None]]:
    lock, note = filelock.FileLock(workspace / "lock", thread_local=False), Path(workspace / "lock-holder")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.warning(
            "Waiting for the workspace, which is held by %s", note.read_text() if note.exists() else "another run"
        )
        lock.acquire()
    try:
        with suppress(OSError):  # on a full disk, gc must still get the lock
            note.write_text(holder)
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def _lease(workspace: Workspace, holder: str) -> Iterator[Callable[[], None]]:
    lease, done = _Lease(workspace, holder), threading.Event()
    lease.acquire()

    def keep_alive() -> None:
        while not done.wait(RENEWAL):
            with suppress(GaborflowError):  # the check before the commit reports it
                lease.renew()

    thread = threading.Thread(target=keep_alive, daemon=True)
    thread.start()
    try:
        yield lease.renew
    finally:
        done.set()
        thread.join()
        with suppress(GaborflowError):
            lease.renew(release=True)


class _Lease:
    """An object that is only ever replaced by conditional write. Empty, it is free.

    A waiter times the holder's silence on its own clock, so the machines' clocks need not agree.
    """

    def __init__(self, workspace: Workspace, holder: str) -> None:
        self._files, self._url, self._holder = workspace.files, workspace / "lock", holder
        self._mine, self._turn = uuid.uuid4().hex, threading.Lock()

    def acquire(self) -> None:
        seen, since = None, time.monotonic()
        while True:
            text, etag = self._read()
            if etag != seen:
                if text and seen is None:
                    log.warning("Waiting for the workspace, which is held by %s", text.partition("\n")[0])
                seen, since = etag, time.monotonic()
            if (not text or self._mine in text or time.monotonic() - since > EXPIRY) and self._swap(etag, self._text()):
                return
            time.sleep(1)

    def renew(self, release: bool = False) -> None:
        with self._turn:
            while True:  # a write whose answer was lost fails its own retry, so look again
                text, etag = self._read()
                if self._mine not in text:
                    raise GaborflowError("another run took the workspace while this one could not reach it: run again")
                if self._swap(etag, "" if release else self._text()):
                    return

    def _text(self) -> str:
        return f"{self._holder}\n{self._mine}\n{uuid.uuid4().hex}"

    def _read(self) -> tuple[str, str | None]:
        try:
            etag = self._files.stat(self._url).stamp.partition(":")[2]  # first, so a newer text only fails the swap
            return self._files.read(self._url).decode(), etag
        except FileNotFoundError:
            return "", None

    def _swap(self, etag: str | None, text: str) -> bool:
        fs = self._files.fs  # type: ignore[attr-defined]
        bucket, key, _ = fs.split_path(self._url)
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}

        def put() -> bool:
            try:
                fs.call_s3("put_object", Bucket=bucket, Key=key, Body=text.encode(), **condition)
            except OSError as error:
                code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
                if error.errno == errno.EEXIST or code in ("PreconditionFailed", "ConditionalRequestConflict"):
                    return False
                raise
            return True

        return self._files.retrying(put)
