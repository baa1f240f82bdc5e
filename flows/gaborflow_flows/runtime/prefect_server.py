"""A Prefect server of gaborflow's own: on loopback, behind a secret, and gone when its parent is."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gaborflow.errors import GaborflowError, InputError

STARTUP_SECONDS = 180


@contextmanager
def prefect_server(home: Path, secret: str, port: int = 0, database: Path | None = None) -> Iterator[str]:
    """Run a server and give its address. With a `database` of its own it also schedules, and serves the UI."""
    import filelock
    import httpx

    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from None
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    environment = os.environ | {
        "PREFECT_SERVER_API_AUTH_STRING": secret,
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_API_URL": f"{address}/api",
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        "DO_NOT_TRACK": "1",
    }
    if database:
        environment["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{database}"
    command = [sys.executable, "-P", "-m", __name__, str(listener.fileno()), "full" if database else "embedded"]
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+") as output:
        process = None
        try:
            with listener, filelock.FileLock(home / "gaborflow-start.lock"):  # two first starts would both migrate
                # In its own session, Ctrl-C spares it until the interrupted run has been recorded.
                process = subprocess.Popen(
                    command,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=[listener.fileno()],
                    start_new_session=True,
                )
                listener.close()
                try:  # the request waits in the socket's queue until the server is up
                    httpx.get(f"{address}/api/health", timeout=STARTUP_SECONDS, trust_env=False).raise_for_status()
                except httpx.HTTPError as error:
                    output.seek(0)
                    cause = output.read().strip().rpartition("\n")[2] or error
                    raise GaborflowError(
                        f"the Prefect server did not start ({cause}): --no-prefect runs without one"
                    ) from None
            yield address
        finally:
            if process:
                try:
                    process.communicate(timeout=15)  # closing its input asks it to stop
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()


def _serve(descriptor: int, embedded: bool) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(
        uvicorn.Config(create_app(ephemeral=embedded, final=True), log_level="error", timeout_graceful_shutdown=3)
    )

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True
        time.sleep(15)
        os._exit(1)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "embedded")
    os._exit(0)  # everything is committed, and tearing Prefect's modules down takes a second
