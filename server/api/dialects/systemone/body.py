"""The request. Only its shape is checked here: what a question may hold depends on the model."""

from typing import Any, Literal, cast, get_args

import orjson
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import Field, ValidationError
from starlette.datastructures import UploadFile

from slotwise.server.api.http.body import parse_json
from slotwise.server.api.http.routing import Body, FailFastModel
from slotwise.server.decisions.questions import MAX_IMAGES, MAX_QUESTIONS, Kind, Question, bad_question
from slotwise.server.errors import RequestError

_LARGEST_PART = 1 << 30  # the limit on the whole body comes first


class QuestionBody(Body):
    type: str | None = Field(None, description="choice, score or noul")
    instructions: Any = None
    criteria: Any = Field(None, description="Options by key, levels in order, or what true and false mean")

    def as_question(self, id: str) -> Question:
        if self.type == "box":
            raise bad_question(id, "type", "box questions are not supported; ask a choice, score or noul")
        if self.type not in (None, *get_args(Kind)):
            raise bad_question(id, "type", f"must be choice, score or noul, not {self.type!r}")
        return Question(id, cast(Kind, self.type or "choice"), self.instructions, self.criteria, self.type is None)


class Asset(Body):
    type: Literal["image"] = "image"
    part: str | None = Field(None, description="The part of a multipart body that holds the image")
    data_base64: str | None = None


class SystemOneBody(FailFastModel):
    state: Any = Field(description="Text or any JSON value")
    questions: dict[str, QuestionBody] = Field(min_length=1, max_length=MAX_QUESTIONS)
    files: list[str] | None = Field(None, description="Images, as URLs")
    images: list[str] | None = Field(None, description="The same as files")
    assets: dict[str, Asset] | None = Field(None, description="Images, by the name that the text calls them")
    videos: list[Any] | None = Field(None, max_length=0, description="Not supported")
    cache_salt: str | None = Field(None, description="Requests share cached work only if their salts are equal")
    priority: int | None = Field(None, description="Lower goes first")


def parse_body(data: bytes) -> SystemOneBody:
    try:
        return SystemOneBody.model_validate(parse_json(data))
    except orjson.JSONDecodeError as error:
        raise RequestError(f"the body is not valid JSON: {error.msg} at character {error.pos}") from None
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


async def read_parts(request: Request) -> tuple[bytes, dict[str, bytes]]:
    """The request's JSON and, if the body is multipart, its other parts by name."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await request.body(), {}
    limit = 2 * MAX_IMAGES + 1  # an image may come under an alias as well
    async with request.form(max_files=limit, max_fields=limit, max_part_size=_LARGEST_PART) as form:
        parts = {
            name: await part.read() if isinstance(part, UploadFile) else part.encode() for name, part in form.items()
        }
    if "request" not in parts:
        raise RequestError('a multipart body needs a part named "request" that holds the JSON')
    return parts.pop("request"), parts
