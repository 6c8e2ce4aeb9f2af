"""The messages and tools that Ollama's clients send."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from slotwise.server.api.common.conversation import ImageUrl, Turn
from slotwise.server.api.http.routing import Body, Json
from slotwise.server.conversation import Role, Tool, ToolCall

_MAY_BE_NULL = ("const", "default")
_SEARCHED_CALLS = 64  # for each result, so that a history of many calls takes linear time

Images = Annotated[list[str], Field(max_length=1000, description="Base64")]


def _own_role(role: Any) -> Any:
    return role.lower().replace("developer", "system") if isinstance(role, str) else role


class CalledFunction(Body):
    name: str
    arguments: Json | str = {}


class PastCall(Body):
    id: str = ""
    function: CalledFunction


class OllamaMessage(Body):
    role: Annotated[Role, BeforeValidator(_own_role)]
    content: str = ""
    thinking: str = ""
    images: Images = []
    tool_calls: list[PastCall] = []
    tool_name: str = ""
    tool_call_id: str = ""


class Function(Body):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: Json = {}


class OllamaTool(Body):
    type: Literal["function", ""] = "function"
    function: Function

    def as_tool(self) -> Tool:
        schema = _mended(self.function.parameters)
        if isinstance(properties := schema.setdefault("properties", {}), dict):
            schema["properties"] = {name: _mended(value) for name, value in properties.items()}
        return Tool(self.function.name, self.function.description, {"type": "object"} | schema)


def _mended(schema: Any) -> Any:
    """Ollama's Go types write null or "" for what is absent, and its Python client writes a union as "a, b"."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: value for key, value in schema.items() if value is not None or key in _MAY_BE_NULL}
    if schema.get("type") == "":
        del schema["type"]
    elif isinstance(schema.get("type"), str) and ", " in schema["type"]:
        schema["type"] = sorted(schema["type"].split(", "))
    return schema


def turns_of(messages: Sequence[OllamaMessage]) -> Iterator[Turn]:
    """Calls and results may have no ids, so a result answers the oldest open call, of its tool if it names one."""
    calls_made = 0
    open_calls: dict[str, ToolCall] = {}
    for message in messages:
        parts: list[str | ImageUrl] = [*map(ImageUrl, message.images), message.content]
        turn = Turn(message.role, parts, reasoning=message.thinking)
        if message.role == "tool":
            turn.name, turn.call_id = message.tool_name, message.tool_call_id or _answered(open_calls, message)
            open_calls.pop(turn.call_id, None)
        elif message.role == "assistant":
            for call in message.tool_calls:
                calls_made += 1
                arguments = call.function.arguments
                text = arguments if isinstance(arguments, str) else json.dumps(arguments)
                turn.calls.append(ToolCall(call.id or f"call{calls_made:05}", call.function.name, text))
            open_calls = {call.id: call for call in turn.calls}
        yield turn


def _answered(open_calls: dict[str, ToolCall], result: OllamaMessage) -> str:
    nearest = list(islice(open_calls.values(), _SEARCHED_CALLS))
    return next((call.id for call in nearest if call.name == result.tool_name), nearest[0].id if nearest else "")
