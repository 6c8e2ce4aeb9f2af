"""Reshapes a conversation's messages into those that a template accepts."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from slotwise.server.conversation import Message, Tool, ToolCall
from slotwise.server.parsers.formats import generic
from slotwise.server.parsers.formats.calls import CallFormat
from slotwise.server.templates.tokenizer import PromptTokenizer


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What one template needs of its messages."""

    typed_content: bool = False
    system_role: bool = True
    later_system: bool = True  # a system message may come anywhere
    tool_role: bool = True
    lists_tools: bool = True
    parallel_calls: bool = True
    reasoning_key: str = "reasoning_content"
    reasoning_required: bool = False  # of every assistant message, if only as empty text
    reasoning_or_content: bool = False  # a message with calls cannot have both
    text_arguments: bool = False
    null_content: bool = False  # calls are written only for a message with no content at all
    short_ids: bool = False
    written_calls: CallFormat | None = None  # the template drops calls, so they go into the content


def tool_as_json(tool: Tool) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}} | tool.parameters if "properties" not in tool.parameters else None
    function = {"name": tool.name, "description": tool.description, "parameters": parameters or tool.parameters}
    return {"type": "function", "function": function}


def as_json(
    messages: list[Message], capabilities: Capabilities, tokenizer: PromptTokenizer, instructions: str = ""
) -> list[dict[str, Any]]:
    """Escaping comes first, so that calls and the `instructions` on tools can use the model's control tokens."""
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    messages = [_escaped(message, names, tokenizer) for message in messages]
    if instructions:
        opening = leading_system(messages)
        messages = [_joined([*opening, Message("system", instructions)], "\n\n"), *messages[len(opening) :]]
    if not capabilities.parallel_calls:
        messages = list(_one_call_at_a_time(messages))
    if not capabilities.tool_role:
        messages = list(_without_tool_role(messages))
    if not capabilities.system_role:
        messages = _without_system_role(messages)
    elif not capabilities.later_system:
        opening = leading_system(messages)
        first = [_joined(opening, "\n\n")] if opening else []
        messages = first + _without_system_role(messages[len(opening) :])
    return [_message_as_json(message, capabilities, tokenizer) for message in messages]


def leading_system(messages: list[Message]) -> list[Message]:
    others = (index for index, message in enumerate(messages) if message.role != "system")
    return messages[: next(others, len(messages))]


def without_old_reasoning(messages: list[Message]) -> list[Message]:
    latest = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    return [replace(message, reasoning="") for message in messages[:latest]] + messages[latest:]


def _escaped(message: Message, names: dict[str, str], tokenizer: PromptTokenizer) -> Message:
    texts = [message.content, message.reasoning, message.name or names.get(message.tool_call_id, "")]
    content, reasoning, name = tokenizer.escape(texts, tags=message.role in ("user", "tool"))
    return replace(message, content=content, reasoning=reasoning, name=name)


def _message_as_json(message: Message, capabilities: Capabilities, tokenizer: PromptTokenizer) -> dict[str, Any]:
    content = message.content
    calls = tokenizer.escape([_call_as_json(call, capabilities) for call in message.tool_calls])
    if calls and capabilities.written_calls:
        functions = [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
        content, calls = (content and content + "\n") + capabilities.written_calls.write(functions), []
    fields: dict[str, Any] = {
        "role": message.role,
        "content": [{"type": "text", "text": content}] if capabilities.typed_content else content,
    }
    if calls and capabilities.null_content:
        fields["content"] = None
    optional = {
        "name": message.name,
        capabilities.reasoning_key: ""
        if calls and content and capabilities.reasoning_or_content
        else message.reasoning,
        "tool_call_id": tokenizer.escape(_id(message.tool_call_id, capabilities)),
        "tool_calls": calls,
    }
    if capabilities.reasoning_required and message.role == "assistant":
        fields[capabilities.reasoning_key] = ""
    return fields | {key: value for key, value in optional.items() if value}


def _call_as_json(call: ToolCall, capabilities: Capabilities) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments or "{}")
        # An escape can spell a lone surrogate, and those are reserved for marks.
        json.dumps(arguments, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):  # a call that was cut short must not block the whole conversation
        arguments = {"arguments": call.arguments}
    if capabilities.text_arguments:
        arguments = json.dumps(arguments, ensure_ascii=False)
    return {
        "id": _id(call.id, capabilities),
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }


def _id(call_id: str, capabilities: Capabilities) -> str:
    """Mistral's templates insist on nine letters and digits."""
    if not capabilities.short_ids or not call_id or (len(call_id) == 9 and call_id.isalnum()):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _joined(messages: list[Message], separator: str) -> Message:
    return replace(messages[0], content=separator.join(message.content for message in messages))


def _one_call_at_a_time(messages: list[Message]) -> Iterator[Message]:
    """Give each call a turn of its own, followed by its result."""
    waiting: list[ToolCall] = []
    turn = Message("assistant")
    for message in messages:
        if message.role == "tool" and waiting:
            call = next((call for call in waiting if call.id == message.tool_call_id), waiting[0])
            waiting.remove(call)
            yield replace(turn, tool_calls=(call,))
            turn = Message("assistant")
        elif waiting:
            yield from (replace(turn, tool_calls=(call,)) for call in waiting)
            waiting = []
        if len(message.tool_calls) > 1:
            turn, waiting = message, list(message.tool_calls)
        else:
            yield message
    yield from (replace(turn, tool_calls=(call,)) for call in waiting)


def _without_tool_role(messages: list[Message]) -> Iterator[Message]:
    """Results become the user's turn, together with what the user says next."""
    for from_user, group in groupby(messages, lambda message: message.role in ("user", "tool")):
        run = list(group)
        if from_user and any(message.role == "tool" for message in run):
            texts = (generic.result(item.content) if item.role == "tool" else item.content for item in run)
            yield Message("user", "\n".join(texts))
        else:
            yield from run


def _without_system_role(messages: list[Message]) -> list[Message]:
    """Fold each system message into the user's turn or the tool's result beside it."""
    merged: list[Message] = []
    joinable = False
    for message in messages:
        is_system = message.role == "system"
        previous = merged[-1].role if merged else ""
        if (is_system and previous in ("user", "tool")) or (joinable and previous == message.role == "user"):
            merged[-1] = _joined([merged[-1], message], "\n")
        else:
            merged.append(replace(message, role="user") if is_system else message)
        joinable = is_system
    return merged
