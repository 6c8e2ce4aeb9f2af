"""Each argument in tags of its own, with strings unescaped.

XML parameters (`<parameter=city>Oslo</parameter>`: Qwen-Coder, Seed, MiniMax, DeepSeek from 3.2) and key/value tags
(`<arg_key>city</arg_key><arg_value>Oslo</arg_value>`: GLM) differ only in their delimiters.
"""

import re
from dataclasses import dataclass
from typing import Any

from slotwise.server.grammar import arguments as schemas
from slotwise.server.grammar.arguments import Schema
from slotwise.server.grammar.rules import SPACE, Rules, literal
from slotwise.server.parsers.formats.calls import KEY_1, KEY_2, SAMPLE, VALUE_1, VALUE_2, RenderCall, shared_start
from slotwise.server.parsers.formats.json_object import read_json
from slotwise.server.parsers.formats.tagged_values import Call, ValueRules, Variants
from slotwise.server.parsers.reader import Emit, Reader, Reading, Stops

_SAMPLE = re.compile(f"(?s)(.*){KEY_1}(.+){VALUE_1}(.+){KEY_2}.+{VALUE_2}(.*)")
_OTHER_KINDS: dict[str, Any] = {"number": 7, "boolean": True, "null": None, "object": {}, "array": []}
_CDATA = Stops(["<![CDATA["])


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
        values = ValueRules(rules, schema, self.close, self.python_words, len(set(self.middles.values())) > 1)

        def entry(key: str, value: Schema | bool) -> str:
            by_middle: dict[str, Variants] = {}
            for kind, variant in schemas.variants(value, schema):
                by_middle.setdefault(self.middles[kind], []).append((kind, variant))
            choices = []
            for middle, variants in by_middle.items():
                head = rules.terminal(f"/{SPACE}/ {literal(self.open)} {key} {literal(middle)}")
                choices.append(f"{head} ({' | '.join(values.choices(key, variants))})")
            return " | ".join(choices)

        return schemas.arguments(rules, schema, entry)

    def read(self, reader: Reader, schema: Schema, emit: Emit) -> Reading[None]:
        opens, middles = Stops([self.open]), Stops(self.middles.values())
        closes = Stops([self.close, self.close.strip()])
        call = Call(schema, emit)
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
                call.add(key, "".join(pieces), kinds)
        # A reply that was cut short must not look like a whole call.
        if not reader.breaks_off_in(self.open):
            call.finish()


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
