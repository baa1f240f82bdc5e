"""The service as an ASGI application: its routes, its page, its threads, and how failures are answered."""

import asyncio
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.formparsers import MultiPartParser

import gaborflow
from gaborflow.errors import GaborflowError, InputError
from gaborflow.numerics.resources import cores, one_blas_thread
from gaborflow.synthetic import synthetic_face
from gaborflow_flows.jobs import Job
from gaborflow_flows.service.answers import Json, refusal
from gaborflow_flows.service.batching import Batcher
from gaborflow_flows.service.following import Follower, UnavailableError
from gaborflow_flows.service.guard import MAX_BODY, Guard
from gaborflow_flows.service.metrics import Metrics
from gaborflow_flows.service.routes import router

log = logging.getLogger("gaborflow")

LOOK_EVERY = 5  # seconds
PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}


def create_app(job: Job, follower: Follower, token: str) -> FastAPI:
    MultiPartParser.spool_max_size = MAX_BODY  # or Starlette would write a large upload to a temporary file
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes a malformed upload
    app = FastAPI(
        title="gaborflow",
        version=gaborflow.__version__,
        docs_url=None,  # both of FastAPI's documentation pages load their scripts from elsewhere
        redoc_url=None,
        lifespan=_lifespan,
        exception_handlers={RequestValidationError: _malformed} | dict.fromkeys(_FAILURES, _failed),
    )
    app.include_router(router)
    for path, (name, media_type) in PAGE.items():
        app.add_route(path, Response((files(__package__) / "page" / name).read_bytes(), media_type=media_type), ["GET"])  # type: ignore[arg-type]
    description = app.openapi()
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}]
    app.state.job, app.state.follower, app.state.metrics = job, follower, Metrics(follower, description["paths"])
    app.add_middleware(Guard, token, app.state.metrics)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    """Each core has a thread that recognises. Pictures have their own, since a gallery's source may be slow."""
    with (
        one_blas_thread(),
        ThreadPoolExecutor(cores()) as app.state.recognising,
        ThreadPoolExecutor(2) as app.state.drawing,
    ):
        app.state.batcher = Batcher(app.state.follower, app.state.recognising)
        await asyncio.wrap_future(app.state.recognising.submit(_warm_up, app.state.follower))
        following = asyncio.create_task(_keep_following(app.state.follower))
        yield
        following.cancel()


def _warm_up(follower: Follower) -> None:
    """Load the kernels and the detector, so that the first request does not wait for them."""
    with suppress(GaborflowError):
        follower.current().model.identify(synthetic_face(1, 0))


async def _keep_following(follower: Follower) -> None:
    """Between requests too, so that /health is true and an idle server lets go of a model that was erased."""
    said = ""
    while True:
        try:
            news = await asyncio.to_thread(lambda: f"Answering with model {follower.current().record.name}")
        except UnavailableError as error:
            news = f"No model to answer with: {error}"
        if news != said:
            log.warning("%s", said := news)
        await asyncio.sleep(LOOK_EVERY)


_FAILURES = (GaborflowError, OSError, MemoryError)


async def _failed(request: Request, error: Exception) -> Json:
    reason = str(error) or "out of memory"
    if isinstance(error, InputError):
        return refusal(422, reason)
    if isinstance(error, UnavailableError):
        return refusal(503, reason, {"Retry-After": str(LOOK_EVERY)})
    log.error("%s failed: %s", request.url.path, reason)
    return refusal(500, reason)


async def _malformed(request: Request, error: RequestValidationError) -> Json:
    """FastAPI's own answer would send the faulty value back."""
    return refusal(422, "; ".join(f"{each['loc'][1]}: {each['msg']}" for each in error.errors()))
