"""Each argument in tags of its own, with strings unescaped.

XML parameters (`<parameter=city>Oslo</parameter>`: Qwen-Coder, Seed, MiniMax, DeepSeek from 3.2) and key/value tags
(`<arg_key>city</arg_key><arg_value>Oslo</arg_value>`: GLM) differ only in their delimiters.
"""

import ast
import json
import re
from dataclasses import dataclass
from typing import Any

from slotwise.server.grammar import arguments as schemas
from slotwise.server.grammar.arguments import Schema
from slotwise.server.grammar.rules import SPACE, Rules, literal
from slotwise.server.parsers.formats.calls import KEY_1, KEY_2, SAMPLE, VALUE_1, VALUE_2, RenderCall, shared_start
from slotwise.server.parsers.formats.json_object import read_json
from slotwise.server.parsers.formats.literals import escaped
from slotwise.server.parsers.reader import Emit, Reader, Reading, Stops

_SAMPLE = re.compile(f"(?s)(.*){KEY_1}(.+){VALUE_1}(.+){KEY_2}.+{VALUE_2}(.*)")
_OTHER_KINDS: dict[str, Any] = {"number": 7, "boolean": True, "null": None, "object": {}, "array": []}
_CDATA = Stops(["<![CDATA["])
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
        values = [schemas.bare_string(rules, variant, self.close) for variant in strings]
        if others := [variant for kind, variant in variants if kind != "string"]:
            union = others[0] if len(others) == 1 else {"anyOf": others}
            values.append(f"{rules.json(schemas.standalone(union, root))} {literal(self.close)}")
        for kind, variant in variants:
            if self.python_words and kind in _PYTHON_WORDS and "const" not in variant:
                values.append(f"({_PYTHON_WORDS[kind]}) {literal(self.close)}")
        return values

    def read(self, reader: Reader, schema: Schema, emit: Emit) -> Reading[None]:
        opens, middles = Stops([self.open]), Stops(self.middles.values())
        closes = Stops([self.close, self.close.strip()])
        emit("{")
        separator = ""
        while True:
            yield from reader.space()
            if not (yield from reader.accept(opens)):
                break
            pieces: list[str] = []
            if not (middle := (yield from reader.through(middles, pieces.append))):
                return
            key = "".join(pieces)
            emit(f"{separator}{json.dumps(key, ensure_ascii=False)}: ")
            separator = ", "
            kinds = {kind for kind in _kinds(key, schema) if self.middles[kind] == middle}
            wrapped = self.cdata and (yield from reader.accept(_CDATA))
            if wrapped or kinds == {"string"}:
                emit('"')
                ends = Stops([f"]]>{self.close}", self.close]) if wrapped else closes
                if not (yield from reader.through(ends, lambda text: emit(escaped(text)))):
                    return
                emit('"')
            else:
                pieces = []
                if "string" not in kinds and (yield from reader.peek()) in ("{", "["):
                    yield from read_json(reader, pieces.append)  # its strings may contain the closing tag
                if not (yield from reader.through(closes, pieces.append)):
                    return
                emit(_as_json("".join(pieces), kinds))
        # A reply that was cut short must not look like a whole call.
        if not reader.breaks_off_in(self.open):
            emit("}")


def _kinds(key: str, root: Schema) -> set[str]:
    shapes = [shape for kind, shape in schemas.variants(root, root) if kind == "object"]
    listed = [shape["properties"][key] for shape in shapes if key in shape.get("properties", ())]
    values = listed or [shape.get("additionalProperties") or True for shape in shapes]
    return {kind for value in values for kind, _ in schemas.variants(value, root)}


def _as_json(text: str, kinds: set[str]) -> str:
    """What the text spells, if that is of a kind that the parameter takes; otherwise it is a string."""
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text.strip())
            if schemas.kind_of(value) in kinds - {"string"}:
                return json.dumps(value, ensure_ascii=False, allow_nan=False)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return json.dumps(text, ensure_ascii=False)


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
