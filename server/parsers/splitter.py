"""Splits a reply into text, reasoning and calls as it streams."""

import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby

from slotwise.server.grammar.arguments import Schema
from slotwise.server.parsers.formats.calls import CallFormat, following_pattern, frame_pattern, spellings
from slotwise.server.parsers.formats.channels import Channels
from slotwise.server.parsers.formats.json_object import read_json
from slotwise.server.parsers.parts import CallArguments, CallStart, Part, Reasoning, Text
from slotwise.server.parsers.reader import Reader, Reading, Stops

_NOTHING = Stops(())
_LONGEST_FRAME = 1024


class Syntax:
    """All that a splitter looks for in the replies to one request."""

    def __init__(
        self,
        channels: Channels,
        markers: Iterable[str] = (),
        calls: CallFormat | None = None,
        tools: Mapping[str, Schema] | None = None,
    ) -> None:
        self.channels = channels
        self.calls = calls
        self.tools = tools or {}
        self.triggers = frozenset(calls.triggers(self.tools) if calls else ())
        # Tags around the answer are removed anywhere. Plain words around it are removed only at the start.
        self.hidden = frozenset((*markers, *(text for text in channels.wrappers if "<" in text or "[" in text)))
        self.openings = Stops([channels.think, channels.end_think, *channels.wrappers, *self.triggers])
        self.in_reasoning = Stops([channels.end_think, *markers])
        self.in_text = Stops([*self.hidden, *self.triggers])
        if calls:
            self.named = {spelling: name for name in self.tools for spelling in spellings(name)}
            self.named |= {name: name for name in self.tools}
            self.names = Stops(self.named)
            name = f"({self.names.pattern.pattern})"
            self.first = re.compile("|".join(frame_pattern(frame, name) for frame in calls.firsts))
            self.next = re.compile(following_pattern(calls.between, name) if calls.between else "(?!)")


class ReplySplitter:
    def __init__(
        self,
        syntax: Syntax | None = None,
        *,
        in_reasoning: bool = False,
        in_answer: bool = False,
        answer_is_json: bool = False,
        reasoning_format: str = "auto",
    ) -> None:
        self._answer_is_json = answer_is_json
        self._thoughts_apart = reasoning_format != "none"
        self._thoughts_inline = reasoning_format in ("none", "deepseek-legacy")
        self._reader = Reader()
        self._parts: list[Part] = []
        self._held_space: list[str] = []
        self._calls = 0
        self._parser = self._reply(syntax, in_reasoning, in_answer) if syntax else None

    def feed(self, text: str) -> list[Part]:
        if self._parser is None:
            return [Text(text)] if text else []
        self._reader.add(text)
        next(self._parser, None)
        parts, self._parts = self._parts, []
        return _coalesced(parts) if len(parts) > 1 else parts

    def finish(self) -> list[Part]:
        self._reader.ended = True
        return self.feed("")

    def _reply(self, syntax: Syntax, in_reasoning: bool, in_answer: bool) -> Reading[None]:
        reader, channels = self._reader, syntax.channels
        if in_reasoning:
            yield from self._reasoning(syntax)
        while not in_answer and (channels.delimiters or syntax.calls):
            yield from self._opening_space()
            mark = yield from reader.upcoming(syntax.openings)
            if not mark or mark in syntax.triggers:
                break
            reader.take(len(mark))
            if mark == channels.think:
                yield from self._reasoning(syntax)
            if (in_answer := mark == channels.answer) and self._answer_is_json:
                yield from reader.space()
        is_json = self._answer_is_json and (yield from reader.upcoming(syntax.in_text)) not in syntax.triggers
        if is_json and (yield from reader.peek()) in ("{", "[", '"'):
            yield from read_json(reader, self._text)  # its strings may say anything
        write = self._text_before_call if syntax.calls else self._text
        while mark := (yield from reader.before(syntax.in_text, write)):
            if mark not in syntax.triggers or not (yield from self._read_calls(syntax)):
                reader.take(len(mark))
                write("" if mark in syntax.hidden else mark)
        self._text("" if self._calls else "".join(self._held_space))

    def _opening_space(self) -> Reading[None]:
        space = yield from self._reader.space()
        if self._thoughts_inline:
            self._text(space)

    def _reasoning(self, syntax: Syntax) -> Reading[None]:
        channels = syntax.channels
        if self._thoughts_inline:
            self._text(channels.think)
        yield from self._opening_space()
        while (mark := (yield from self._reader.through(syntax.in_reasoning, self._thought))) != channels.end_think:
            if not mark:
                break
        self._held_space.clear()
        if self._thoughts_inline:
            self._text(mark)

    def _read_calls(self, syntax: Syntax) -> Reading[bool]:
        assert syntax.calls
        reader = self._reader
        found = yield from reader.match(syntax.first, _LONGEST_FRAME, syntax.names)
        if not found:
            return False
        self._held_space.clear()
        while found:
            name = syntax.named[next(filter(None, found.groups()))]
            self._parts.append(CallStart(self._calls, f"call_{secrets.token_hex(12)}", name))
            yield from syntax.calls.style.read(reader, syntax.tools[name], self._arguments)
            self._calls += 1
            found = yield from reader.match(syntax.next, _LONGEST_FRAME, syntax.names)
        yield from reader.before(_NOTHING, lambda _: None)  # the grammar allows only the closing frame here
        return True

    def _arguments(self, text: str) -> None:
        if text:
            self._parts.append(CallArguments(self._calls, text))

    def _text(self, text: str) -> None:
        if text:
            self._parts.append(Text(text))

    def _text_before_call(self, text: str) -> None:
        self._text(self._trimmed(text))

    def _thought(self, text: str) -> None:
        if self._thoughts_inline:
            self._text(text)
        if self._thoughts_apart and (trimmed := self._trimmed(text)):
            self._parts.append(Reasoning(trimmed))

    def _trimmed(self, text: str) -> str:
        """Hold whitespace back until it is known not to be the last thing before a tag."""
        body = text.rstrip()
        if not body:
            self._held_space.append(text)
            return ""
        held, self._held_space = self._held_space, [text[len(body) :]]
        return "".join(held) + body


def _coalesced(parts: list[Part]) -> list[Part]:
    merged: list[Part] = []
    for _, group in groupby(parts, lambda part: (type(part), getattr(part, "index", 0))):
        first, *rest = group
        if not isinstance(first, CallStart):
            first = replace(first, text=first.text + "".join(p.text for p in rest if not isinstance(p, CallStart)))
        merged.append(first)
    return merged
