"""What a reply may contain, and how to take it apart."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from slotwise.server.conversation import Conversation
from slotwise.server.errors import RequestError
from slotwise.server.grammar.arguments import Schema, arguments_schema
from slotwise.server.parsers.splitter import ReplySplitter

_TOOL_NAME = re.compile(r"""[^\s\x00-\x1f"'<>()\[\]{}\\]{1,128}""")


@dataclass(frozen=True, slots=True)
class ReasoningTags:
    open: str
    close: str
    already_open: bool = False  # the prompt ends inside the block


@dataclass(frozen=True, slots=True)
class ReplyPlan:
    grammar: str | None = None  # in llguidance's Lark, for what follows the reasoning
    triggers: tuple[str, ...] = ()  # if there are any, the grammar holds only from the first of them
    reasoning: ReasoningTags | None = None
    splitter: Callable[[], ReplySplitter] = ReplySplitter


def callable_tools(conversation: Conversation) -> dict[str, Schema]:
    """The tools that the reply may call, with the schemas of their arguments."""
    tools: dict[str, Schema] = {}
    for tool in conversation.tools:
        if not _TOOL_NAME.fullmatch(tool.name):
            raise RequestError(
                f"the tool name {tool.name!r} must be 1 to 128 characters: no spaces, quotes or brackets"
            )
        if tool.name in tools:
            raise RequestError(f"two tools are named {tool.name!r}")
        tools[tool.name] = arguments_schema(tool.parameters)
        if tools[tool.name]["type"] != "object":
            raise RequestError(f"the parameters of the tool {tool.name!r} must be a schema for an object")
    if named := conversation.named_tool:
        if named not in tools:
            raise RequestError(f"tool_choice names {named!r}, which is not among the tools")
        return {named: tools[named]}
    if conversation.tool_choice == "required" and not tools:
        raise RequestError("tool_choice requires a call, but there are no tools")
    return {} if conversation.tool_choice == "none" else tools
