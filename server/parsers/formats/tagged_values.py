"""The values of the tagged style, where a string has no quotes and so may look like any other value."""

import ast
import json
import sys
from collections import Counter, defaultdict
from typing import Any

from slotwise.server.grammar import arguments as schemas
from slotwise.server.grammar.arguments import Schema
from slotwise.server.grammar.conformance import Conformance
from slotwise.server.grammar.normal.budget import ExhaustedError
from slotwise.server.grammar.normal.pattern_syntax import PatternError
from slotwise.server.grammar.normal.shapes import kind_of
from slotwise.server.grammar.rules import Rules, escape, literal
from slotwise.server.parsers.formats.literals import escaped
from slotwise.server.parsers.reader import Emit, Reader, Reading, Stops

Variants = list[tuple[str, Schema]]

_ANY_KEY = "*"
_BRACKETS = {"object": "{", "array": "["}
_NUMBER = "-?[0-9][0-9.eE+-]*"
_INTEGER = "-?(0|[1-9][0-9]*)"
_UNBOUNDED = {
    "integer": _INTEGER,
    "number": rf"{_INTEGER}(\.[0-9]+)?([eE][+-]?[0-9]+)?",
    "boolean": "true|false",
    "null": "null",
}
_PYTHON_WORDS = {"boolean": '"True" | "False"', "null": '"None"'}
_FINITE = json.JSONDecoder(parse_float=lambda text: max(-sys.float_info.max, min(float(text), sys.float_info.max)))


def _unlisted(shape: Schema) -> list[Schema | bool]:
    return [*shape.get("patternProperties", {}).values(), shape.get("additionalProperties", True)]


def _spelling(schema: Schema) -> str:
    """A terminal for a scalar, if it is simple enough to have one."""
    if "enum" in schema:
        return " | ".join(literal(json.dumps(value)) for value in schema["enum"])
    return f"/{_UNBOUNDED[schema['type']]}/" if len(schema) == 1 and schema["type"] in _UNBOUNDED else ""


class ValueRules:
    """The lexer gives up the start of another value for as long as the text may still be a string.

    So a simple scalar is one terminal with its closing tag, as a string is, and a string keeps clear of the rest.
    """

    def __init__(self, rules: Rules, root: Schema, close: str, python_words: bool, names_kinds: bool) -> None:
        self._rules, self._root, self._close, self._python_words = rules, root, close, python_words
        self._rivals = {} if names_kinds else _rivals(root)

    def choices(self, key: str, variants: Variants) -> list[str]:
        rules, close = self._rules, literal(self._close)
        rivals = self._rivals.get(key, self._rivals.get(_ANY_KEY, set()))
        strings = [variant for kind, variant in variants if kind == "string"]
        if not rivals and _has_free_text(variants):  # which covers every other spelling
            return [schemas.bare_string(rules, {}, self._close)]
        others = [variant for kind, variant in variants if kind != "string"]
        bounded = [variant for variant in others if not _spelling(variant)]
        kinds = rivals | _needing_room(variants)
        starts = [f"{escape(_BRACKETS[kind])}(?s:.*)" for kind in _BRACKETS if kind in kinds]
        if "number" in kinds:
            starts.append(f"{_NUMBER}({escape(self._close[0])}(?s:.*)){'?' * ('number' in rivals)}")
        values = [schemas.bare_string(rules, variant, self._close, "|".join(starts)) for variant in strings]
        values += [schemas.closed(rules, f"({spelling}) {close}") for spelling in map(_spelling, others) if spelling]
        if bounded:
            values.append(f"{rules.json(schemas.standalone({'anyOf': bounded}, self._root))} {close}")
        for kind, variant in variants:
            if self._python_words and kind in _PYTHON_WORDS and "enum" not in variant:
                values.append(schemas.closed(rules, f"({_PYTHON_WORDS[kind]}) {close}"))
        return values


def _needing_room(variants: Variants) -> set[str]:
    return {kind for kind, variant in variants if kind != "string" and not _spelling(variant)}


