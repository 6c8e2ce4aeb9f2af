"""A conversation as every dialect hands it over."""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]

# Stands in a message's content for its next image. Like any lone surrogate, it cannot arrive in a request.
IMAGE_MARK = "\udc01"


@dataclass(frozen=True, slots=True)
class Image:
    width: int
    height: int
    rgb: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)  # a JSON schema
    strict: bool = False  # refuse the schema if it cannot be enforced in full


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
    images: tuple[Image, ...] = ()


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: list[Message]
    continues: bool = False  # the reply carries on from the last message, which is the assistant's
    add_generation_prompt: bool = True
    variables: dict[str, Any] = field(default_factory=dict)  # for the template
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    named_tool: str = ""  # the one tool that must be called
    parallel_tool_calls: bool = True
    thinking: bool | None = None  # None leaves it to the flags
    reasoning_effort: str = ""  # empty leaves it to the flags
