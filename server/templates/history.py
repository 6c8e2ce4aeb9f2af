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
from slotwise.server.templates.turns import Order, merged, ordered, paired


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
    named_callers: bool = True  # a message with calls may have a name
    tags_in_replies: bool = True  # an earlier reply may hold the tags of the template's channels
    written_calls: CallFormat | None = None  # the template drops calls, so they go into the content


def tool_as_json(tool: Tool) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}} | tool.parameters if "properties" not in tool.parameters else None
    function = {"name": tool.name, "description": tool.description, "parameters": parameters or tool.parameters}
    return {"type": "function", "function": function}


def simplified(tool: Tool) -> Tool:
    """A tool that any template can list: its schema moves to its description, and only the names stay."""
    properties = tool.parameters.get("properties")
    names = {name: {"description": ""} for name in properties} if isinstance(properties, dict) else {}
    schema = json.dumps(tool.parameters, ensure_ascii=False)
    description = f"{tool.description} Its parameters follow this JSON Schema: {schema}".lstrip()
    return replace(tool, description=description, parameters={"type": "object", "properties": names})


def as_json(
    messages: list[Message],
    capabilities: Capabilities,
    tokenizer: PromptTokenizer,
    instructions: str = "",
    order: Order | None = None,
) -> list[dict[str, Any]]:
    """Escaping comes first, so that calls and the `instructions` on tools can use the model's control tokens."""
    order = order or Order()
    messages = list(paired([_escaped(message, capabilities, tokenizer) for message in messages], order))
    if instructions:
        opening = leading_system(messages)
        messages = [merged([*opening, Message("system", instructions)], "\n\n"), *messages[len(opening) :]]
    if not capabilities.parallel_calls:
        messages = list(_one_call_at_a_time(messages))
    if not capabilities.tool_role:
        messages = list(_without_tool_role(messages))
    ends_with_user = bool(messages) and messages[-1].role == "user"
    if not capabilities.system_role or not (order.system_before_results or ends_with_user):
        messages = _without_system_role(messages)
    elif not capabilities.later_system:
        opening = leading_system(messages)
        first = [merged(opening, "\n\n")] if opening else []
        messages = first + _without_system_role(messages[len(opening) :])
    return [_message_as_json(message, capabilities, tokenizer) for message in ordered(messages, order)]


def leading_system(messages: list[Message]) -> list[Message]:
    others = (index for index, message in enumerate(messages) if message.role != "system")
    return messages[: next(others, len(messages))]


def without_old_reasoning(messages: list[Message]) -> list[Message]:
    latest = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    return [replace(message, reasoning="") for message in messages[:latest]] + messages[latest:]


def _escaped(message: Message, capabilities: Capabilities, tokenizer: PromptTokenizer) -> Message:
    texts = [message.content, message.reasoning, message.name]
    tags = message.role in ("user", "tool") or not capabilities.tags_in_replies
    content, reasoning, name = tokenizer.escape(texts, tags)
    calls = tuple(replace(call, name=tokenizer.escape(call.name, tags=True)) for call in message.tool_calls)
    return replace(message, content=content, reasoning=reasoning, name=name, tool_calls=calls)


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
        "name": message.name if capabilities.named_callers or not calls else "",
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
        # An escape can spell half a character, which becomes U+FFFD here as it does in a body.
        text = json.dumps(json.loads(call.arguments or "{}"), ensure_ascii=False)
        arguments = json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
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
    if not capabilities.short_ids or not call_id or (len(call_id) == 9 and call_id.isascii() and call_id.isalnum()):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _one_call_at_a_time(messages: list[Message]) -> Iterator[Message]:
    """Give each call a turn of its own, followed by its result."""
    waiting: dict[str, ToolCall] = {}
    turn = Message("assistant")  # its words go with its first call
    for message in [*messages, None]:
        answered = message and message.role == "tool" and message.tool_call_id in waiting
        for id in [message.tool_call_id] if message and answered else list(waiting):
            yield replace(turn, tool_calls=(waiting.pop(id),))
            turn = Message("assistant")
        if message and len(message.tool_calls) > 1:
            turn, waiting = message, {call.id: call for call in message.tool_calls}
        elif message:
            yield message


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
    runs: list[list[Message]] = []
    for message in messages:
        is_system = message.role == "system"
        role, last = (runs[-1][0].role, runs[-1][-1].role) if runs else ("", "")
        if (is_system and role in ("system", "user", "tool")) or (
            last == "system" and role != "tool" and message.role == "user"
        ):
            runs[-1].append(message)
        else:
            runs.append([message])
    turns = (merged(run, "\n") for run in runs)
    return [replace(turn, role="user") if turn.role == "system" else turn for turn in turns]
