"""/completion and /infill"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import Response
from pydantic import BeforeValidator, Field, StrictInt

from slotwise.server.api.common.images import load_images
from slotwise.server.api.common.options import Prompts, TopCount, few_prompts, split_prompts
from slotwise.server.api.common.summary import NativeBody, Summaries
from slotwise.server.api.http.pieces import LargeJson, data_pieces, paced
from slotwise.server.api.http.routing import Body, Context, Loaded, new_router
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.conversation import Image
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks import generate
from slotwise.server.tasks.infill import Snippet, infill_prompt
from slotwise.server.tasks.prompts import RawPrompt

router = new_router("llama-server")

MEDIA_MARKER = "<__media__>"


class MediaPrompt(Body):
    prompt_string: str = Field(description=f"With {MEDIA_MARKER} where each image goes")
    multimodal_data: list[str] = []


class CompletionBody(NativeBody):
    prompt: Annotated[
        Prompts | MediaPrompt | list[MediaPrompt | str | list[StrictInt | str]], BeforeValidator(few_prompts)
    ]
    logprobs: TopCount = Field(0, description="As `n_probs`")


class ExtraFile(Body):
    text: str
    filename: str = "tmp"


class InfillBody(NativeBody):
    input_prefix: str | list[StrictInt | str]
    input_suffix: str | list[StrictInt | str]
    input_extra: list[ExtraFile] = []
    prompt: str = ""


@router.post("/completion")
@router.post("/completions", include_in_schema=False)
async def completion(body: CompletionBody, runtime: Loaded, context: Context) -> Response:
    items: Any = [body.prompt] if isinstance(body.prompt, MediaPrompt) else body.prompt
    if isinstance(items, list) and any(isinstance(item, MediaPrompt) for item in items):
        prompts = await _with_images(runtime, items)
    else:
        prompts = list(split_prompts(items))
    if not prompts:
        raise RequestError("prompt: the list is empty")
    options = body.options(context.owner, body.logprobs or None)
    return await _respond(context.track(await generate.complete(runtime, prompts, options)), body)


@router.post("/infill")
async def infill(body: InfillBody, runtime: Loaded, context: Context) -> Response:
    """Writes what belongs between a prefix and a suffix, on a model trained for that."""
    options = body.options(context.owner)
    extra = [Snippet(file.filename, file.text) for file in body.input_extra]
    prefix, suffix = ([text] if isinstance(text, str) else text for text in (body.input_prefix, body.input_suffix))
    tokens = await runtime.prepare(infill_prompt, runtime, prefix, suffix, body.prompt, extra, options.max_tokens)
    return await _respond(context.track(await generate.complete(runtime, [tokens], options)), body)


async def _with_images(runtime: Runtime, items: Sequence[MediaPrompt | str | list[int | str]]) -> list[RawPrompt]:
    data = [image for item in items if isinstance(item, MediaPrompt) for image in item.multimodal_data]
    images = iter(await load_images(runtime, data) if data else ())
    prompts: list[RawPrompt] = []
    for item in items:
        if not isinstance(item, MediaPrompt):
            prompts.append([item] if isinstance(item, str) else item)
            continue
        first, *rest = item.prompt_string.split(MEDIA_MARKER)
        if len(rest) != len(item.multimodal_data):
            raise RequestError(f"prompt_string has {len(rest)} {MEDIA_MARKER} for {len(item.multimodal_data)} images")
        parts: list[str | Image] = [first]
        for text in rest:
            parts += [next(images), text]
        prompts.append(parts)
    return prompts


async def _respond(generation: generate.Generation, body: NativeBody) -> Response:
    summaries = await Summaries.of(generation, body)
    if body.stream:
        return EventStream(_frames(generation, summaries), ping_interval=body.sse_ping_interval)
    replies = await generation.replies()
    return LargeJson(summaries.whole(replies[0]) if len(replies) == 1 else map(summaries.whole, replies))


async def _frames(generation: generate.Generation, summaries: Summaries) -> AsyncGenerator[bytes, None]:
    async with aclosing(generation.events()) as batches:
        async for events in batches:
            chunks = (chunk for chunk in map(summaries.chunk, events) if chunk is not None)
            async for data in paced(piece for chunk in chunks for piece in data_pieces(chunk)):
                yield data
