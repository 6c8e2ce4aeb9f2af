"""A conversation as every dialect hands it over."""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text, though clients send back whatever they were given


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str = ""
    name: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: list[Message]
    continues: bool = False  # the reply carries on from the last message, which is the assistant's
    add_generation_prompt: bool = True
    variables: dict[str, Any] = field(default_factory=dict)  # for the template
