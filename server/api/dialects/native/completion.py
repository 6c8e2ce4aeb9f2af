"""/completion and /infill"""

import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from fastapi import Response
from pydantic import Field, StrictInt

from slotwise.server.api.common.images import load_images
from slotwise.server.api.common.logprobs import token_entries
from slotwise.server.api.common.options import GenerationBody, Prompts, prompt_progress, split_prompts, timings
from slotwise.server.api.http.dialect import data_frame
from slotwise.server.api.http.routing import Body, Context, Json, Loaded, json_reply, new_router
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.conversation import Image
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks import generate
from slotwise.server.tasks.infill import Snippet, infill_prompt
from slotwise.server.tasks.prompts import RawPrompt, detokenize
from slotwise.slots.request import Finished, Generate, Prefilled, Progress, Usage
from slotwise.slots.sampling import Sampling

router = new_router("llama-server")

MEDIA_MARKER = "<__media__>"
_STOP_TYPES = {"end": "eos", "stop": "word", "length": "limit", "window": "limit"}


class MediaPrompt(Body):
    prompt_string: str = Field(description=f"With {MEDIA_MARKER} where each image goes")
    multimodal_data: list[str] = []


class NativeBody(GenerationBody):
    return_tokens: bool = False
    response_fields: list[str] = Field([], description="Only these fields; a slash reaches inside one")


class CompletionBody(NativeBody):
    prompt: Prompts | MediaPrompt | list[MediaPrompt | str | list[StrictInt | str]]


class ExtraFile(Body):
    text: str
    filename: str = "tmp"


class InfillBody(NativeBody):
    input_prefix: str | list[StrictInt | str]
    input_suffix: str | list[StrictInt | str]
    input_extra: list[ExtraFile] = []
    prompt: str = ""


def sampler_settings(runtime: Runtime, sampling: Sampling, limit: int | None) -> Json:
    """With the defaults of the other settings that llama-server lists beside them."""
    settings: Json = asdict(sampling) | {
        "seed": sampling.seed % 2**32,
        "n_keep": runtime.settings.keep or 0,
        "n_discard": 0,
        "n_probs": 0,
        "lora": [{"id": id, "scale": scale} for id, scale in enumerate(runtime.scheduler.adapters)],
        "reasoning_format": runtime.settings.reasoning_format,
        "speculative.types": ",".join(runtime.scheduler.draft_types) or "none",
        **dict.fromkeys(("stream", "timings_per_token", "post_sampling_probs", "backend_sampling"), False),
    }
    settings["logit_bias"] = [
        {"token": token, "bias": bias if math.isfinite(bias) else None} for token, bias in sampling.logit_bias
    ]
    return settings | dict.fromkeys(("n_predict", "max_tokens"), -1 if limit is None else limit)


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
    return await _respond(context.track(await generate.complete(runtime, prompts, body.options(context.owner))), body)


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
    if body.stream:
        return EventStream(_frames(generation, body))
    results = []
    for reply in await generation.replies():
        result = _summary(generation, body, reply.finished, "\n" in reply.text)
        result |= {"content": reply.text, "tokens": [sample.token for sample in reply.samples if body.return_tokens]}
        if generation.options.logprobs is not None:
            result["completion_probabilities"] = token_entries(generation, reply.samples)
        results.append(_only(result, body.response_fields))
    return json_reply(results[0] if len(results) == 1 else results)


async def _frames(generation: generate.Generation, body: NativeBody) -> AsyncGenerator[bytes, None]:
    usages: dict[int, Usage] = {}
    has_new_line: set[int] = set()
    async with aclosing(generation.events()) as batches:
        async for events in batches:
            chunks = []
            for event in events:
                if isinstance(event, Prefilled):
                    usages[event.index] = event.usage
                elif isinstance(event, Progress):
                    chunks.append(_counts(event.index, event.usage) | {"prompt_progress": prompt_progress(event)})
                elif isinstance(event, Finished):
                    chunks.append(
                        _only(_summary(generation, body, event, event.index in has_new_line), body.response_fields)
                    )
                else:
                    chunk = _counts(event.index, usages[event.index])
                    chunk |= {"content": event.text, "tokens": [sample.token for sample in event.samples]}
                    if "\n" in event.text:
                        has_new_line.add(event.index)
                    if body.timings_per_token:
                        chunk["timings"] = timings(usages[event.index])
                    if generation.options.logprobs is not None:
                        chunk["completion_probabilities"] = token_entries(generation, event.samples)
                    chunks.append(chunk)
            yield b"".join(map(data_frame, chunks))


def _counts(index: int, usage: Usage) -> Json:
    return {
        "index": index,
        "content": "",
        "tokens": [],
        "stop": False,
        "id_slot": usage.slot,
        "tokens_predicted": usage.generated_tokens,
        "tokens_evaluated": usage.prompt_tokens,
    }


def _summary(generation: generate.Generation, body: NativeBody, finished: Finished, has_new_line: bool) -> Json:
    runtime, usage, request = generation.runtime, finished.usage, generation.requests[finished.index]
    assert isinstance(request.goal, Generate)
    settings = sampler_settings(runtime, generation.sampling, request.goal.max_tokens)
    settings |= body.model_dump(include={"stream", "n_probs", "n_discard", "timings_per_token", "post_sampling_probs"})
    settings |= {
        "stop": request.goal.stop,
        "n_keep": settings["n_keep"] if body.n_keep is None else body.n_keep,
        "grammar": generation.options.grammar or "",
    }
    if request.adapters is not None:
        settings["lora"] = [{"id": id, "scale": scale} for id, scale in enumerate(request.adapters)]
    return _counts(finished.index, usage) | {
        "stop": True,
        "model": runtime.name,
        "generation_settings": settings,
        "prompt": detokenize(runtime, [token for token in request.prompt.tokens if token >= 0]),
        "has_new_line": has_new_line,
        "truncated": finished.reason == "window" or usage.shifts > 0,
        "stop_type": _STOP_TYPES[finished.reason],
        "stopping_word": finished.stop_string,
        "tokens_cached": min(usage.prompt_tokens + max(0, usage.generated_tokens - 1), runtime.limits.window - 1),
        "timings": timings(usage),
    }


def _only(result: Json, paths: list[str]) -> Json:
    chosen = {}
    for path in paths:
        value: Any = result
        for key in path.split("/"):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            chosen[path] = value
    return chosen if paths else result
