"""Processes that work beside this one, out of reach of its GIL and its settings, and never outlive it."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

GRACE = 15  # seconds that a companion has to stop, once it is asked to

_MAIN = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); from {__name__} import _main; _main()"


class Companion:
    """Runs `work(stop, *arguments)` in a new Python. `stop` is set when the block ends, or when this process dies.

    It has a session of its own, so that Ctrl-C spares it until this process has finished with it. The arguments go
    through a pipe, where other users cannot read them.
    """

    def __init__(
        self,
        work: Callable[..., None],
        *arguments: Any,
        environment: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN, work.__module__],  # the last is for whoever reads the process list
            env={**os.environ, **(environment or {})},
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            pass_fds=descriptors,
            start_new_session=True,
        )
        assert self.process.stdin
        with suppress(BrokenPipeError):  # it failed already, and its last words say why
            self.process.stdin.write(pickle.dumps(sys.path) + pickle.dumps((work, arguments)))
            self.process.stdin.flush()

    def __enter__(self) -> "Companion":
        return self

    def __exit__(self, *_: object) -> None:
        with self._output:
            try:
                self.process.communicate(timeout=GRACE)  # closing its input asks it to stop
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()

    def last_words(self) -> str:
        """The last line that it printed, which after a failure is the error."""
        self._output.seek(0)
        return self._output.read().decode(errors="replace").strip().rpartition("\n")[2]


def _main() -> None:
    work, arguments = pickle.load(sys.stdin.buffer)
    stop = threading.Event()

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()
        time.sleep(GRACE)
        os._exit(1)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    work(stop, *arguments)
    os._exit(0)  # tearing large libraries down takes a second
