"""Puts a history's turns in an order that a template accepts.

A turn's fate depends on the turns before it, so a longer history starts as the shorter one did and finds it cached.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from slotwise.server.conversation import Message, ToolCall
from slotwise.server.parsers.formats import generic

_NO_RESULT = "(no result)"


@dataclass(frozen=True, slots=True)
class Order:
    """Which histories one template takes as they are."""

    empty_replies: bool = True
    any_opening: bool = True  # the assistant may speak first
    no_user: bool = True  # the user need not speak at all
    repeats: bool = True  # one side may speak twice in a row
    user_after_calls: bool = True  # with no reply in words between
    unanswered_calls: bool = True
    stray_results: bool = True  # that do not follow their call
    repeated_ids: bool = True  # calls of different turns may share an id
    words_with_calls: bool = True
    words_with_old_calls: bool = True  # which a reply has since followed
    system_before_results: bool = True  # the system prompt is written even if the last turn is not the user's


def paired(messages: list[Message], order: Order) -> Iterator[Message]:
    """Gives each call an id, and each result its call's id and name."""
    earlier: dict[str, str] = {}  # the names of the calls of earlier turns, by id
    for index, (turn, after) in enumerate(_rounds(messages if order.stray_results else _calls_together(messages))):
        calls = _with_ids(turn.tool_calls, index, () if order.repeated_ids else earlier) if turn else {}
        names = {call.id: call.name for call in calls.values()}
        if turn:
            yield replace(turn, tool_calls=tuple(calls.values()))
        own = [calls.pop(result.tool_call_id, None) for result in after]
        unclaimed, strays = iter(calls.values()), []
        for result, claimed in zip(after, own, strict=True):
            late = result.tool_call_id in earlier
            if call := claimed or (None if late else next(unclaimed, None)):
                yield replace(result, tool_call_id=call.id, name=result.name or call.name)
            elif order.stray_results:
                id = result.tool_call_id or f"call_{index}"
                yield replace(result, tool_call_id=id, name=result.name or earlier.get(id, ""))
            else:
                strays.append(result)
        earlier |= names
        if not order.unanswered_calls:
            yield from (Message("tool", _NO_RESULT, call.name, tool_call_id=call.id) for call in unclaimed)
        if strays:
            yield Message("user", "\n".join(generic.result(result.content) for result in strays))


def _calls_together(messages: list[Message]) -> Iterator[Message]:
    """Some clients send parallel calls as a message each, and then all the results."""
    for calling, group in groupby(messages, lambda message: bool(message.tool_calls)):
        run = list(group)
        yield from [merged(run, "\n\n")] if calling else run


def _rounds(messages: Iterable[Message]) -> list[tuple[Message | None, list[Message]]]:
    """Each turn, with the results that follow it."""
    rounds: list[tuple[Message | None, list[Message]]] = [(None, [])]
    for message in messages:
        if message.role == "tool":
            rounds[-1][1].append(message)
        else:
            rounds.append((message, []))
    return rounds


def _with_ids(calls: tuple[ToolCall, ...], turn: int, taken: Container[str]) -> dict[str, ToolCall]:
    """By the id that a result would name."""
    by_id: dict[str, ToolCall] = {}
    for index, call in enumerate(calls):
        made_up = f"call_{turn}_{index}"
        id = call.id if call.id and call.id not in by_id else made_up
        by_id[id] = replace(call, id=made_up if id in taken else id)
    return by_id


def ordered(messages: list[Message], order: Order) -> list[Message]:
    """Merges the turns that a template will not take apart, and puts an empty one where it misses one."""
    if not order.repeats:
        messages = list(_without_repeats(messages))
    if not (order.words_with_calls and order.words_with_old_calls):
        replies = (at for at, message in enumerate(messages) if message.role == "assistant" and not message.tool_calls)
        end = max(replies, default=0) if order.words_with_calls else len(messages)
        messages = [turn for message in messages[:end] for turn in _words_then_calls(message)] + messages[end:]
    lacks_user = not order.no_user and all(message.role != "user" for message in messages)
    turns: list[Message] = []
    previous = None  # system messages take no turn
    for message in messages:
        if message.role != "system":
            turns += _bridge(previous, message, order, lacks_user)
            previous = message
        turns.append(message)
    if previous is None and (lacks_user or not messages):
        turns.append(Message("user"))
    return turns if order.empty_replies else [replace(turn, content=" ") if _is_empty(turn) else turn for turn in turns]


def _bridge(previous: Message | None, message: Message, order: Order, lacks_user: bool) -> list[Message]:
    if previous is None:
        missing = message.role != "user" and (lacks_user or not order.any_opening)
        return [Message("user")] * missing
    if (previous.role == "tool" or previous.tool_calls) and not order.user_after_calls:
        return [Message("assistant")] * (message.role == "user")
    return [Message("user")] * (previous.role == message.role == "assistant" and not order.repeats)


def _without_repeats(messages: list[Message]) -> Iterator[Message]:
    for role, group in groupby(messages, lambda message: message.role):
        if role in ("system", "tool"):
            yield from group
            continue
        run: list[Message] = []
        for message in group:
            run.append(message)
            if message.tool_calls:
                yield merged(run, "\n\n")
                run = []
        if run:
            yield merged(run, "\n\n")


def merged(messages: list[Message], separator: str) -> Message:
    """The first message with the texts and calls of all."""
    content = separator.join(message.content for message in messages if message.content)
    reasoning = separator.join(message.reasoning for message in messages if message.reasoning)
    calls = tuple(call for message in messages for call in message.tool_calls)
    return replace(messages[0], content=content, reasoning=reasoning, tool_calls=calls)


def _words_then_calls(message: Message) -> list[Message]:
    if message.tool_calls and message.content.strip():
        return [Message("assistant", message.content), replace(message, content="")]
    return [message]


def _is_empty(message: Message) -> bool:
    return message.role == "assistant" and not message.content and not message.tool_calls
