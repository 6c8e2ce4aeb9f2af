"""/api/embed, and the older /api/embeddings"""

from typing import Annotated

import orjson
from fastapi import Response
from pydantic import Field

from slotwise.server.api.dialects.ollama.options import ModelBody
from slotwise.server.api.dialects.ollama.wire import Timed
from slotwise.server.api.http.pieces import LargeJson
from slotwise.server.api.http.routing import Context, Loaded, json_reply, new_router
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.embed import (
    MOST_INPUTS,
    Truncation,
    embedding_prompts,
    normalized,
    read_vectors,
    refuse_unless_embedding,
)
from slotwise.slots.request import Floats, Usage

router = new_router("Ollama")


class OllamaEmbedBody(ModelBody):
    input: str | Annotated[list[str], Field(max_length=MOST_INPUTS)] = []
    truncate: bool = Field(True, description="Cut an input that is too long")
    dimensions: int = Field(0, ge=0, description="Keep this many leading numbers, before normalising")


class OllamaEmbeddingsBody(ModelBody):
    prompt: str = ""


@router.post("/api/embed")
async def embed(body: OllamaEmbedBody, runtime: Loaded, context: Context, clock: Timed) -> Response:
    """Vectors of unit length."""
    texts = [body.input] if body.input and isinstance(body.input, str) else list(body.input)
    vectors = await _vectors(runtime, context, body, texts, body.truncate)
    rows = (_numbers(normalized(row[:, : body.dimensions or None], 2)) for row in vectors)
    return LargeJson(
        {
            "model": runtime.name,
            "embeddings": rows,
            **clock.durations(),
            "prompt_eval_count": sum(usage.prompt_tokens for usage in context.usages),
        }
    )


@router.post("/api/embeddings")
async def embeddings(body: OllamaEmbeddingsBody, runtime: Loaded, context: Context) -> Response:
    """One vector, as the model gives it."""
    vectors = await _vectors(runtime, context, body, [body.prompt] if body.prompt else [], truncate=True)
    return json_reply({"embedding": _numbers(vectors[0]) if vectors else []})


async def _vectors(
    runtime: Runtime, context: Context, body: ModelBody, texts: list[str], truncate: bool
) -> list[Floats]:
    body.note_unmet(runtime)
    if not texts:  # the request only loads the model
        return []
    refuse_unless_embedding(runtime, pooled=True)
    inputs = [[text] for text in texts]
    prompts = await runtime.prepare(embedding_prompts, runtime, inputs, Truncation() if truncate else None)
    usages: list[Usage] = []
    context.usages = usages
    return await read_vectors(runtime, prompts, context.owner, usages)


def _numbers(row: Floats) -> orjson.Fragment:
    return orjson.Fragment(orjson.dumps(row.ravel(), option=orjson.OPT_SERIALIZE_NUMPY))
