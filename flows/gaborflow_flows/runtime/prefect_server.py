"""Reaching Prefect: the configured server, or one of gaborflow's own, on loopback and behind a secret."""

import gc
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gaborflow.errors import GaborflowError, InputError
from gaborflow_storage.companions import Companion

STARTUP_SECONDS = 180


class PrefectServer:
    """A server that is gone when its block ends. With a `database` of its own it also schedules, and serves the UI."""

    def __init__(self, secret: str | None = None, port: int = 0, database: Path | None = None) -> None:
        self.secret = secret or f"gaborflow:{secrets.token_urlsafe(24)}"
        self._port, self._database = port, database
        self._companion: Companion | None = None
        self._awaited = False
        self._stack = ExitStack()

    def __enter__(self) -> "PrefectServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Companion:
        """Returns at once, so that the caller can use the seconds that the server takes."""
        if self._companion:
            return self._companion
        try:
            listener = socket.create_server(("127.0.0.1", self._port))
        except OSError as error:
            raise InputError(f"cannot listen on port {self._port}: {error.strerror}") from None
        self.address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = {
            "PREFECT_SERVER_API_AUTH_STRING": self.secret,
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self.address,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_UI_API_URL": f"{self.address}/api",
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "DO_NOT_TRACK": "1",
        }
        if self._database:
            settings["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{self._database}"
        with listener:
            descriptor, embedded = listener.fileno(), self._database is None
            companion = Companion(_serve, descriptor, embedded, environment=settings, descriptors=[descriptor])
        self._companion = self._stack.enter_context(companion)
        return companion

    def wait(self) -> str:
        """Start it if need be, and give its API's URL once it answers."""
        import httpx

        companion, self._awaited = self.start(), True
        try:  # the request waits in the socket's queue until the server is up
            httpx.get(f"{self.address}/api/health", timeout=STARTUP_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError as error:
            cause = companion.last_words() or error
            raise GaborflowError(f"the Prefect server did not start ({cause}): --no-prefect runs without one") from None
        return f"{self.address}/api"

    def stop(self) -> None:
        if self._companion and not self._awaited:  # it has nothing to record
            self._companion.process.kill()
        self._stack.close()


@contextmanager
def connected(server: PrefectServer | None = None) -> Iterator[str]:
    """Use the configured Prefect server, or else run one for the length of the block. Gives its API's URL."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

    with server or PrefectServer() as own:
        if url := get_current_settings().api.url:
            own.stop()
            _greet(url)
            yield url
            return
        url = own.wait()
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: own.secret}):
            try:
                yield url
            finally:  # what is still queued must arrive before the server stops
                APILogWorker.drain_all()
                EventsWorker.drain_all()


def _greet(url: str) -> None:
    import httpx
    from prefect import get_client
    from prefect.settings import get_current_settings

    try:
        with get_client(sync_client=True) as client:
            client.hello().raise_for_status()
    except httpx.HTTPError as error:
        status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
        if status not in (401, 403):
            advice = "cannot be reached: start it, or unset that"
        elif url.startswith(get_current_settings().cloud.api_url):
            advice = "is Prefect Cloud, which refuses this client: set PREFECT_API_KEY, or run prefect cloud login"
        else:
            advice = "refuses this client: set PREFECT_API_AUTH_STRING"
        raise GaborflowError(f"the Prefect server at PREFECT_API_URL {advice}") from None


def _serve(stop: threading.Event, descriptor: int, embedded: bool) -> None:
    gc.disable()  # a fifth of the start would go on searching the imports for garbage
    import filelock
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    app = create_app(ephemeral=embedded, final=True)
    gc.freeze()
    gc.enable()
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    starting = filelock.FileLock(home / "gaborflow-start.lock")  # two first starts would both migrate the database

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with starting:
                await super().startup(sockets)

        async def on_tick(self, counter: int) -> bool:
            return stop.is_set() or await super().on_tick(counter)

    Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=3)).run([socket.socket(fileno=descriptor)])
