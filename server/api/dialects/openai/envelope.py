"""What surrounds the choices of a completion, whole or in chunks."""

import time
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing

import orjson

from slotwise.server.api.common.options import GenerationBody, prompt_progress, timings
from slotwise.server.api.http.routing import Body, Json
from slotwise.server.tasks.generate import Generation
from slotwise.server.tasks.replies import Event
from slotwise.slots.request import Finished, Prefilled, Progress, Usage

FINISH_REASONS = {"end": "stop", "stop": "stop", "length": "length", "window": "length"}


class StreamOptions(Body):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class CompletionBody(GenerationBody):
    stream_options: StreamOptions = StreamOptions()


def _head(generation: Generation, kind: str) -> Json:
    return {
        "id": ("cmpl-" if kind == "text_completion" else "chatcmpl-") + generation.id,
        "object": kind,
        "created": int(time.time()),
        "model": generation.runtime.name,
        "system_fingerprint": "slotwise",
    }


def _usage(generation: Generation, usages: dict[int, Usage]) -> Json:
    """A prompt counts once, however many choices follow it."""
    prompts = [usage for index, usage in usages.items() if index % generation.options.n == 0]
    prompt_tokens = sum(usage.prompt_tokens for usage in prompts)
    completion_tokens = sum(usage.generated_tokens for usage in usages.values())
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": sum(usage.cached_tokens for usage in prompts)},
    }


def whole(generation: Generation, kind: str, choices: list[Json], endings: Sequence[Finished]) -> Json:
    usage = _usage(generation, {ending.index: ending.usage for ending in endings})
    return _head(generation, kind) | {"choices": choices, "usage": usage, "timings": timings(endings[0].usage)}


async def chunks(
    generation: Generation, kind: str, body: CompletionBody, choices_for: Callable[[Event], Iterable[Json]]
) -> AsyncGenerator[bytes, None]:
    opening = b"data: " + orjson.dumps(_head(generation, kind))[:-1] + b","
    usages: dict[int, Usage] = {}

    def frame(fields: Json) -> bytes:
        return opening + orjson.dumps(fields)[1:] + b"\n\n"

    async with aclosing(generation.events()) as batches:
        async for events in batches:
            frames = []
            for event in events:
                if isinstance(event, Progress | Prefilled):
                    usages[event.index] = event.usage
                for choice in choices_for(event):
                    fields: Json = {"choices": [choice]}
                    if isinstance(event, Progress):
                        fields["prompt_progress"] = prompt_progress(event)
                    if body.timings_per_token or choice["finish_reason"]:
                        fields["timings"] = timings(usages[event.index])
                    if body.stream_options.continuous_usage_stats:
                        fields["usage"] = _usage(generation, usages)
                    frames.append(frame(fields))
            yield b"".join(frames)
    if body.stream_options.include_usage:
        yield frame({"choices": [], "usage": _usage(generation, usages), "timings": timings(usages[0])})
    yield b"data: [DONE]\n\n"
