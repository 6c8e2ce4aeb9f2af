"""The request shapes that Anthropic clients send."""

import json
import re
from dataclasses import replace
from typing import Literal

from pydantic import Field

from slotwise.server.api.common.conversation import ImageUrl, OneReplyBody, Toolbox, ToolMode, Turn
from slotwise.server.api.common.documents import document_text, unreadable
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
    media_type: str = ""
    data: str = ""
    url: str = ""
    content: "str | list[ContentBlock]" = ""


class ContentBlock(Body):
    type: str
    text: str | None = None
    thinking: str = ""
    source: Source | str | None = None
    id: str = ""
    name: str = ""
    input: Json = Field(default_factory=dict)
    tool_use_id: str = ""
    tool_name: str = ""
    content: "str | list[ContentBlock] | ContentBlock" = ""
    is_error: bool = False
    # What documents, search results and the results of Anthropic's own tools say:
    title: str = ""
    context: str = ""
    url: str = ""
    stdout: str = ""
    stderr: str = ""
    error_code: str = ""
    tool_references: "list[ContentBlock]" = Field(default_factory=list)

    def as_part(self) -> str | ImageUrl:
        """The block without those that it holds."""
        source = self.source if isinstance(self.source, Source) else Source(type="", url=self.source or "")
        match self.type, source.type:
            case "text", _:
                if self.text is None:
                    raise RequestError("a text block needs text", field="text")
                return self.text
            case "image", "base64" | "url":
                return ImageUrl(source.data or source.url)
            case "image", _:
                return unreadable("an image")
            case "document", "base64" | "url" | "file":
                return document_text(self.title or source.url, source.media_type, source.data)
        said = (self.title, self.context, self.url, source.url, source.data, self.text, self.tool_name)
        return "\n".join(filter(None, (*said, self.stdout, self.stderr, self.error_code)))

    def as_parts(self) -> list[str | ImageUrl]:
        """Anthropic keeps adding types of block, so one that is not known gives whatever text it has."""
        held = _parts(self.source.content) if isinstance(self.source, Source) else []
        return list(filter(None, [self.as_part(), *held, *_parts(self.content), *_parts(self.tool_references)]))

    def as_result(self) -> Turn:
        return Turn(
            "tool", ["Error:", *self.as_parts()] if self.is_error else self.as_parts(), call_id=self.tool_use_id
        )


def _parts(content: str | list[ContentBlock] | ContentBlock) -> list[str | ImageUrl]:
    if isinstance(content, str):
        return [content]
    return [part for block in (content if isinstance(content, list) else [content]) for part in block.as_parts()]


class InputMessage(Body):
    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock] = ""

    def as_turns(self) -> list[Turn]:
        """Each tool result is a turn of its own. A user's come before what else the message holds.

        The result of a tool that Anthropic ran is inside the assistant's message, and cuts that in two.
        """
        if isinstance(self.content, str):
            return [Turn(self.role, [self.content])]
        earlier, turn = [], Turn(self.role)
        for block in self.content:
            if block.type.endswith("tool_result"):
                if self.role == "assistant" and turn != Turn(self.role):
                    earlier.append(turn)
                    turn = Turn(self.role)
                earlier.append(block.as_result())
            elif block.type.endswith("tool_use") and self.role == "assistant":
                turn.calls.append(ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False)))
            elif block.type in ("thinking", "redacted_thinking"):
                turn.reasoning += block.thinking
            else:
                turn.parts += block.as_parts()
        return earlier if earlier and turn == Turn(self.role) else [*earlier, turn]


class MessagesTool(Body):
    type: str = "custom"
    name: str = ""
    description: str = ""
    input_schema: Json | None = None
    strict: bool = False

    @property
    def built_in(self) -> bool:
        """One of Anthropic's own, such as `web_search`. No other model knows its schema, and nothing here runs it."""
        return self.type != "custom" and self.input_schema is None

    def as_tool(self) -> Tool:
        if not self.name:
            raise RequestError("tools: a tool needs a name")
        schema = {"type": "object", "properties": {}} if self.input_schema is None else self.input_schema
        return Tool(self.name, self.description, schema, self.strict)


class MessagesToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(Body):
    type: str = Field(description="`disabled` turns reasoning off, and any other word turns it on")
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
        thinking = self.thinking.type != "disabled" if self.thinking else None
        turns = await runtime.prepare(self._turns)
        return await self.assemble(runtime, turns, self._toolbox(), self.output_config.effort, thinking)

    def _turns(self) -> list[Turn]:
        parts = [_BILLING_HEADER.sub("", part) if isinstance(part, str) else part for part in _parts(self.system)]
        turns = [Turn("system", list(filter(None, parts)))] if any(parts) else []
        return turns + [turn for message in self.messages for turn in message.as_turns()]

    def _toolbox(self) -> Toolbox:
        choice = self.tool_choice
        named = choice.name if choice.type == "tool" else ""
        if choice.type == "tool" and not named:
            raise RequestError("tool_choice: a choice of type tool needs a name")
        tools = [tool.as_tool() for tool in self.tools if not tool.built_in]
        left_out = {tool.name for tool in self.tools if tool.built_in}
        if left_out and (not tools or (named and named in left_out)):
            return Toolbox(tools, parallel=not choice.disable_parallel_tool_use)
        return Toolbox(tools, _MODES[choice.type], named, not (choice.disable_parallel_tool_use or named))
