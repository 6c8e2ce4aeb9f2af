"""/v1/messages"""

import json
from collections.abc import Iterator

import orjson
from fastapi import Response

from slotwise.server.api.common.blocks import Block, named_frames, write_whole
from slotwise.server.api.common.options import prompt_progress, timings
from slotwise.server.api.dialects.anthropic.request import MessagesBody
from slotwise.server.api.http.routing import Context, Json, Loaded, json_reply, new_router
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.errors import RequestError
from slotwise.server.tasks import generate
from slotwise.slots.request import Finished, Progress, Usage

router = new_router("Anthropic")

_STOP_REASONS = {
    "end": "end_turn",
    "stop": "stop_sequence",
    "length": "max_tokens",
    "window": "model_context_window_exceeded",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class _Writer:
    def __init__(self, generation: generate.Generation) -> None:
        self._stops = generation.options.stop
        self.message: Json = {
            "id": f"msg_{generation.id}",
            "type": "message",
            "role": "assistant",
            "model": generation.runtime.name,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
        }

    def queued(self) -> Iterator[Json]:
        """`message_start` has to wait for the count of cached tokens."""
        return iter(())

    def progress(self, progress: Progress) -> Iterator[Json]:
        yield {"type": "ping", "prompt_progress": prompt_progress(progress), "timings": timings(progress.usage)}

    def begin(self, usage: Usage) -> Iterator[Json]:
        yield {"type": "message_start", "message": self.message | {"usage": _usage(usage) | {"output_tokens": 0}}}

    def open(self, block: Block) -> Iterator[Json]:
        yield {"type": "content_block_start", "index": block.index, "content_block": _content(block)}

    def grow(self, block: Block, text: str) -> Iterator[Json]:
        kind, field = _DELTAS[block.kind]
        yield {"type": "content_block_delta", "index": block.index, "delta": {"type": kind, field: text}}

    def close(self, block: Block) -> Iterator[Json]:
        yield {"type": "content_block_stop", "index": block.index}

    def end(self, blocks: list[Block], finished: Finished) -> Iterator[Json]:
        ending: Json = {"stop_reason": _STOP_REASONS[finished.reason], "stop_sequence": None}
        if finished.reason == "stop" and finished.stop_string in self._stops:
            ending["stop_sequence"] = finished.stop_string
        elif finished.reason in ("end", "stop"):
            ending["stop_reason"] = "tool_use" if any(block.kind == "call" for block in blocks) else "end_turn"
        counts = {"usage": _usage(finished.usage), "timings": timings(finished.usage)}
        self.message |= {"content": [_content(block) for block in blocks], **ending, **counts}
        yield {"type": "message_delta", "delta": ending, **counts}
        yield {"type": "message_stop"}


def _content(block: Block) -> Json:
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": _input(block.text)}


def _input(arguments: str) -> object:
    """The model's own text where it is whole, since parsing would round large numbers."""
    try:
        return orjson.Fragment(arguments) if isinstance(json.loads(arguments), dict) else {}
    except (ValueError, RecursionError):
        return {}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.generated_tokens,
    }


def error_body(error: RequestError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = str(error)
    if error.kind == "exceed_context_size_error":  # Anthropic's clients know an overflow by its own wording
        sizes = f"{error.details['n_prompt_tokens']} tokens > {error.details['n_ctx']} maximum"
        message = f"prompt is too long: {sizes}; {message}"
    return {"type": "error", "error": {"type": kind, "message": message, "code": error.status, **error.details}}


@router.post("/v1/messages")
async def messages(body: MessagesBody, runtime: Loaded, context: Context) -> Response:
    generation = context.track(
        await generate.chat(runtime, await body.conversation(runtime), body.options(context.owner))
    )
    writer = _Writer(generation)
    if body.stream:
        return EventStream(named_frames(generation, writer), ping_interval=body.sse_ping_interval)
    await write_whole(generation, writer)
    return json_reply(writer.message)


@router.post("/v1/messages/count_tokens")
async def count_tokens(body: MessagesBody, runtime: Loaded) -> Response:
    return json_reply({"input_tokens": await generate.count_tokens(runtime, await body.conversation(runtime))})
