"""The message shapes that OpenAI clients send."""

import json
from typing import Any, Literal

from pydantic import model_validator

from slotwise.server.api.wire import Body
from slotwise.server.prompt.conversation import Message, Role, ToolCall

_ROLES: dict[str, Role] = {"developer": "system", "function": "tool"}


class Part(Body):
    type: str
    text: str = ""
    refusal: str = ""

    @model_validator(mode="after")
    def _only_text(self) -> "Part":
        if self.type not in ("text", "input_text", "output_text", "refusal"):
            raise ValueError(f"content of type {self.type!r} is not supported")
        if not self.model_fields_set & {"text", "refusal"}:
            raise ValueError("a text part needs text")
        return self


class CalledFunction(Body):
    name: str
    arguments: str | dict[str, Any] = ""

    def as_call(self, id: str) -> ToolCall:
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return ToolCall(id, self.name, text)


class PastCall(Body):
    id: str = ""
    function: CalledFunction


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] = ""
    name: str = ""
    reasoning_content: str = ""
    tool_calls: list[PastCall] = []
    function_call: CalledFunction | None = None
    tool_call_id: str = ""

    @model_validator(mode="after")
    def _has_content(self) -> "ChatMessage":
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        return self

    def as_message(self) -> Message:
        content = self.content
        if not isinstance(content, str):
            content = "\n".join(part.text or part.refusal for part in content)
        calls = [call.function.as_call(call.id) for call in self.tool_calls]
        if self.function_call:
            calls.append(self.function_call.as_call(""))
        role: Any = _ROLES.get(self.role, self.role)
        return Message(role, content, self.name, self.reasoning_content, tuple(calls), self.tool_call_id)
