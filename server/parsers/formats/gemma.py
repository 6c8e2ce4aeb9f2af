"""Gemma's notation, `city:<|"|>Oslo<|"|>,days:3`: bare keys, and unescaped strings between quote tokens."""

import json
import re
from dataclasses import dataclass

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
        return _Values(rules, schema, self.quote).arguments()

    def read(self, reader: Reader, schema: Schema, emit: Emit) -> Reading[None]:
        yield from read_entries(reader, emit, Stops([self.quote]), end="}")


class _Values:
    """Rules for the values under one tool's schema."""

    def __init__(self, rules: Rules, root: Schema, quote: str) -> None:
        self._rules, self._root, self._quote = rules, root, quote
        self._names: dict[str, str] = {}
        self._pending: list[tuple[str, Schema | bool]] = []

    def arguments(self) -> str:
        """Values are named first and defined later, as a schema may contain itself."""
        start = schemas.arguments(self._rules, self._root, self._entry, ",", self._quote)
        while self._pending:
            name, schema = self._pending.pop()
            choices = [self._variant(kind, variant) for kind, variant in schemas.variants(schema, self._root)]
            self._rules.define(name, " | ".join(choices))
        return start

    def _entry(self, key: str, schema: Schema | bool) -> str:
        head = self._rules.terminal(f'{key} ":"')
        return f"{head} {self._value(schema)}"

    def _value(self, schema: Schema | bool) -> str:
        key = json.dumps(schema)
        if key not in self._names:
            self._names[key] = self._rules.name()
            self._pending.append((self._names[key], schema))
        return self._names[key]

    def _variant(self, kind: str, schema: Schema) -> str:
        if kind == "string":
            return f"{literal(self._quote)} {schemas.bare_string(self._rules, schema, self._quote)}"
        if kind == "object":
            return f'"{{" {schemas.members(self._rules, schema, self._entry, ",", self._quote)} "}}"'
        if kind == "array":
            return f'"[" {self._items(schema)} "]"'
        return self._rules.json(schema)

    def _items(self, schema: Schema) -> str:
        prefix, item = schema.get("prefixItems", []), schema.get("items", True)
        fewest, most = schema.get("minItems", 0), schema.get("maxItems")
        if False in prefix:
            prefix, item = prefix[: prefix.index(False)], False
        rest = ""
        if item is not False:
            rest = schemas.repeated(self._value(item), '","', max(fewest - len(prefix), 1), most and most - len(prefix))
        for count in range(len(prefix), 0, -1):  # the rules for what follows this many items, from the last
            more = rest and f'("," {rest}){"" if count < fewest else "?"}'
            rest = self._rules.rule(f"{self._value(prefix[count - 1])} {more}")
        return rest and f"({rest}){'' if fewest else '?'}"


def recognise(render: RenderCall) -> tuple[Gemma, str] | None:
    found = _SAMPLE.search(render(SAMPLE))
    return (Gemma(found[1]), found[0]) if found else None
