"""The tool shapes that OpenAI clients send."""

from typing import Literal

from pydantic import Field

from slotwise.server.api.common.conversation import Toolbox, ToolMode, only_tools
from slotwise.server.api.http.routing import Body, Json
from slotwise.server.conversation import Tool
from slotwise.server.errors import RequestError


class Function(Body):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: Json = {"type": "object", "properties": {}}
    strict: bool = False

    def as_tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, self.strict)


class ChatTool(Body):
    type: Literal["function"] = "function"
    function: Function


class AllowedTools(Body):
    mode: Literal["auto", "required"] = "auto"
    tools: list[ChatTool]


class ToolChoice(Body):
    type: Literal["function", "allowed_tools"] = "function"
    function: Function | None = None
    allowed_tools: AllowedTools | None = None


def toolbox(declared: list[ChatTool], choice: ToolMode | ToolChoice, parallel: bool) -> Toolbox:
    tools = [tool.function.as_tool() for tool in declared]
    if isinstance(choice, str):
        return Toolbox(tools, choice, parallel=parallel)
    if choice.function:
        return Toolbox(tools, named=choice.function.name, parallel=False)
    if allowed := choice.allowed_tools:
        return Toolbox(only_tools(tools, [tool.function.name for tool in allowed.tools]), allowed.mode, "", parallel)
    raise RequestError(f"tool_choice: {choice.type} is missing")