def _rivals(root: Schema) -> dict[str, set[str]]:
    """Where a key's value depends on the shape of the arguments: by its terminal, the kinds that a string must avoid.

    The keys that some shape takes without listing them are treated as one.
    """
    shapes = [shape for _, shape in schemas.variants(root, root)]
    open_shapes = [shape for shape in shapes if any(value is not False for value in _unlisted(shape))]
    lists = Counter(key for shape in open_shapes for key in shape.get("properties", ()))
    values: dict[str, dict[str, Schema | bool]] = defaultdict(dict)
    for shape in shapes if len(shapes) > 1 else ():
        values[_ANY_KEY] |= {repr(value): value for value in _unlisted(shape)}
        for key, value in shape.get("properties", {}).items():
            values[literal(key) if lists[key] == len(open_shapes) else _ANY_KEY][repr(value)] = value
    rivals: dict[str, set[str]] = {}
    known: dict[str, tuple[set[str], bool]] = {}  # many keys may refer to one long union
    for key, distinct in values.items():
        for text in distinct.keys() - known.keys():
            variants = schemas.variants(distinct[text], root)
            known[text] = _needing_room(variants), _has_free_text(variants)
        options = [known[text] for text, value in distinct.items() if value is not False]
        clash = len(options) > 1 and any(kinds and not is_free for kinds, is_free in options)
        rivals[key] = {kind for kinds, _ in options for kind in kinds if clash}
    return rivals


def _has_free_text(variants: Variants) -> bool:
    return any(kind == "string" and schemas.is_free_text(variant) for kind, variant in variants)


class Call:
    """Writes one call's arguments as JSON. Whether `5` is a number or a string is for the schema to say."""

    def __init__(self, root: Schema, emit: Emit) -> None:
        self._root, self._emit = root, emit
        self._shapes = [shape for _, shape in schemas.variants(root, root)]
        self._conformance = Conformance(root)
        self._readings: dict[str, list[Any]] = {}
        self._undecided: list[str] = []  # until the other arguments show which of the shapes is meant
        self._separator = ""
        emit("{")

    def variants(self, key: str) -> Variants:
        values: list[Schema | bool] = []
        for shape in self._shapes:
            try:
                values.append(self._conformance.schema_at(shape, key))
            except (ExhaustedError, PatternError):
                values += _unlisted(shape)
        distinct = {repr(value): value for value in values}.values()
        return [variant for value in distinct for variant in schemas.variants(value, self._root)]

    def begins_json(self, first: str, variants: Variants) -> bool:
        """Whether a value that starts with this character is sure to be an object or an array."""
        if not any(_BRACKETS.get(kind) == first for kind, _ in variants):
            return False
        return not any(
            len(self._shapes) > 1 or schemas.is_free_text(text) or any(v[:1] == first for v in text.get("enum", ()))
            for kind, text in variants
            if kind == "string"
        )

    def stream(self, key: str, reader: Reader, ends: Stops) -> Reading[bool]:
        pieces: list[str] = []

        def write(text: str) -> None:
            pieces.append(text)
            self._emit(escaped(text))

        self._write(key, '"')
        if closed := (yield from reader.through(ends, write)):
            self._emit('"')
        self._readings[key] = ["".join(pieces)]
        return bool(closed)

    def add(self, key: str, text: str, kinds: set[str]) -> None:
        self._readings[key] = _readings(text, kinds)
        if len(self._readings[key]) > 1 and len(self._shapes) > 1:
            self._undecided.append(key)
        else:
            self._decide(key, self._shapes[0])

    def finish(self) -> None:
        if self._undecided:
            shape = next(filter(self._suits, self._shapes), self._shapes[0])
            for key in self._undecided:
                self._decide(key, shape)
        self._emit("}")

    def _suits(self, shape: Schema) -> bool:
        count = len(self._readings)
        return (
            shape.get("minProperties", 0) <= count <= shape.get("maxProperties", count)
            and all(key in self._readings for key in shape.get("required", ()))
            and all(
                any(self._conformance.of_property(value, key, shape) for value in readings)
                for key, readings in self._readings.items()
            )
        )

    def _decide(self, key: str, shape: Schema) -> None:
        first, *others = self._readings[key]
        value = others[0] if others and not self._conformance.of_property(first, key, shape) else first
        self._write(key, json.dumps(value, ensure_ascii=False))

    def _write(self, key: str, text: str) -> None:
        self._emit(f"{self._separator}{json.dumps(key, ensure_ascii=False)}: {text}")
        self._separator = ", "


def _readings(text: str, kinds: set[str]) -> list[Any]:
    """What the text spells, if that is of a kind that the parameter takes, and then the text itself."""
    for parse in (_FINITE.decode, ast.literal_eval):
        try:
            value = json.loads(json.dumps(parse(text.strip()), allow_nan=False))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if kind_of(value) in kinds - {"string"}:
            return [value, text] if "string" in kinds else [value]
    return [text]
