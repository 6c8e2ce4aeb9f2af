"""A reply as a response object, and as the events that build one."""

import json
import time
from collections.abc import Callable, Iterator
from itertools import count

from slotwise.server.api.common.blocks import Block
from slotwise.server.api.common.options import prompt_progress, timings
from slotwise.server.api.dialects.responses.request import ResponsesBody
from slotwise.server.api.dialects.responses.tools import offer
from slotwise.server.api.http.dialect import named_frame
from slotwise.server.api.http.routing import Json, new_id
from slotwise.server.errors import RequestError
from slotwise.server.tasks.generate import Generation
from slotwise.slots.request import Finished, Progress, Usage

_ID_PREFIXES = {"text": "msg_", "reasoning": "rs_", "call": "fc_"}
_TEXT_TYPES = {"text": "output_text", "reasoning": "reasoning_text"}


class ResponseWriter:
    def __init__(self, generation: Generation, body: ResponsesBody, on_end: Callable[[Json], None]) -> None:
        self._on_end = on_end
        self._tools = {entry.tool.name: entry for entry in offer(body.tools)}
        self._sequence = count()
        self._timings_per_token = body.timings_per_token
        self._usage: Usage | None = None
        self._item_id = ""
        self._open: Block | None = None
        self._output: list[Json] = []
        offered = [tool.model_dump(exclude_unset=True) for tool in body.tools if offer([tool])]
        choice = body.tool_choice
        self.response: Json = {
            "id": f"resp_{generation.id}",
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "model": generation.runtime.name,
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "temperature": generation.sampling.temperature,
            "top_p": generation.sampling.top_p,
            "tools": offered,
            "tool_choice": choice if isinstance(choice, str) else choice.model_dump(exclude_unset=True),
            **body.model_dump(
                include={
                    "instructions",
                    "max_output_tokens",
                    "metadata",
                    "parallel_tool_calls",
                    "previous_response_id",
                    "store",
                    "truncation",
                }
            ),
        }

    @property
    def output(self) -> list[Json]:
        """The items so far, of which the last may be unfinished."""
        return [*self._output, *([self._item(self._open, "incomplete")] if self._open else [])]

    def queued(self) -> Iterator[Json]:
        yield self._event("created", response=self.response)
        yield self._event("in_progress", response=self.response)

    def progress(self, progress: Progress) -> Iterator[Json]:
        counts = {"prompt_progress": prompt_progress(progress), "timings": timings(progress.usage)}
        yield self._event("in_progress", response=self.response, **counts)

    def begin(self, usage: Usage) -> Iterator[Json]:
        self._usage = usage
        return iter(())

    def open(self, block: Block) -> Iterator[Json]:
        self._item_id, self._open = new_id(_ID_PREFIXES[block.kind]), block
        yield self._event("output_item.added", output_index=block.index, item=self._item(block, "in_progress"))
        if block.kind != "call":
            yield self._within(block, "content_part.added", part=_part(block))

    def grow(self, block: Block, text: str) -> Iterator[Json]:
        if block.kind != "call":
            yield self._within(block, f"{_TEXT_TYPES[block.kind]}.delta", delta=text, logprobs=[])
        elif not self._is_custom(block):
            yield self._within(block, "function_call_arguments.delta", delta=text)

    def close(self, block: Block) -> Iterator[Json]:
        item = self._item(block, "incomplete" if block.cut_short else "completed")
        self._output.append(item)
        self._open = None
        if block.kind != "call":
            yield self._within(block, f"{_TEXT_TYPES[block.kind]}.done", text=block.text, logprobs=[])
            yield self._within(block, "content_part.done", part=_part(block))
        elif self._is_custom(block):
            yield self._within(block, "custom_tool_call_input.delta", delta=item["input"])
            yield self._within(block, "custom_tool_call_input.done", input=item["input"])
        else:
            yield self._within(block, "function_call_arguments.done", name=item["name"], arguments=block.text)
        yield self._event("output_item.done", output_index=block.index, item=item)

    def end(self, blocks: list[Block], finished: Finished) -> Iterator[Json]:
        cut_short = finished.reason in ("length", "window")
        self.response = self.response | {
            "status": "incomplete" if cut_short else "completed",
            "completed_at": int(time.time()),
            "incomplete_details": {"reason": "max_output_tokens"} if cut_short else None,
            "output": self._output,
            "usage": _usage(finished.usage, sum(block.tokens for block in blocks if block.kind == "reasoning")),
            "timings": timings(finished.usage),
        }
        self._on_end(self.response)
        yield self._event(self.response["status"], response=self.response, timings=self.response["timings"])

    def ping_frame(self) -> bytes:
        """An event, since Codex gives up on a stream that has only comments for five minutes."""
        return named_frame(self._event("in_progress", response=self.response))

    def error_frame(self, error: RequestError) -> bytes:
        failure = {"code": "invalid_prompt" if error.status < 500 else "server_error", "message": str(error)}
        response = self.response | {"status": "failed", "output": self._output, "error": failure}
        return named_frame(self._event("failed", response=response))

    def _event(self, name: str, /, **fields: object) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._sequence), **fields}

    def _within(self, block: Block, name: str, /, **fields: object) -> Json:
        place = {} if block.kind == "call" else {"content_index": 0}
        if self._timings_per_token and self._usage:
            fields["timings"] = timings(self._usage)
        return self._event(name, item_id=self._item_id, output_index=block.index, **place, **fields)

    def _is_custom(self, block: Block) -> bool:
        return block.name in self._tools and self._tools[block.name].custom

    def _item(self, block: Block, status: str) -> Json:
        item: Json = {"id": self._item_id, "status": status}
        if block.kind != "call":
            item["content"] = [_part(block)] if block.pieces else []
            is_text = block.kind == "text"
            return item | (
                {"type": "message", "role": "assistant"} if is_text else {"type": "reasoning", "summary": []}
            )
        tool = self._tools.get(block.name)
        item |= {"call_id": block.call_id, "name": tool.name if tool else block.name}
        if tool and tool.namespace:
            item["namespace"] = tool.namespace
        if self._is_custom(block):
            return item | {"type": "custom_tool_call", "input": _free_text(block.text)}
        return item | {"type": "function_call", "arguments": block.text}


def _part(block: Block) -> Json:
    part = {"type": _TEXT_TYPES[block.kind], "text": block.text}
    return {**part, "annotations": [], "logprobs": []} if block.kind == "text" else part


def _free_text(arguments: str) -> str:
    try:
        return str(json.loads(arguments)["input"])
    except (ValueError, KeyError, TypeError):  # the call has only begun, or was cut short
        return ""


def _usage(usage: Usage, reasoning_tokens: int) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.generated_tokens,
        "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.generated_tokens,
    }
