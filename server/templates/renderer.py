"""Renders one template. It learns what the template can do by rendering sample conversations of made-up words."""

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from slotwise.server.conversation import Message, Tool, ToolCall
from slotwise.server.errors import RequestError
from slotwise.server.parsers.formats import generic
from slotwise.server.parsers.formats.calls import KEY_1, KEY_2, SAMPLE, CallFormat, shared_start
from slotwise.server.parsers.formats.channels import find_channels
from slotwise.server.parsers.formats.recognition import CALL_IDS, TOOL_NAMES, recognise
from slotwise.server.templates import history, sandbox
from slotwise.server.templates.effort import Efforts
from slotwise.server.templates.history import Capabilities
from slotwise.server.templates.learn_order import learn_order
from slotwise.server.templates.tokenizer import PromptTokenizer
from slotwise.server.templates.turns import Order

Render = Callable[[dict[str, Any]], str]

_QUESTION, _ANSWER, _THOUGHT, _EXTRA = "ZQQUESTION", "ZQANSWER", "ZQTHOUGHT", "ZQEXTRA"
_ASKED, _ANSWERED = Message("user", _QUESTION), Message("assistant", _ANSWER)
_PROPERTIES = {key: {"type": "string", "description": "Text"} for key in (KEY_1, KEY_2)}
_TOOLS = [Tool(name, _EXTRA, {"type": "object", "properties": _PROPERTIES, "required": [KEY_1]}) for name in TOOL_NAMES]
_ANY_ORDER = Order()
_TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_|a-z]+\]|\[e~\[")
# What some models end a turn with when it has calls.
_CALL_ENDS = ("<|call|>", "<|calls|>", "<|eom_id|>", "<|tool_response>", "<|START_OF_TURN_TOKEN|>")


def _calling(arguments: Sequence[dict[str, Any]], ids: Sequence[str] = CALL_IDS) -> Message:
    calls = map(ToolCall, ids, TOOL_NAMES, map(json.dumps, arguments))
    return Message("assistant", tool_calls=tuple(calls))


def _for_translation(turn: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
    """TranslateGemma reads its two languages from each of the user's turns."""
    languages = {name: variables.get(name, "en-GB") for name in ("source_lang_code", "target_lang_code")}
    return (
        turn | {"content": [{"type": "text", "text": turn["content"], **languages}]} if turn["role"] == "user" else turn
    )


def switches(thinking: bool, preserve: bool) -> dict[str, Any]:
    """Each family of templates has its own names for these."""
    forget = dict.fromkeys(("clear_thinking", "drop_thinking", "truncate_history_thinking"), not preserve)
    return {"enable_thinking": thinking, "preserve_thinking": preserve, **forget}


class Renderer:
    def __init__(self, render: Render, source: str, tokenizer: PromptTokenizer) -> None:
        self._render = render
        self._source = source
        self._tokenizer = tokenizer
        vocabulary = tokenizer.vocabulary
        self._constants = {"bos_token": vocabulary.text(vocabulary.bos), "eos_token": vocabulary.text(vocabulary.eos)}
        self.capabilities = Capabilities()
        self.calls = generic.GENERIC
        self._learn_roles()
        self._learn_reasoning()
        self._header = self._try([_ASKED], _TOOLS, prompt=True).rpartition(_QUESTION)[2]
        thoughtful = self._try([_ASKED, replace(_ANSWERED, reasoning=_THOUGHT)], _TOOLS)
        tags = "</think>" if "</think>" in vocabulary.special else ""
        self.channels = find_channels(f"{thoughtful} {self._header} {source} {tags}")
        turns = self._try([_ASKED, _ANSWERED, Message("user", _EXTRA)]).partition(_ANSWER)[2]
        self.turn_break = turns.partition(_EXTRA)[0]
        for wrapper in (self.channels.end_answer, *self.channels.asides):
            self.turn_break = self.turn_break.removeprefix(wrapper)
        ending = _TAG.match(self.turn_break.lstrip())
        self.end_of_turn = ending[0] if ending else ""
        self.calls = self._learn_calls()
        history_shown = self._try([_ASKED, replace(_ANSWERED, reasoning=_THOUGHT), _ASKED])
        self.preserves_reasoning = _THOUGHT in history_shown
        self._orders = {
            bool(tools): learn_order(partial(self._try, tools=tools, prompt=True)) for tools in ((), _TOOLS)
        }
        self._efforts = Efforts(source, lambda variables: self._try([_ASKED], prompt=True, thinking=True, **variables))

    def render(self, messages: list[Message], tools: Sequence[Tool], variables: dict[str, Any]) -> str:
        """`variables` are already escaped."""
        write = partial(self._write, variables=self._efforts.fitted(variables), order=self._orders[bool(tools)])
        deadline = time.thread_time() + sandbox.SECONDS
        try:
            return write(messages, tools)
        except RequestError:
            # Templates that walk a schema themselves trip over valid ones, such as a list of types.
            listable = [
                tool if time.thread_time() > deadline or self._try([_ASKED], [tool]) else history.simplified(tool)
                for tool in tools
            ]
            if listable == list(tools):
                raise
            return write(messages, listable)

    def _write(self, messages: list[Message], tools: Sequence[Tool], variables: dict[str, Any], order: Order) -> str:
        instructions = ""
        if tools and not self.capabilities.lists_tools:
            instructions, tools = self._tokenizer.escape(generic.describe(tools)) + self.calls.example, ()
        listed = self._tokenizer.escape([history.tool_as_json(tool) for tool in tools])
        given = {"date_string": f"{datetime.now():%d %b %Y}"} | ({"tools": listed} if listed else {})
        if "'\\nToday is ' + datetime" in self._source:  # FireFunction has names of its own
            functions = json.dumps([tool["function"] for tool in listed], ensure_ascii=False, indent=2)
            given |= {"functions": functions, "datetime": datetime.now().strftime("%b %d %Y")}
        turns = history.as_json(messages, self.capabilities, self._tokenizer, instructions, order)
        if 'content["source_lang_code"]' in self._source:
            turns = [_for_translation(turn, variables) for turn in turns]
        try:
            return self._render(self._constants | given | variables | {"messages": turns})
        except Exception as error:  # a template can raise anything
            raise RequestError(f"the model's chat template refused these messages: {error}", field="messages") from None

    def written(self, messages: list[Message], tools: Sequence[Tool]) -> str:
        """What a model would write for the last message's calls, less any empty reasoning and the end of its turn."""
        text = self._try(messages, tools).rpartition(_QUESTION)[2]
        header = self._header.rstrip()
        for mark in (self.channels.end_think, self.channels.think):
            header = header.removesuffix(mark).rstrip()
        if not text.startswith(header) and (tags := _TAG.findall(header)) and tags[-1] in text:
            header = "".join(text.partition(tags[-1])[:2])  # a prompt has more before the reply than a history has
        text = text[len(shared_start(text, header)) :].lstrip()
        while mark := next((mark for mark in self.channels.delimiters if text.startswith(mark)), ""):
            text = text.removeprefix(mark).lstrip()
        final = max(text.rfind(messages[-1].tool_calls[-1].name), 0)
        ends = (text.find(end, final) for end in (self.end_of_turn, self._constants["eos_token"], *_CALL_ENDS) if end)
        return text[: min((end for end in ends if end >= 0), default=len(text))].rstrip()

    def _try(
        self,
        messages: list[Message],
        tools: Sequence[Tool] = (),
        prompt: bool = False,
        order: Order = _ANY_ORDER,
        **variables: Any,
    ) -> str:
        try:
            return self._write(
                messages, tools, switches(True, True) | variables | {"add_generation_prompt": prompt}, order
            )
        except RequestError:
            return ""

    def _adopt(self, works: Callable[[], object], *changes: dict[str, Any]) -> bool:
        """Keep the capabilities if they work, or else make the first of these changes that does."""
        before = self.capabilities
        for change in ({}, *changes):
            self.capabilities = replace(before, **change)
            if works():
                return True
        self.capabilities = before
        return False

    def _learn_roles(self) -> None:
        self._adopt(lambda: _QUESTION in self._try([_ASKED]), {"typed_content": True})
        self._adopt(lambda: self._try([_ASKED, _ANSWERED]), {"reasoning_required": True})
        system = Message("system", _EXTRA)
        self._adopt(lambda: _EXTRA in self._try([system, _ASKED]), {"system_role": False})
        self._adopt(
            lambda: _EXTRA in self._try([_ASKED, _ANSWERED, system, _ASKED]).partition(_ANSWER)[2],
            {"later_system": False},
        )

    def _learn_reasoning(self) -> None:
        replies = [replace(reply, reasoning=_THOUGHT) for reply in (_ANSWERED, _calling([SAMPLE]))]
        self._adopt(
            lambda: any(_THOUGHT in self._try([_ASKED, reply], _TOOLS) for reply in replies),
            {"reasoning_key": "thinking"},
            {"reasoning_key": "reasoning"},
        )
        wordy = replace(replies[1], content=_ANSWER)
        self._adopt(lambda: self._try([_ASKED, wordy], _TOOLS), {"reasoning_or_content": True})
        tagged = Message("assistant", "<|channel|>final<|message|>")
        self._adopt(lambda: self._try([_ASKED, tagged]), {"tags_in_replies": False})

    def _learn_calls(self) -> CallFormat:
        def recognised() -> CallFormat | None:
            return recognise(lambda arguments: self.written([_ASKED, _calling(arguments)], _TOOLS), self.channels)

        def round_trip(arguments: list[dict[str, Any]], ids: Sequence[str]) -> str:
            results = [Message("tool", _THOUGHT, tool_call_id=call_id) for call_id in ids[: len(arguments)]]
            return self._try([_ASKED, _calling(arguments, ids), *results], _TOOLS)

        calls = recognised()
        as_text, null = {"text_arguments": True}, {"null_content": True}
        if calls is None and self._adopt(recognised, as_text, null, as_text | null):
            calls = recognised()
        lists_tools = _EXTRA in self._try([_ASKED], _TOOLS, prompt=True)
        if calls is None:
            known = generic.unwritten_format(self._source)
            calls = known or generic.GENERIC
            lists_tools &= known is not None
            self.capabilities = replace(self.capabilities, written_calls=calls, tool_role=known is not None)
        self.capabilities = replace(
            self.capabilities, lists_tools=lists_tools, parallel_calls=calls.between is not None
        )
        self._adopt(lambda: _THOUGHT in round_trip([SAMPLE], CALL_IDS), {"tool_role": False})
        self._adopt(lambda: round_trip([SAMPLE], ["call_with_a_long_id"]), {"short_ids": True})
        self._adopt(lambda: self._try([_ASKED, replace(_calling([SAMPLE]), name=_EXTRA)]), {"named_callers": False})
        return calls
