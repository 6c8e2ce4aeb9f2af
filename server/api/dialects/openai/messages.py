"""The message shapes that OpenAI clients send."""

import json
from typing import Any, Literal

from pydantic import model_validator

from slotwise.server.api.common.conversation import ImageUrl, Turn
from slotwise.server.api.common.documents import file_text
from slotwise.server.api.http.routing import Body
from slotwise.server.conversation import Role, ToolCall

_ROLES: dict[str, Role] = {"developer": "system", "function": "tool"}


class Url(Body):
    url: str


class File(Body):
    filename: str = ""
    file_data: str = ""


class Part(Body):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: Url | str = ""
    file: File | None = None
    name: str = ""  # of the tool in a tool_reference

    @model_validator(mode="after")
    def _is_complete(self) -> "Part":
        if self.type == "image_url":
            if not self.image_url:
                raise ValueError("an image_url part needs image_url")
        elif self.type in ("text", "input_text", "output_text", "refusal"):
            if not self.model_fields_set & {"text", "refusal"}:
                raise ValueError("a text part needs text")
        elif self.type not in ("file", "tool_reference"):
            raise ValueError(f"content of type {self.type!r} is not supported")
        return self

    def content(self) -> str | ImageUrl:
        if self.type == "file":
            return file_text(self.file.filename, self.file.file_data) if self.file else ""
        if self.type != "image_url":
            return self.text or self.refusal or self.name
        return ImageUrl(self.image_url if isinstance(self.image_url, str) else self.image_url.url)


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
    reasoning: str = ""  # the same, as some clients name it
    tool_calls: list[PastCall] = []
    function_call: CalledFunction | None = None
    tool_call_id: str = ""

    @model_validator(mode="before")
    @classmethod
    def _has_content(cls, data: Any) -> Any:
        """Null is enough, since a tool may return nothing."""
        if isinstance(data, dict) and "content" not in data and data.get("role", "assistant") != "assistant":
            raise ValueError("every message but the assistant's needs content")
        return data

    def as_turn(self) -> Turn:
        parts = [self.content] if isinstance(self.content, str) else [part.content() for part in self.content]
        calls = [call.function.as_call(call.id) for call in self.tool_calls]
        if self.function_call:
            calls.append(self.function_call.as_call(""))
        role: Any = _ROLES.get(self.role, self.role)
        return Turn(role, list(parts), self.name, self.reasoning_content or self.reasoning, calls, self.tool_call_id)
