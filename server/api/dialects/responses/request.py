"""The body of a Responses request."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from slotwise.server.api.common.conversation import OneReplyBody, ToolMode
from slotwise.server.api.common.options import ResponseFormat, TokenLimit, TopCount
from slotwise.server.api.dialects.responses.items import Item, as_turns
from slotwise.server.api.dialects.responses.tools import ResponsesTool, ResponsesToolChoice, offer, toolbox
from slotwise.server.api.http.routing import Body, Json
from slotwise.server.conversation import Conversation
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.generate import Options


class TextConfig(Body):
    format: ResponseFormat = ResponseFormat()


class ReasoningConfig(Body):
    effort: str = ""


class ResponsesBody(OneReplyBody):
    input: str | list[Item]
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    max_output_tokens: TokenLimit | None = None
    tools: list[ResponsesTool] = []
    tool_choice: ToolMode | ResponsesToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: TextConfig = TextConfig()
    reasoning: ReasoningConfig = ReasoningConfig()
    metadata: Json = {}
    truncation: Literal["auto", "disabled"] = Field("disabled", description="`auto` drops the oldest turns to fit")
    background: Literal[False] = False
    top_logprobs: TopCount = Field(0, description="Not supported")
    include: list[str] = []
    conversation: str | Json | None = Field(None, description="Not supported")
    prompt: Json | None = Field(None, description="Not supported")

    def _formats(self) -> list[ResponseFormat]:
        return [self.response_format, self.text.format]

    def options(self, owner: str, logprobs: int | None = None) -> Options:
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            raise RequestError("logprobs are not supported on this route: use /v1/chat/completions")
        options = replace(super().options(owner, logprobs), truncate=self.truncation == "auto")
        return options if self.max_output_tokens is None else replace(options, max_tokens=self.max_output_tokens)

    def items(self) -> list[Item]:
        return [Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input

    async def as_conversation(self, runtime: Runtime, items: Sequence[Item]) -> Conversation:
        if self.conversation or self.prompt:
            message = "stored conversations and prompts are not supported: use previous_response_id"
            raise RequestError(message, field="conversation" if self.conversation else "prompt")
        instructions = [Item(role="system", content=self.instructions)] if self.instructions else []
        tools = toolbox(offer(self.tools), self.tool_choice, self.parallel_tool_calls)
        turns = await runtime.prepare(as_turns, [*instructions, *items])
        conversation = await self.assemble(runtime, turns, tools, self.reasoning.effort)
        # A stored reply is finished, whatever --prefill-assistant says.
        return conversation if self.input else replace(conversation, continues=False)
