"""Formats for templates that cannot write a call, and the words that teach one to a model."""

import json
from collections.abc import Iterable
from functools import partial

from slotwise.server.conversation import Tool
from slotwise.server.parsers.formats import pythonic
from slotwise.server.parsers.formats.calls import NAME, CallFormat
from slotwise.server.parsers.formats.json_object import JsonObject

_write_json = partial(json.dumps, ensure_ascii=False)
_CALL = f'{{"name": "{NAME}", "arguments": '

GENERIC = CallFormat(
    JsonObject(),
    (f"<tool_call>\n{_CALL}",),
    f"}}\n</tool_call>\n<tool_call>\n{_CALL}",
    "}\n</tool_call>",
    '<tool_call>\n{"name": "tool_name", "arguments": {"parameter": "value"}}\n</tool_call>',
    _write_json,
)

# Templates that list tools but leave calls to the client, by the text that gives each away.
_UNWRITTEN = {
    "List of tools: ": CallFormat(
        pythonic.Pythonic(),
        (f"<|tool_call_start|>[{NAME}(",),
        f"), {NAME}(",
        ")]<|tool_call_end|>",
        write_arguments=pythonic.write,
    ),
    "<|tool_call|> followed by a JSON list": CallFormat(
        JsonObject(), (f"<|tool_call|>[{_CALL}",), f"}}, {_CALL}", "}]", write_arguments=_write_json
    ),
}


def unwritten_format(source: str) -> CallFormat | None:
    return next((calls for sign, calls in _UNWRITTEN.items() if sign in source), None)


def describe(tools: Iterable[Tool]) -> str:
    """The end of a system prompt, up to the example of a call."""
    lines = (
        _write_json({"name": tool.name, "description": tool.description, "parameters": tool.parameters})
        for tool in tools
    )
    listing = "\n".join(lines)
    return f"You can call these tools:\n<tools>\n{listing}\n</tools>\n\nTo call a tool, reply in this form:\n"


def result(text: str) -> str:
    return f"<tool_response>\n{text}\n</tool_response>"
