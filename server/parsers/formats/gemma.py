"""Gemma's notation, `city:<|"|>Oslo<|"|>,days:3`: bare keys, and unescaped strings between quote tokens."""

import json
import re
from dataclasses import dataclass
from typing import Any

from slotwise.server.grammar import arguments as schemas
from slotwise.server.grammar.arguments import Schema
from slotwise.server.grammar.rules import Rules, literal
from slotwise.server.parsers.formats.calls import KEY_1, KEY_2, SAMPLE, VALUE_1, VALUE_2, RenderCall
from slotwise.server.parsers.formats.literals import read_entries
from slotwise.server.parsers.reader import Emit, Reader, Reading, Stops

_SAMPLE = re.compile(rf"(?<=\{{){KEY_1}:(<.+?>){VALUE_1}\1,{KEY_2}:\1{VALUE_2}\1(?=\}})")


@dataclass(frozen=True, slots=True)
class Gemma:
    quote: str
    name = "Gemma"

    @property
    def delimiters(self) -> tuple[str, ...]:
        return (self.quote,)

    def rule(self, rules: Rules, schema: Schema) -> str:
        return schemas.arguments(rules, schema, _Values(rules, schema, self.quote).entry, ",")

    def read(self, reader: Reader, schema: Schema, emit: Emit) -> Reading[None]:
        yield from read_entries(reader, emit, Stops([self.quote]), end="}")


class _Values:
    """Rules for the values under one tool's schema."""

    def __init__(self, rules: Rules, root: Schema, quote: str) -> None:
        self._rules, self._root, self._quote = rules, root, quote
        self._names: dict[str, str] = {}

    def entry(self, key: str, schema: Schema | bool) -> str:
        head = self._rules.terminal(f'{key} ":"')
        return f"{head} {self._value(schema)}"

    def _value(self, schema: Schema | bool) -> str:
        key = json.dumps(schema)
        if key not in self._names:
            self._names[key] = self._rules.name()  # named first, as a schema may contain itself
            choices = [self._variant(kind, variant) for kind, variant in schemas.variants(schema, self._root)]
            self._rules.define(self._names[key], " | ".join(choices))
        return self._names[key]

    def _variant(self, kind: str, schema: Schema) -> str:
        if kind == "string":
            return f"{literal(self._quote)} {schemas.bare_string(self._rules, schema, self._quote)}"
        if "const" in schema:
            return literal(self._written(schema["const"]))
        if kind == "object":
            return f'"{{" {schemas.members(self._rules, schema, self.entry, ",")} "}}"'
        if kind == "array":
            return f'"[" {self._items(schema)} "]"'
        return self._rules.json(schemas.standalone(schema, self._root))

    def _items(self, schema: Schema) -> str:
        if "prefixItems" in schema:
            return ' "," '.join(map(self._value, schema["prefixItems"]))
        fewest, most = schema.get("minItems", 0), schema.get("maxItems")
        if most == 0:
            return ""
        item = self._value(schema.get("items", True))
        more = "" if most == 1 else f'("," {item}){{{max(fewest - 1, 0)},{most - 1 if most else ""}}}'
        return f"({item} {more}){'' if fewest else '?'}"

    def _written(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{self._written(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._written, value)) + "]"
        return self._quote + value + self._quote if isinstance(value, str) else json.dumps(value)


def recognise(render: RenderCall) -> tuple[Gemma, str] | None:
    found = _SAMPLE.search(render(SAMPLE))
    return (Gemma(found[1]), found[0]) if found else None
