"""What every request passes before its body is read: the token, the limits and the count of those waiting."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gaborflow_flows.service.answers import refusal
from gaborflow_flows.service.metrics import Metrics

MAX_BODY = 32 * 2**20
PATIENCE = 30  # seconds for which an upload may stall
MOST_QUESTIONS = 64
MOST_CHANGES = 8  # counted apart, since they may wait hours for the workspace's lock

PUBLIC = ("/", "/page.css", "/page.js", "/openapi.json", "/health")
CHANGES = ("/enroll", "/forget")

_TOO_LARGE = f"the request is over the limit of {MAX_BODY // 2**20} MiB"
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (
        b"content-security-policy",
        b"default-src 'self'; img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
]


class Guard:
    """ASGI middleware. FastAPI's own dependencies would run only after the whole upload was read."""

    def __init__(self, app: ASGIApp, token: str, metrics: Metrics) -> None:
        self.app, self.token, self.metrics = app, token.encode(), metrics
        self.questions, self.changes = _Places(MOST_QUESTIONS, "requests"), _Places(MOST_CHANGES, "changes")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        arrived = scope.setdefault("state", {})["arrived"] = time.monotonic()

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                self.metrics.answered(scope["path"], message["status"], time.monotonic() - arrived)
            await send(message)

        try:
            with self._admitted(scope["path"], Headers(scope=scope)):
                await self.app(scope, _limited(receive), answer)
        except HTTPException as error:
            await refusal(error.status_code, error.detail, error.headers)(scope, receive, answer)

    @contextmanager
    def _admitted(self, path: str, headers: Headers) -> Iterator[None]:
        if path not in PUBLIC:
            self._check_token(headers.get("authorization", ""))
        if int(headers.get("content-length", 0)) > MAX_BODY:
            raise HTTPException(413, _TOO_LARGE)
        if path in PUBLIC or path == "/metrics":  # they cost nothing, and must answer under overload too
            yield
            return
        with (self.changes if path in CHANGES else self.questions).taken():
            yield

    def _check_token(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        challenge = {"WWW-Authenticate": "Bearer"}
        if scheme.lower() != "bearer":
            raise HTTPException(401, "give the server's token in the header Authorization: Bearer TOKEN", challenge)
        if not secrets.compare_digest(token.strip().encode(), self.token):
            raise HTTPException(401, "the token is wrong", challenge)


class _Places:
    """A bound on the requests in progress. Only the event loop uses it, so it needs no lock."""

    def __init__(self, most: int, noun: str) -> None:
        self._free, self._full = most, f"the server is busy with {most} {noun}: try again shortly"

    @contextmanager
    def taken(self) -> Iterator[None]:
        if not self._free:
            raise HTTPException(503, self._full, {"Retry-After": "1"})
        self._free -= 1
        try:
            yield
        finally:
            self._free += 1


def _limited(receive: Receive) -> Receive:
    """Refuse a body that stalls, or that grows past the limit without having declared its length."""
    received = 0

    async def receive_within_limits() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout(PATIENCE):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"the upload stalled for {PATIENCE} seconds") from None
        received += len(message.get("body", b""))
        if received > MAX_BODY:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return receive_within_limits
