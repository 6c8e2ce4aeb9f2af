"""What all call formats share: frames of fixed text, which name the tool, around arguments in some style."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any, Protocol

from slotwise.server.grammar.arguments import Schema
from slotwise.server.grammar.rules import SPACE, Rules, escape
from slotwise.server.parsers.reader import Emit, Reader, Reading

# The holes of a frame.
NAME, ID, NUMBER = "\x01", "\x02", "\x03"
_ID_PATTERN = "[A-Za-z0-9_.:-]{1,40}"
_ID_FIELD = f', "id": "{ID}"'  # templates add it to earlier calls, but models seldom write it
_HOLES = {ID: _ID_PATTERN, NUMBER: "[0-9]{1,3}", _ID_FIELD: f"(?:{_ID_FIELD.replace(ID, _ID_PATTERN)})?"}

# The arguments of the call that a template is asked to render.
KEY_1, VALUE_1, KEY_2, VALUE_2 = "zqkeya", "zqvaluea", "zqkeyb", "zqvalueb"
SAMPLE: dict[str, Any] = {KEY_1: VALUE_1, KEY_2: VALUE_2}
RenderCall = Callable[[dict[str, Any]], str]

_TELLING = re.compile(r"tool|call|action|function", re.IGNORECASE)
_TELLING_TAG = re.compile(r"(?s).*?(?:tool|call|action|function)[^\s<>\[\]]*[>\]]", re.IGNORECASE)


class Style(Protocol):
    """A way to write arguments."""

    @property
    def name(self) -> str: ...

    @property
    def delimiters(self) -> tuple[str, ...]: ...

    def rule(self, rules: Rules, schema: Schema) -> str: ...

    def read(self, reader: Reader, schema: Schema, emit: Emit) -> Reading[None]:
        """Read one call's arguments and emit them as JSON."""


@dataclass(frozen=True, slots=True)
class CallFormat:
    style: Style
    firsts: tuple[str, ...]  # the spellings of what precedes the first call's arguments
    between: str | None  # from one call's arguments to the next one's; None if there can be only one
    last: str
    example: str = ""  # a call, to show to a model whose template does not describe tools
    write_arguments: Callable[[dict[str, Any]], str] | None = None  # for templates that cannot write calls

    @property
    def delimiters(self) -> tuple[str, ...]:
        return (*self.firsts, self.between or "", self.last, *self.style.delimiters)

    def triggers(self, names: Iterable[str]) -> tuple[str, ...]:
        """Texts that begin a call, and that prose is unlikely to contain."""
        found, spelled = [], [spelling for name in names for spelling in spellings(name)]
        for frame in self.firsts:
            fixed, *_ = re.split(f"[{NAME}{ID}{NUMBER}]", frame)
            if tag := _TELLING_TAG.match(fixed):
                found.append(tag[0])
            elif _TELLING.search(fixed):
                found.append(fixed.partition("{")[0].rstrip() or fixed)
            else:
                after = frame.partition(NAME)[2]
                ending = after[: after.find(">") + 1] or after[:1]
                ending = ending if ending.strip() else ending + "{"
                found += [fixed + spelling + ending for spelling in spelled]
        return tuple(dict.fromkeys(found))

    def write(self, calls: list[tuple[str, dict[str, Any]]]) -> str:
        assert self.write_arguments
        frames = [self.firsts[0], *[self.between or self.last + self.firsts[0]] * (len(calls) - 1)]
        written = (
            frame.replace(NAME, name) + self.write_arguments(arguments)
            for frame, (name, arguments) in zip(frames, calls, strict=True)
        )
        return "".join(written) + self.last


def spellings(name: str) -> list[str]:
    """A model may write a tool's name as it is, or as the list of tools shows it, in JSON."""
    return list(dict.fromkeys([name, json.dumps(name, ensure_ascii=False)[1:-1]]))


def shared_start(first: str, second: str) -> str:
    return commonprefix([first, second])  # noqa: RUF071 (these are not paths)


def frame_pattern(frame: str, name: str) -> str:
    """A regular expression for a frame, given one for the name. Line breaks and indentation may vary."""
    pieces = []
    for piece in re.split(rf"({_ID_FIELD}|[{NAME}{ID}{NUMBER}]| *\n\s*)", frame):
        if "\n" in piece:
            pieces.append(rf"[ \t\n]{{0,{len(piece) + 2}}}")
        else:
            pieces.append(name if piece == NAME else _HOLES.get(piece) or escape(piece))
    return "".join(pieces)


def following_pattern(frame: str, name: str) -> str:
    """The same for a frame that comes after arguments."""
    return SPACE + frame_pattern(frame, name)
