"""Makes an overlong prompt fit the window, for the requests that ask for that instead of an error."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from slotwise.server.conversation import Conversation, Message
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime
from slotwise.server.tasks.options import Options
from slotwise.server.tasks.prompts import Prompt, chat_prompt

log = logging.getLogger("slotwise")

_REPLY_SHARE = 8  # a shortened prompt leaves this fraction of the window for the reply


def without_oldest_turns(runtime: Runtime, conversation: Conversation, options: Options) -> tuple[Conversation, Prompt]:
    """The conversation and its prompt, less its oldest turns if it does not fit. System messages always stay.

    If even the last message does not fit, the prompt is still too long.
    """
    shifts = bool(options.context_shift)

    def within(limit: int, candidate: Conversation) -> Prompt | None:
        try:
            prompt = chat_prompt(runtime, candidate, shifts)
        except RequestError as error:
            if error.kind != "exceed_context_size_error":
                raise
            return None
        return prompt if len(prompt.tokens) <= limit else None

    if prompt := within(runtime.limits.window - 1, conversation):
        return conversation, prompt
    turns = _droppable_turns(conversation.messages)

    def keeping(count: int) -> Conversation:
        dropped = {index for turn in turns[: len(turns) - count] for index in turn}
        return replace(conversation, messages=[m for at, m in enumerate(conversation.messages) if at not in dropped])

    # Doubling from the newest turn and then bisecting takes few renderings, and none far longer than the window.
    fits, overflows, room = 0, len(turns), _room(runtime, options)
    while overflows - fits > max(1, fits // 8):
        count = min(2 * fits + 1, (fits + overflows) // 2)
        fits, overflows = (count, overflows) if within(room, keeping(count)) else (fits, count)
    # Turns go several at a time, so that the next few requests start alike and find their prefix cached.
    stride = 1 << (fits // 8).bit_length()
    kept = keeping(fits - (fits - len(turns)) % stride)
    return kept, chat_prompt(runtime, kept, shifts)


def _droppable_turns(messages: Sequence[Message]) -> list[list[int]]:
    """Indices, oldest first. A turn is a user's message and all that answers it, so no result loses its call.

    The last turn keeps its question, and can lose only the earlier of its rounds of calls.
    """
    question = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    turns: list[list[int]] = []
    for index, message in enumerate(messages):
        if message.role == "system" or index == question:
            continue
        if (
            not turns
            or message.role == ("user" if index < question else "assistant")
            or turns[-1][-1] < question < index
        ):
            turns.append([])
        turns[-1].append(index)
    return turns[:-1] if turns and turns[-1][-1] > question else turns


def without_middle(runtime: Runtime, prompt: Prompt, keep: int, options: Options) -> Prompt:
    """An overlong prompt as a context shift would leave it: its first `keep` tokens, and its end.

    If those leave the end too little room, the prompt is still too long.
    """
    tokens, room = prompt.tokens, _room(runtime, options)
    start = tokens.floor(keep)
    end = tokens.ceil(len(tokens) - (room - start))
    if len(tokens) < runtime.limits.window or len(tokens) - end < room // _REPLY_SHARE:
        return prompt
    log.warning("a prompt of %d tokens lost %d to fit the window; -c sets its size", len(tokens), end - start)
    tokens.remove(start, end)
    return Prompt(tokens, prompt.preamble, text=prompt.text)


def _room(runtime: Runtime, options: Options) -> int:
    reply = runtime.limits.window // _REPLY_SHARE
    limited = options.max_tokens is not None and options.max_tokens >= 0
    return runtime.limits.window - max(1, min(reply, options.max_tokens or 0) if limited else reply)
