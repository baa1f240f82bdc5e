"""The service's requests. Their docstrings are published in its OpenAPI description."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Annotated, TypeVar

import numpy as np
from fastapi import APIRouter, Form, HTTPException, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gaborflow.errors import InputError
from gaborflow_flows.operations.identify import answer_as_json
from gaborflow_flows.service import answers, changes, pictures
from gaborflow_flows.service.answers import Json
from gaborflow_flows.service.following import Served
from gaborflow_flows.service.uploads import read_uploads

R = TypeVar("R")

MOST_MATCHES, LONGEST_LABEL = 100, 255

EyeCentres = Annotated[
    list[str] | None, Form(description="LX,LY,RX,RY, once for each image. They take the place of the detector.")
]
JPEG: dict[int | str, dict[str, object]] = {200: {"content": {"image/jpeg": {}}}}

router = APIRouter(responses={"4XX": {"model": answers.Refusal}, "5XX": {"model": answers.Refusal}})


async def _ask(request: Request, question: Callable[[Served], R], threads: ThreadPoolExecutor | None = None) -> R:
    """Put a question to the model that is current for this request, off the event loop."""
    state, arrived = request.app.state, request.state.arrived
    return await asyncio.wrap_future(
        (threads or state.recognising).submit(lambda: question(state.follower.current(arrived)))
    )


@router.post("/identify", response_model=answers.Identified)
async def identify(
    request: Request,
    image: list[UploadFile],
    top: Annotated[int, Form(ge=1, le=MOST_MATCHES, description="How many of the nearest people to list.")] = 3,
    eyes: EyeCentres = None,
) -> Json:
    """Name each face in one picture or several, as `gaborflow identify --json` does."""
    uploads = await read_uploads(image, eyes or ())
    state, results = request.app.state, []
    answer = await asyncio.wrap_future(state.batcher.identify(uploads, top, request.state.arrived))
    for upload, found in zip(uploads, answer.pictures, strict=True):
        state.metrics.identified(found)
        results += [answer_as_json(upload.name, each) for each in found]
    return Json({"results": results, "skipped": [], "threshold": answer.threshold})


@router.post("/verify", response_model=answers.Verified)
async def verify(request: Request, first: UploadFile, second: UploadFile, eyes: EyeCentres = None) -> Json:
    """Say whether two pictures show the same person, as `gaborflow verify --json` does."""
    uploads = await read_uploads([first, second], eyes or ())

    def question(served: Served) -> Json:
        return Json(served.model.verify_seen(*(each.faces(served.model) for each in uploads))._asdict())

    return await _ask(request, question)


@router.post("/enroll", response_model=answers.Enrolled)
async def enroll(
    request: Request,
    label: Annotated[str, Form(max_length=LONGEST_LABEL)],
    image: list[UploadFile],
    force: Annotated[bool, Form(description="Enroll a face or a name that looks like someone else's.")] = False,
    eyes: EyeCentres = None,
) -> Json:
    """Add a person, or more images of one, without re-training. The workspace keeps a copy of each image."""
    uploads = await read_uploads(image, eyes or ())
    return Json(await run_in_threadpool(changes.enroll, request.app.state.job, label, uploads, force))


@router.post("/forget", response_model=answers.Forgotten)
async def forget(request: Request, label: Annotated[str, Form()]) -> Json:
    """Refit without a person, keep them out, and erase them from the workspace. It answers when all that is done."""
    return Json(await run_in_threadpool(changes.forget, request.app.state.job, label))


@router.get("/people", response_model=answers.People)
async def people(request: Request) -> Json:
    """Everyone in the gallery, with their number of images."""

    def question(served: Served) -> Json:
        counts = zip(served.model.labels, np.bincount(served.model.gallery.people).tolist(), strict=True)
        return Json({"people": [{"label": label, "images": images} for label, images in counts]})

    return await _ask(request, question)


@router.get("/model", response_model=answers.CurrentModel)
async def model(request: Request) -> Json:
    """The model that answers now."""

    def question(served: Served) -> Json:
        record, model = asdict(served.record), served.model
        made = {name: record[name] for name in ("name", "created", "recipe", "detector")}
        return Json(made | {"images": len(model.gallery), "people": len(model.labels), "threshold": model.threshold})

    return await _ask(request, question)


@router.get("/face", response_class=Response, responses=JPEG)
async def face(
    request: Request,
    label: str,
    image: Annotated[str | None, Query(description="A match's image. Without it, any of the person's.")] = None,
) -> Response:
    """One of a person's gallery faces. `image` only chooses among theirs, and is never opened as a path."""

    def question(served: Served) -> Response:
        if not (found := served.face(label, image)):
            raise HTTPException(404, "the gallery has no such face")
        try:
            return Response(pictures.gallery_face(served.model, found), media_type="image/jpeg")
        except InputError as error:
            raise HTTPException(404, f"{found.entry.path}: {error}") from None

    return await _ask(request, question, request.app.state.drawing)


@router.post("/preview", response_class=Response, responses=JPEG)
async def preview(request: Request, image: UploadFile) -> Response:
    """A picture as an upright JPEG that a browser can show. Picture-Width and Picture-Height give its full size."""
    (upload,) = await read_uploads([image])
    jpeg, (height, width) = await asyncio.wrap_future(request.app.state.drawing.submit(pictures.preview, upload.data))
    return Response(jpeg, media_type="image/jpeg", headers={"Picture-Width": str(width), "Picture-Height": str(height)})


@router.get("/health", openapi_extra={"security": []})
async def health(request: Request) -> dict[str, str]:
    """Whether the server has a model to answer with. It needs no token."""
    if not request.app.state.follower.served:
        raise HTTPException(503, "there is no model to answer with: GET /model says why")
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """Counts and times, for Prometheus."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
