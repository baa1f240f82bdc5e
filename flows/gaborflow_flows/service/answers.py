"""The service's JSON. The classes describe it for OpenAPI."""

import json
from collections.abc import Mapping

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse


class Json(JSONResponse):
    """In ASCII, as the commands print it, since a label that came from a file's name need not be valid UTF-8."""

    def render(self, content: object) -> bytes:
        return json.dumps(content).encode()


def refusal(status: int, reason: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json({"detail": reason}, status, headers)


class Refusal(BaseModel):
    detail: str = Field(description="The reason, in words.")


class Match(BaseModel):
    label: str
    distance: float
    image: str | None = Field(description="The person's nearest gallery image, which GET /face shows.")


class Result(BaseModel):
    path: str = Field(description="The upload's file name.")
    label: str | None
    reason: str | None = Field(description="Why there is no name.")
    box: list[int] | None = Field(description="x, y, width and height in the upright picture, or null for a crop.")
    matches: list[Match]


class Identified(BaseModel):
    results: list[Result] = Field(description="One for each face, the most prominent first.")
    skipped: list[object] = Field(description="Always empty, since an image that cannot be used is refused.")
    threshold: float | None


class Verified(BaseModel):
    same: bool | None
    distance: float | None
    threshold: float | None
    reason: str | None = Field(description="Why the model cannot judge.")


class Enrolled(BaseModel):
    model: str
    images: int = Field(description="In the whole gallery.")
    people: int


class Erased(BaseModel):
    label: str
    images: int
    models: int


class Forgotten(BaseModel):
    label: str
    forgotten: bool
    erased: Erased
    model: str


class Person(BaseModel):
    label: str
    images: int


class People(BaseModel):
    people: list[Person]


class CurrentModel(BaseModel):
    name: str
    created: str
    recipe: str
    detector: str
    images: int
    people: int
    threshold: float | None
