"""Embeddings: OpenAI's route, and llama-server's own."""

import base64
from collections.abc import Iterator, Sequence
from itertools import chain, islice, starmap
from typing import Annotated, Any, Literal

import numpy as np
import orjson
from fastapi import Response
from pydantic import Field, StrictInt, field_validator

from slotwise.server.api.common.images import load_images
from slotwise.server.api.common.truncation import Truncating
from slotwise.server.api.http.dialect import Dialect
from slotwise.server.api.http.pieces import LargeJson
from slotwise.server.api.http.routing import Body, Context, Json, Loaded, new_router
from slotwise.server.conversation import IMAGE_MARK
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.embed import (
    MOST_INPUTS,
    Passage,
    embedding_prompts,
    normalized,
    read_vectors,
    refuse_unless_embedding,
)
from slotwise.server.tasks.prompts import RawPrompt
from slotwise.slots.request import Floats, Usage

router = new_router("Embeddings")
DIALECT = Dialect([router])

_MEDIA_MARKER = "<__media__>"
_ROWS_AT_ONCE = 32


class ImageUrl(Body):
    url: str


class TextPart(Body):
    type: Literal["text"]
    text: str


class ImagePart(Body):
    type: Literal["image_url"]
    image_url: ImageUrl


class Compound(Body):
    """An input with images: either content parts, or text with a marker for each item of `multimodal_data`."""

    content: list[Annotated[TextPart | ImagePart, Field(discriminator="type")]] = []
    prompt_string: str = ""
    multimodal_data: list[str] = []

    def text_and_urls(self) -> tuple[str, list[str]]:
        if self.content:
            text = "".join(part.text if isinstance(part, TextPart) else IMAGE_MARK for part in self.content)
            return text, [part.image_url.url for part in self.content if isinstance(part, ImagePart)]
        if not self.multimodal_data:
            return self.prompt_string, []
        if (markers := self.prompt_string.count(_MEDIA_MARKER)) != len(self.multimodal_data):
            raise RequestError(f"prompt_string has {markers} {_MEDIA_MARKER} for {len(self.multimodal_data)} images")
        return self.prompt_string.replace(_MEDIA_MARKER, IMAGE_MARK), self.multimodal_data


Input = str | list[StrictInt | str] | Compound
Inputs = Annotated[list[Input], Field(min_length=1, max_length=MOST_INPUTS)]


class EmbeddingRequest(Truncating):
    input: Inputs | None = Field(None, description="A text, a list of token ids, or a list of either")
    content: Inputs | None = Field(None, description="As `input`, but the reply has llama-server's own shape")
    model: str | None = Field(None, description="Any name: the reply names the model that made it")
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1, description="Keep this many leading numbers, before normalising")
    embd_normalize: int | None = Field(None, ge=-1, le=2**31 - 1)

    @field_validator("input", "content", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        several = isinstance(value, list) and not any(isinstance(item, int) for item in value)
        return value if several else [value]


@router.post("/v1/embeddings")
async def openai_embeddings(body: EmbeddingRequest, runtime: Loaded, context: Context) -> Response:
    refuse_unless_embedding(runtime, pooled=True)
    vectors, context.usages = await compute(body, runtime, context.owner)
    tokens = sum(usage.prompt_tokens for usage in context.usages)
    if body.input is None:
        return _native_reply(body, runtime, vectors)
    return _openai_reply(body, runtime, vectors, tokens)


@router.post("/embeddings")
@router.post("/embedding", include_in_schema=False)
async def native_embeddings(body: EmbeddingRequest, runtime: Loaded, context: Context) -> Response:
    vectors, context.usages = await compute(body, runtime, context.owner)
    return _native_reply(body, runtime, vectors)


async def compute(body: EmbeddingRequest, runtime: Runtime, owner: str) -> tuple[list[Floats], list[Usage]]:
    refuse_unless_embedding(runtime)
    if not (inputs := body.input or body.content):
        raise RequestError('"input" or "content" must be provided', field="input")
    if (body.dimensions or 0) > runtime.model.output_width:
        raise RequestError(f"dimensions: the model's vectors have only {runtime.model.output_width}")
    prompts = await runtime.prepare(embedding_prompts, runtime, await _with_images(runtime, inputs), body.cutting())
    usages: list[Usage] = []
    return await read_vectors(runtime, prompts, owner, usages), usages


async def _with_images(runtime: Runtime, inputs: Sequence[Input]) -> list[RawPrompt | Passage]:
    compounds = {index: item.text_and_urls() for index, item in enumerate(inputs) if isinstance(item, Compound)}
    images = iter(await load_images(runtime, [url for _, urls in compounds.values() for url in urls]))
    prompts: list[RawPrompt | Passage] = []
    for index, item in enumerate(inputs):
        if isinstance(item, Compound):
            text, urls = compounds[index]
            prompts.append(Passage(text, list(islice(images, len(urls)))) if urls else [text])
        else:
            prompts.append([item] if isinstance(item, str) else item)
    return prompts


def cut_and_normalized(body: EmbeddingRequest, runtime: Runtime, rows: Floats) -> Floats:
    norm = runtime.settings.embd_normalize if body.embd_normalize is None else body.embd_normalize
    rows = np.ascontiguousarray(rows[:, : body.dimensions])
    return rows if runtime.backend.pooling == "none" else normalized(rows, norm)


def _rows(body: EmbeddingRequest, runtime: Runtime, matrices: Sequence[Floats]) -> Iterator[Floats]:
    """Normalised a few at a time, as the reply is sent."""
    rows = chain.from_iterable(matrices)
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        yield from cut_and_normalized(body, runtime, np.stack(some))


def _openai_reply(body: EmbeddingRequest, runtime: Runtime, vectors: list[Floats], tokens: int) -> Response:
    def item(index: int, row: Floats) -> Json:
        if body.encoding_format == "float":
            return {"embedding": _numbers(row), "index": index, "object": "embedding"}
        packed = base64.b64encode(row.astype("<f4").tobytes()).decode()
        return {"embedding": packed, "index": index, "object": "embedding", "encoding_format": "base64"}

    data = starmap(item, enumerate(_rows(body, runtime, vectors)))
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return LargeJson({"model": runtime.name, "object": "list", "usage": usage, "data": data})


def _native_reply(body: EmbeddingRequest, runtime: Runtime, vectors: list[Floats]) -> Response:
    return LargeJson(
        {"index": index, "embedding": map(_numbers, _rows(body, runtime, [rows]))} for index, rows in enumerate(vectors)
    )


def _numbers(row: Floats) -> orjson.Fragment:
    return orjson.Fragment(orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY))
