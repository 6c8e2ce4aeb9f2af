"""What surrounds the choices of a completion, whole or in chunks."""

import time
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing

from pydantic import Field

from slotwise.server.api.common.options import prompt_progress, timings
from slotwise.server.api.common.summary import NativeBody, Summaries
from slotwise.server.api.http.dialect import data_frame
from slotwise.server.api.http.pieces import LargeJson, data_pieces, paced
from slotwise.server.api.http.routing import Body, Json
from slotwise.server.tasks.generate import Generation
from slotwise.server.tasks.replies import Event, Reply
from slotwise.slots.request import Finished, Prefilled, Progress, Usage

FINISH_REASONS = {"end": "stop", "stop": "stop", "length": "length", "window": "length"}


class StreamOptions(Body):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class CompletionBody(NativeBody):
    stream_options: StreamOptions = StreamOptions()
    verbose: bool = Field(False, description="Add `__verbose`: the reply as /completion would give it")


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


def whole(generation: Generation, kind: str, choices: Iterable[Json], endings: Sequence[Finished]) -> Json:
    usage = _usage(generation, {ending.index: ending.usage for ending in endings})
    return _head(generation, kind) | {"choices": choices, "usage": usage, "timings": timings(endings[0].usage)}


async def respond(
    generation: Generation, kind: str, body: CompletionBody, choice_for: Callable[[Reply], Json]
) -> LargeJson:
    summaries = await Summaries.of(generation, body) if body.verbose else None
    replies = await generation.replies()
    result = whole(generation, kind, map(choice_for, replies), [reply.finished for reply in replies])
    return LargeJson(result | {"__verbose": summaries.whole(replies[0])} if summaries else result)


async def chunks(
    generation: Generation, kind: str, body: CompletionBody, choices_for: Callable[[Event], Iterable[Json]]
) -> AsyncGenerator[bytes, None]:
    head = _head(generation, kind)
    summaries = await Summaries.of(generation, body) if body.verbose else None
    usages: dict[int, Usage] = {}

    def ends_with_usage(event: Event) -> bool:
        """llama-server's text completions do, though nothing asked for it."""
        return isinstance(event, Finished) and kind == "text_completion" and not body.stream_options.include_usage

    def frames(events: list[Event]) -> Iterator[bytes]:
        for event in events:
            if isinstance(event, Progress | Prefilled):
                usages[event.index] = event.usage
            summary = summaries.chunk(event) if summaries else None
            for choice in choices_for(event):
                fields = head | {"choices": [choice]}
                if isinstance(event, Progress):
                    fields["prompt_progress"] = prompt_progress(event)
                if body.timings_per_token or isinstance(event, Progress | Finished):
                    fields["timings"] = timings(usages[event.index])
                if body.stream_options.continuous_usage_stats or ends_with_usage(event):
                    fields["usage"] = _usage(generation, usages)
                if summary is not None:
                    fields["__verbose"], summary = summary, None
                yield from data_pieces(fields)

    async with aclosing(generation.events()) as batches:
        async for events in batches:
            async for data in paced(frames(events)):
                yield data
    if body.stream_options.include_usage:
        yield data_frame(head | {"choices": [], "usage": _usage(generation, usages), "timings": timings(usages[0])})
    yield b"data: [DONE]\n\n"
