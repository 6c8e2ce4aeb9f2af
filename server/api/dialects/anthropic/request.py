"""The request shapes that Anthropic clients send."""

import json
import re
from dataclasses import replace
from typing import Literal

from pydantic import Field

from slotwise.server.api.common.conversation import ImageUrl, OneReplyBody, Toolbox, ToolMode, Turn
from slotwise.server.api.common.options import MAX_STOPS, ResponseFormat, StopString
from slotwise.server.api.http.routing import Body, Json
from slotwise.server.conversation import Conversation, Tool, ToolCall
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.generate import Options

# Claude Code opens its system prompt with this. It changes with each request, so nothing after it would be cached.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:(?: *[\w-]+=[^;\n]*;)*\s*")
_MODES: dict[str, ToolMode] = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}


class Source(Body):
    type: str
    data: str = ""
    url: str = ""


class ContentBlock(Body):
    type: str
    text: str | None = None
    thinking: str = ""
    source: Source | str | None = None
    id: str = ""
    name: str = ""
    input: Json = {}
    tool_use_id: str = ""
    tool_name: str = ""
    content: "str | list[ContentBlock]" = ""
    is_error: bool = False

    def as_part(self) -> str | ImageUrl:
        source = self.source if isinstance(self.source, Source) else Source(type="")
        match self.type, source.type:
            case "text", _ if self.text is not None:
                return self.text
            case "image", "base64" | "url":
                return ImageUrl(source.data or source.url)
            case "document", "text":
                return source.data
            case "tool_reference", _:
                return self.tool_name
            case "text", _:
                raise RequestError("a text block needs text")
            case "image" | "document", _:
                raise RequestError(f"the source of a block of type {self.type!r} cannot be of type {source.type!r}")
        raise RequestError(f"content of type {self.type!r} is not supported here")


def _parts(content: str | list[ContentBlock]) -> list[str | ImageUrl]:
    return [content] if isinstance(content, str) else [block.as_part() for block in content]


class InputMessage(Body):
    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock]

    def as_turns(self) -> list[Turn]:
        """Each tool result is a turn of its own, before what else the message holds."""
        if isinstance(self.content, str):
            return [Turn(self.role, [self.content])]
        results, turn = [], Turn(self.role)
        for block in self.content:
            if (block.type, self.role) == ("tool_result", "user"):
                parts = ["Error:", *_parts(block.content)] if block.is_error else _parts(block.content)
                results.append(Turn("tool", list(parts), call_id=block.tool_use_id))
            elif (block.type, self.role) == ("tool_use", "assistant"):
                turn.calls.append(ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False)))
            elif block.type in ("thinking", "redacted_thinking"):
                turn.reasoning += block.thinking
            else:
                turn.parts.append(block.as_part())
        return [*results, turn] if turn.parts or not results else results


class MessagesTool(Body):
    name: str = Field(min_length=1)
    description: str = ""
    input_schema: Json | None = None

    def as_tool(self) -> Tool:
        if self.input_schema is None:
            raise RequestError(f"tools: {self.name!r} has no input_schema; Anthropic's built-in tools are not provided")
        return Tool(self.name, self.description, self.input_schema)


class MessagesToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(Body):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: int | None = Field(None, ge=0)


class OutputConfig(Body):
    effort: str = ""
    format: ResponseFormat = ResponseFormat()


class MessagesBody(OneReplyBody):
    messages: list[InputMessage] = Field(min_length=1)
    system: str | list[ContentBlock] = ""
    stop_sequences: list[StopString] = Field([], max_length=MAX_STOPS)
    tools: list[MessagesTool] = []
    tool_choice: MessagesToolChoice = MessagesToolChoice()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: ResponseFormat = Field(ResponseFormat(), description="The older name of output_config.format")

    def _formats(self) -> list[ResponseFormat]:
        return [self.response_format, self.output_config.format, self.output_format]

    def options(self, owner: str, logprobs: int | None = None) -> Options:
        options = super().options(owner, logprobs)
        if self.thinking and self.thinking.budget_tokens is not None:
            options = replace(options, reasoning_budget=self.thinking.budget_tokens)
        return replace(options, stop=[*options.stop, *filter(None, self.stop_sequences)])

    async def conversation(self, runtime: Runtime) -> Conversation:
        parts = [_BILLING_HEADER.sub("", part) if isinstance(part, str) else part for part in _parts(self.system)]
        turns = [Turn("system", list(filter(None, parts)))] if any(parts) else []
        turns += [turn for message in self.messages for turn in message.as_turns()]
        thinking = self.thinking.type != "disabled" if self.thinking else None
        return await self.assemble(runtime, turns, self._toolbox(), self.output_config.effort, thinking)

    def _toolbox(self) -> Toolbox:
        choice = self.tool_choice
        named = choice.name if choice.type == "tool" else ""
        if choice.type == "tool" and not named:
            raise RequestError("tool_choice: a choice of type tool needs a name")
        parallel = not (choice.disable_parallel_tool_use or named)
        return Toolbox([tool.as_tool() for tool in self.tools], _MODES[choice.type], named, parallel)
