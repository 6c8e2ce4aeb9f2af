"""Arguments as Python's keyword arguments, `city="Oslo", days=3`: LFM."""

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

_SAMPLE = re.compile(rf"""(?<=\(){KEY_1}=(['"]){VALUE_1}\1, ?{KEY_2}=\1{VALUE_2}\1(?=\))""")
_QUOTES = Stops("'\"")
_SINGLE_QUOTED = r"/'([^'\\]|\\[^u]|\\u[0-9a-fA-F]{4})*'/"
_WORDS = {"boolean": '"True" | "False"', "null": '"None"'}


@dataclass(frozen=True, slots=True)
class Pythonic:
    name = "pythonic"
    delimiters = ()

    def rule(self, rules: Rules, schema: Schema) -> str:
        def entry(key: str, value: Schema | bool) -> str:
            head = rules.terminal(f'{key} "="')
            return f"{head} ({' | '.join(_spellings(rules, value, schema))})"

        return schemas.arguments(rules, schema, entry, ", ", quote='"')

    def read(self, reader: Reader, schema: Schema, emit: Emit) -> Reading[None]:
        yield from read_entries(reader, emit, _QUOTES, end=")")


def _spellings(rules: Rules, schema: Schema | bool, root: Schema) -> list[str]:
    """Any value may be JSON, and the simple ones may be Python too."""
    spellings = [rules.json(schemas.standalone(schema if isinstance(schema, dict) else {}, root))]
    for kind, variant in schemas.variants(schema, root):
        if kind == "string" and schemas.is_free_text(variant):
            spellings.append(_SINGLE_QUOTED)
        elif kind == "string" and (values := [value for value in variant.get("enum", ()) if value.isprintable()]):
            spellings.append(rules.terminal(" | ".join(literal(repr(value)) for value in values)))
        elif kind in _WORDS and "enum" not in variant:
            spellings.append(_WORDS[kind])
    return spellings


def write(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())


def recognise(render: RenderCall) -> tuple[Pythonic, str] | None:
    found = _SAMPLE.search(render(SAMPLE))
    return (Pythonic(), found[0]) if found else None
