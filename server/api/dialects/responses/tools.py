"""Responses tools as plain functions, which is all that a model's template knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from slotwise.server.api.common.conversation import Toolbox, ToolMode, only_tools
from slotwise.server.api.http.routing import Body, Json
from slotwise.server.conversation import Tool
from slotwise.server.errors import RequestError

_CALLABLE = ("function", "custom")
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class _Echoed(Body, extra="allow"):
    """A response repeats these whole."""


class InputFormat(_Echoed):
    definition: str = ""


class ResponsesTool(_Echoed):
    type: str
    name: str = ""
    description: str = ""
    parameters: Json = {"type": "object", "properties": {}}
    strict: bool = False
    format: InputFormat = InputFormat()
    tools: "list[ResponsesTool]" = []


class ResponsesToolChoice(Body):
    type: str
    name: str = ""
    namespace: str = ""
    mode: Literal["auto", "required"] = "auto"
    tools: "list[ResponsesToolChoice]" = []


@dataclass(frozen=True, slots=True)
class Offered:
    """A tool as the model sees it, and as the client declared it."""

    tool: Tool
    name: str
    namespace: str
    custom: bool  # takes free text, which the model writes as the argument `input`


def flat_name(namespace: str, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def offer(declared: Sequence[ResponsesTool], namespace: str = "") -> list[Offered]:
    """Hosted tools such as `web_search` are left out: Codex always sends one, and there is nothing here to run it."""
    offered = []
    for tool in declared:
        if tool.type == "namespace":
            offered += offer(tool.tools, tool.name)
        elif tool.type in _CALLABLE:
            if not tool.name:
                raise RequestError(f"tools: a {tool.type} tool needs a name")
            custom, description = tool.type == "custom", tool.description
            if tool.format.definition:
                description += f"\n\nThe input must follow this grammar:\n{tool.format.definition}"
            schema = _FREE_TEXT if custom else tool.parameters
            function = Tool(flat_name(namespace, tool.name), description, schema, tool.strict)
            offered.append(Offered(function, tool.name, namespace, custom))
    return offered


def toolbox(offered: Sequence[Offered], choice: ToolMode | ResponsesToolChoice, parallel: bool) -> Toolbox:
    """A demand for a hosted tool, or for any tool when only those were declared, leaves the choice to the model."""
    tools = [entry.tool for entry in offered]
    if isinstance(choice, str):
        mode = choice
    elif choice.type == "allowed_tools":
        names = [flat_name(tool.namespace, tool.name) for tool in choice.tools if tool.type in _CALLABLE]
        tools, mode = only_tools(tools, names), choice.mode
    elif choice.type not in _CALLABLE:
        mode = "auto"
    elif choice.name:
        return Toolbox(tools, named=flat_name(choice.namespace, choice.name), parallel=False)
    else:
        raise RequestError(f"tool_choice: a choice of type {choice.type} needs a name")
    return Toolbox(tools, mode if tools else "auto", parallel=parallel)
