"""Each argument in tags of its own, with strings unescaped.

XML parameters (`<parameter=city>Oslo</parameter>`: Qwen-Coder, Seed, MiniMax, DeepSeek from 3.2) and key/value tags
(`<arg_key>city</arg_key><arg_value>Oslo</arg_value>`: GLM) differ only in their delimiters.
"""

import ast
import json
import re
import sys
from dataclasses import dataclass
from typing import Any

from slotwise.server.grammar import arguments as schemas
from slotwise.server.grammar.arguments import Schema
from slotwise.server.grammar.conformance import Conformance
from slotwise.server.grammar.rules import SPACE, Rules, escape, literal
from slotwise.server.parsers.formats.calls import KEY_1, KEY_2, SAMPLE, VALUE_1, VALUE_2, RenderCall, shared_start
from slotwise.server.parsers.formats.json_object import read_json
from slotwise.server.parsers.formats.literals import escaped
from slotwise.server.parsers.reader import Emit, Reader, Reading, Stops

_SAMPLE = re.compile(f"(?s)(.*){KEY_1}(.+){VALUE_1}(.+){KEY_2}.+{VALUE_2}(.*)")
_OTHER_KINDS: dict[str, Any] = {"number": 7, "boolean": True, "null": None, "object": {}, "array": []}
_CDATA = Stops(["<![CDATA["])
_BRACKETS = {"object": "{", "array": "["}
_SCALAR = "(-?[0-9][0-9.eE+-]*|[tT]rue|[fF]alse|null|None)"
_FINITE = json.JSONDecoder(parse_float=lambda text: max(-sys.float_info.max, min(float(text), sys.float_info.max)))
_PYTHON_WORDS = {"boolean": '"True" | "False"', "null": '"None"'}


@dataclass(frozen=True, slots=True)
class Tagged:
    open: str
    middles: dict[str, str]  # from the key to the value, by the kind of value: some formats name it there
    close: str
    python_words: bool  # the template writes True for true
    cdata: bool  # and wraps strings that look like markup
    name = "tagged"

    @property
    def delimiters(self) -> tuple[str, ...]:
        return (self.open, *self.middles.values(), self.close)

    def rule(self, rules: Rules, schema: Schema) -> str:
        return schemas.arguments(rules, schema, lambda key, value: self._entry(rules, key, value, schema))

    def _entry(self, rules: Rules, key: str, schema: Schema | bool, root: Schema) -> str:
        by_middle: dict[str, list[tuple[str, Schema]]] = {}
        for kind, variant in schemas.variants(schema, root):
            by_middle.setdefault(self.middles[kind], []).append((kind, variant))
        choices = []
        for middle, variants in by_middle.items():
            head = rules.terminal(f"/{SPACE}/ {literal(self.open)} {key} {literal(middle)}")
            choices.append(f"{head} ({' | '.join(self._values(rules, variants, root))})")
        return " | ".join(choices)

    def _values(self, rules: Rules, variants: list[tuple[str, Schema]], root: Schema) -> list[str]:
        strings = [variant for kind, variant in variants if kind == "string"]
        if any(map(schemas.is_free_text, strings)):  # which covers every other spelling
            return [schemas.bare_string(rules, {}, self.close)]
        # The lexer gives up the start of another value for as long as the text may still be a string.
        scalar = _SCALAR + escape(self.close[0])
        starts = {escape(_BRACKETS.get(kind, "")) or scalar for kind, _ in variants if kind != "string"}
        values = [schemas.bare_string(rules, variant, self.close, "|".join(sorted(starts))) for variant in strings]
        if others := [variant for kind, variant in variants if kind != "string"]:
            union = others[0] if len(others) == 1 else {"anyOf": others}
            values.append(f"{rules.json(schemas.standalone(union, root))} {literal(self.close)}")
        for kind, variant in variants:
            if self.python_words and kind in _PYTHON_WORDS and "enum" not in variant:
                values.append(f"({_PYTHON_WORDS[kind]}) {literal(self.close)}")
        return values

    def read(self, reader: Reader, schema: Schema, emit: Emit) -> Reading[None]:
        opens, middles = Stops([self.open]), Stops(self.middles.values())
        closes = Stops([self.close, self.close.strip()])
        call = _Call(schema, emit)
        while True:
            yield from reader.space()
            if not (yield from reader.accept(opens)):
                break
            pieces: list[str] = []
            if not (middle := (yield from reader.through(middles, pieces.append))):
                return
            key, pieces = "".join(pieces), []
            variants = [(kind, variant) for kind, variant in call.variants(key) if self.middles[kind] == middle]
            kinds = {kind for kind, _ in variants}
            wrapped = self.cdata and (yield from reader.accept(_CDATA))
            if wrapped or kinds == {"string"}:
                ends = Stops([f"]]>{self.close}", self.close]) if wrapped else closes
                if not (yield from call.stream(key, reader, ends)):
                    return
            else:
                if call.begins_json((yield from reader.peek()), variants):
                    yield from read_json(reader, pieces.append)  # its strings may contain the closing tag
                if not (yield from reader.through(closes, pieces.append)):
                    return
                call.add(key, _readings("".join(pieces), kinds))
        # A reply that was cut short must not look like a whole call.
        if not reader.breaks_off_in(self.open):
            call.finish()


class _Call:
    """Writes one call's arguments as JSON. Whether `5` is a number or a string is for the schema to say."""

    def __init__(self, root: Schema, emit: Emit) -> None:
        self._root, self._emit = root, emit
        self._shapes = [shape for _, shape in schemas.variants(root, root)]
        self._conformance = Conformance(root)
        self._readings: dict[str, list[Any]] = {}
        self._undecided: list[str] = []  # until the other arguments show which of the shapes is meant
        self._separator = ""
        emit("{")

    def variants(self, key: str) -> list[tuple[str, Schema]]:
        values = []
        for shape in self._shapes:
            others = [*shape.get("patternProperties", {}).values(), shape.get("additionalProperties", True)]
            values += [shape["properties"][key]] if key in shape.get("properties", ()) else others
        distinct = {repr(value): value for value in values}.values()
        return [variant for value in distinct for variant in schemas.variants(value, self._root)]

    def begins_json(self, first: str, variants: list[tuple[str, Schema]]) -> bool:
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

    def add(self, key: str, readings: list[Any]) -> None:
        self._readings[key] = readings
        if len(readings) > 1 and len(self._shapes) > 1:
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
        if schemas.kind_of(value) in kinds - {"string"}:
            return [value, text] if "string" in kinds else [value]
    return [text]


def recognise(render: RenderCall) -> tuple[Tagged, str] | None:
    sample = render(SAMPLE)
    if not (found := _SAMPLE.fullmatch(sample)):
        return None
    before, middle, between, after = found.groups()
    close = shared_start(between, after)
    close = close[: close.rfind(">") + 1]
    opener = between.removeprefix(close).lstrip()
    if not (close and opener and before.endswith(opener)) or sample.count(KEY_1) > 1:
        return None
    middles = {"string": middle}
    for kind, value in _OTHER_KINDS.items():
        written = render({KEY_1: value}).partition(KEY_1)[2].partition(close)[0]
        named = re.fullmatch(r"(?s)(.*>\n?)[^>]*", written)
        middles[kind] = named[1] if named else middle
    python_words, cdata = "True" in render({KEY_1: True}), "<![CDATA[" in render({KEY_1: "<"})
    style = Tagged(opener, middles, close, python_words, cdata)
    return style, sample[len(before.removesuffix(opener).rstrip()) : len(sample) - len(after) + len(close)]
