"""Arguments as a JSON object: Hermes, Qwen, Llama 3, Mistral, DeepSeek up to 3.1, Kimi K2, Command R, gpt-oss."""

import re
from dataclasses import dataclass

from slotwise.server.grammar.arguments import Schema
from slotwise.server.grammar.rules import Rules
from slotwise.server.parsers.formats.calls import KEY_1, KEY_2, SAMPLE, VALUE_1, VALUE_2, RenderCall
from slotwise.server.parsers.reader import Emit, Reader, Reading, Stops

_SAMPLE = re.compile(rf'\{{\s*"{KEY_1}":\s*"{VALUE_1}",\s*"{KEY_2}":\s*"{VALUE_2}"\s*\}}')
_STRUCTURE = Stops('{}[]"')
_STRING_BODY = re.compile(r'(?:[^"\\]++|\\.)*+')
_IN_STRING = Stops('"\\')


@dataclass(frozen=True, slots=True)
class JsonObject:
    indented: bool = False
    name = "JSON"
    delimiters = ()

    def rule(self, rules: Rules, schema: Schema) -> str:
        return rules.json(schema, self.indented)

    def read(self, reader: Reader, schema: Schema, emit: Emit) -> Reading[None]:
        yield from read_json(reader, emit)


def read_json(reader: Reader, emit: Emit) -> Reading[None]:
    """Pass on one object, array or string."""
    yield from reader.space()
    depth, quoted = 0, False
    while mark := (yield from reader.through(_IN_STRING if quoted else _STRUCTURE, emit)):
        emit(mark)
        if mark == "\\":
            emit(reader.take(len((yield from reader.peek()))))
        elif mark == '"':
            quoted = not quoted
        else:
            depth += 1 if mark in "{[" else -1
        if quoted:
            emit(reader.take_run(_STRING_BODY))
        elif depth <= 0:
            return


def recognise(render: RenderCall) -> tuple[JsonObject, str] | None:
    found = _SAMPLE.search(render(SAMPLE))
    return (JsonObject("\n" in found[0]), found[0]) if found else None
