"""What a reply may contain, and how to take it apart."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from slotwise.server.conversation import Conversation, Tool
from slotwise.server.errors import RequestError
from slotwise.server.grammar.arguments import Schema, arguments_schema, union
from slotwise.server.grammar.schemas import tool_schema
from slotwise.server.parsers.splitter import ReplySplitter

_LONGEST_NAME = 128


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


class ToolSchemas(Mapping[str, Schema]):
    """The normal form of each tool's schema, made when first asked for: a prompt that is too long never needs it.

    A name that several tools share takes the arguments of any of them.
    """

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools: dict[str, list[Tool]] = {}
        for tool in tools:
            self._tools.setdefault(tool.name, []).append(tool)
        self._count = sum(map(len, self._tools.values()))
        self._schemas: dict[str, Schema] = {}

    def __getitem__(self, name: str) -> Schema:
        if name not in self._schemas:
            found = [
                tool_schema(name, arguments_schema(tool.parameters), tool.strict, self._count)
                for tool in self._tools[name]
            ]
            self._schemas[name] = found[0] if len(found) == 1 else union(found)
        return self._schemas[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)


def callable_tools(conversation: Conversation) -> Mapping[str, Schema]:
    """The tools that the reply may call, with the schemas of their arguments."""
    tools = conversation.tools
    for tool in tools:
        if not 0 < len(tool.name) <= _LONGEST_NAME:
            raise RequestError(
                f"the tool name {tool.name[:200]!r} must be 1 to {_LONGEST_NAME} characters", field="tools"
            )
    if named := conversation.named_tool:
        if not (tools := tuple(tool for tool in tools if tool.name == named)):
            raise RequestError(f"tool_choice names {named!r}, which is not among the tools")
        return ToolSchemas(tools)
    if conversation.tool_choice == "required" and not tools:
        raise RequestError("tool_choice requires a call, but there are no tools")
    return ToolSchemas(() if conversation.tool_choice == "none" else tools)
