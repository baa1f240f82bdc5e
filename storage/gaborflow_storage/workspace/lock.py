"""One run at a time changes a workspace: a lock that dies with its holder or, where there is none, a lease."""

import errno
import fcntl
import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from gaborflow_storage.files import LOCAL
from gaborflow_storage.workspace.layout import Workspace

log = logging.getLogger("gaborflow")

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(workspace: Workspace, purpose: str) -> Iterator[Callable[[], None]]:
    """Wait for the workspace, saying who holds it. Gives a check, to make before a commit, that it is still ours."""
    holder = f"{purpose}, process {os.getpid()} on {socket.gethostname()}"
    with ExitStack() as held:
        if workspace.files is LOCAL and held.enter_context(_file_lock(workspace, holder)):
            confirm = _held_until_we_die
        else:
            from gaborflow_storage.workspace.lease import leased

            confirm = held.enter_context(leased(workspace, holder, _say_who_holds_it))
        workspace.files.remove(workspace / "scratch")  # a killed run's
        yield confirm


def _held_until_we_die() -> None:
    """Nobody can take a file lock from a process that lives."""


def _say_who_holds_it(holder: str) -> None:
    log.warning("Waiting for the workspace, which is held by %s", holder or "another run")


@contextmanager
def _file_lock(workspace: Workspace, holder: str) -> Iterator[bool]:
    """Gives whether it is held: some file systems, such as Lustre mounted with noflock, have no locks."""
    writers = os.stat(workspace.url).st_mode & 0o222
    mode = writers | writers << 1  # those who may change the workspace may read and write its lock, and nobody else
    with open(os.open(workspace / "lock", os.O_RDWR | os.O_CREAT, mode), "r+b", buffering=0) as file:
        with suppress(OSError):  # it is a colleague's file
            os.fchmod(file.fileno(), mode)
        has_locks = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say_who_holds_it(file.readall().decode(errors="replace"))
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            has_locks = False
        with suppress(OSError):  # on a full disk, gc must still get the lock
            file.truncate(0)
            os.pwrite(file.fileno(), holder.encode(errors="replace"), 0)
        yield has_locks
