"""Turns notations that are nearly JSON into JSON, as they stream."""

import json
import re

from slotwise.server.parsers.reader import Emit, Reader, Reading, Stops

_PUNCTUATION = {"{": "{", "}": "}", "[": "[", "]": "]", ",": ", ", ":": ": ", "=": ": ", ")": ""}
_WORD_ENDS = Stops(_PUNCTUATION)
_WORDS = {"True": "true", "False": "false", "None": "null"}
_IN_QUOTES = {quote: Stops([quote, "\\"]) for quote in "'\""}
_JSON_ESCAPE = re.compile(r'["\\/bfnrtu]')


def escaped(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def read_entries(reader: Reader, emit: Emit, quotes: Stops, end: str) -> Reading[None]:
    """Read `key=value, key:value` up to `end`, which is left unread, and emit a JSON object."""
    emit("{")
    depth = 0
    while True:
        yield from reader.space()
        if quote := (yield from reader.accept(quotes)):
            yield from _read_string(reader, emit, quote)
            continue
        word: list[str] = []
        mark = yield from reader.before(_WORD_ENDS, word.append)
        if not mark:
            return
        text = "".join(word).strip()
        if text:
            emit(f'"{escaped(text)}"' if mark in ":=" else _WORDS.get(text, text))
        if mark == end and depth == 0:
            return emit("}")
        depth += (mark in "{[") - (mark in "}]")
        emit(_PUNCTUATION[reader.take(1)])


def _read_string(reader: Reader, emit: Emit, quote: str) -> Reading[None]:
    emit('"')
    stops = _IN_QUOTES.get(quote) or Stops([quote])  # only Python's quotes have escapes
    while (mark := (yield from reader.through(stops, lambda text: emit(escaped(text))))) == "\\":
        character = reader.take(len((yield from reader.peek())))
        if _JSON_ESCAPE.match(character):
            emit("\\" + character)
        else:
            emit(character if character == "'" else escaped("\\" + character))
    if mark:
        emit('"')
