"""Takes a tool's schema apart, for the styles whose arguments are not JSON. Schemas here are in normal form."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

from slotwise.server.grammar.normal import regex
from slotwise.server.grammar.normal.automaton import Automaton
from slotwise.server.grammar.normal.budget import Budget
from slotwise.server.grammar.normal.pattern_syntax import Parser
from slotwise.server.grammar.normal.shapes import KINDS, kind_of
from slotwise.server.grammar.rules import ANYTHING, Rules, literal

Schema = dict[str, Any]
Entry = Callable[
    [str, Schema | bool], str
]  # the expression for one, from a terminal for its key and its value's schema

_DEFINITIONS = "#/$defs/"
_TRACKED_KEYS = 64  # the bits of a rule's parameter
_KEY = r'[^"<>\\\x00-\x1f]'
_KEY_WORD = r"""[^\s"'<>\\\x00-\x1f=:,(){}\[\]]+"""
_BARE_KEY = f"{_KEY_WORD}( {_KEY_WORD})*"  # in the styles that can also quote a key


def arguments_schema(parameters: Schema) -> Schema:
    """A function that describes no parameters takes none."""
    return parameters or {"type": "object", "properties": {}, "additionalProperties": False}


def standalone(schema: Schema, root: Schema, name: str = "root") -> Schema:
    """A part of `root` as a schema of its own, with the definitions that it needs. Their names begin with `name`."""
    needed: dict[str, None] = {}
    pending: list[str] = []

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return [moved(item) for item in value]
        if not isinstance(value, dict):
            return value
        if not isinstance(value.get("$ref"), str):
            return {key: moved(item) for key, item in value.items()}
        if (target := value["$ref"].removeprefix(_DEFINITIONS)) not in needed:
            needed[target] = None
            pending.append(target)
        return {"$ref": f"{_DEFINITIONS}{name}{target}"}

    part: Schema = moved({key: value for key, value in schema.items() if key != "$defs"})
    definitions = {name + target: moved(root["$defs"][target]) for target in pending}  # which grows meanwhile
    return part | ({"$defs": definitions} if definitions else {})


def union(schemas: list[Schema]) -> Schema:
    parts = [standalone(schema, schema, f"s{index}") for index, schema in enumerate(schemas)]
    definitions = {name: value for part in parts for name, value in part.pop("$defs", {}).items()}
    return {"anyOf": parts, "$defs": definitions}


def variants(schema: Schema | bool, root: Schema) -> list[tuple[str, Schema]]:
    """The alternatives that a schema allows, each of one kind and without references or unions at its top."""
    if isinstance(schema, bool) or not schema:
        return [] if schema is False else [(kind, {"type": kind}) for kind in KINDS]
    if "$ref" in schema:
        return variants(root["$defs"][schema["$ref"].removeprefix(_DEFINITIONS)], root)
    if "anyOf" in schema:
        return [variant for option in schema["anyOf"] for variant in variants(option, root)]
    kind = kind_of(schema["enum"][0]) if "enum" in schema else schema["type"]
    return [("number" if kind == "integer" else kind, schema)]


def patterns_of(schema: Schema) -> list[str]:
    return [part["pattern"] for part in schema.get("allOf", [schema]) if "pattern" in part]


def is_free_text(schema: Schema) -> bool:
    return not schema.keys() & {"enum", "pattern", "allOf", "minLength", "maxLength"}


def closed(rules: Rules, terminal: str) -> str:
    """A rule for a terminal that ends with a closing text. Free text is lazy, and would beat any that is not."""
    return rules.rule(rules.terminal(terminal), "[lazy]")


def bare_string(rules: Rules, schema: Schema, close: str, unlike: str = "") -> str:
    """A rule for a string that is written without escapes, and the text that closes it.

    Unless the schema lists its values, the string is no match of the pattern `unlike`.
    """
    if "enum" in schema:
        return closed(rules, " | ".join(literal(value + close) for value in schema["enum"]))
    if is_free_text(schema) and not unlike:  # whitespace before the closing text is then part of the anything
        return closed(rules, f"/{ANYTHING}/ {literal(close.strip())}")
    limits = [*map(rules.terminal, _avoiding(close.strip(), unlike)), *map(_terminal, patterns_of(schema))]
    if schema.keys() & {"minLength", "maxLength"}:
        limits.append(f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/")
    return closed(rules, f"({' & '.join(limits)}) {literal(close)}")


@functools.lru_cache(64)
def _avoiding(close: str, unlike: str) -> tuple[str, ...]:
    """Spelled out: with its own `~`, llguidance tries every length of a bounded string to learn that it is over."""
    automaton = Automaton(Budget(1 << 24))
    texts = [regex.sequence(regex.ANY, regex.exactly(close), regex.ANY), *([Parser(unlike).parse()] if unlike else [])]
    return tuple(f"/{automaton.plain(regex.complement(text))[0].text}/" for text in texts)


def _terminal(pattern: str) -> str:
    return f"/{pattern[1:-1]}/"  # without its anchors, as a terminal always matches whole


def spelled_key(key: str, quote: str) -> str:
    if not quote or re.fullmatch(_BARE_KEY, key):
        return key
    return json.dumps(key, ensure_ascii=False) if quote == '"' else quote + key + quote


def _unlisted(rules: Rules, schema: Schema, entry: Entry, quote: str) -> str:
    """A rule for one entry whose key the schema does not list, or nothing if there can be none."""
    listed, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    untaken = [f"~({' | '.join(map(literal, filter(None, listed)))})"] if any(listed) else []
    regions = [([_terminal(pattern)], value) for pattern, value in patterns.items()]
    regions.append(([f"~{_terminal(pattern)}" for pattern in patterns], schema.get("additionalProperties", True)))
    entries = []
    for tests, value in regions:
        if value is not False:
            key, bare = (f"({' & '.join([f'/{text}/', *tests, *untaken])})" for text in (f"{_KEY}+", _BARE_KEY))
            entries.append(entry(f"({bare} | {literal(quote)} {key} {literal(quote)})" if quote else key, value))
    return rules.rule(" | ".join(entries)) if entries else ""


def members(rules: Rules, schema: Schema, entry: Entry, separator: str = "", quote: str = "") -> str:
    """A rule for an object's entries: in any order, none twice, and all that are required.

    Only the first keys can be tracked. Past those, an optional key may repeat, and the required ones keep their order.
    """
    required, comma = schema.get("required", []), literal(separator)
    listed = dict.fromkeys(required) | schema.get("properties", {})
    entries = [
        rules.rule(entry(literal(spelled_key(key, quote)), value))
        for key, value in listed.items()
        if value is not False
    ]
    other = _unlisted(rules, schema, entry, quote)
    ending = entries[_TRACKED_KEYS : len(required)]
    del entries[_TRACKED_KEYS : len(required)]
    tracked, needed = min(len(entries), _TRACKED_KEYS), min(len(required), _TRACKED_KEYS)
    fewest = max(schema.get("minProperties", 0) - len(required), 0)
    most = schema["maxProperties"] - len(required) if "maxProperties" in schema else None
    if not entries:
        return rules.rule(repeated(other, comma, fewest, most) if other and most != 0 else '""')
    if other and (fewest or most is not None):  # then no listed key is optional, and the others are counted after them
        ending += [repeated(other, comma, fewest, most)] if fewest else []
        tail = f"({comma} {other}){{0,{most}}}" if most and not fewest else ""
    else:
        entries, tail = entries + ([other] if other else []), ""
    if ending and len(entries) > tracked:
        tail = f"({comma} {rules.rule(' | '.join(entries[tracked:]))})*"
        ending = [f"{each} {tail}" for each in ending]
    rest = rules.name()
    firsts = [] if required else ['""']
    nexts = [f'"" %if is_ones([0:{needed}])' if required else '""']
    for bit, name in enumerate(entries):
        firsts.append(f"{name} {rest}::{hex(1 << bit if bit < tracked else 0)}")
        then = f"set_bit({bit}) %if bit_clear({bit})" if bit < tracked else "_"
        nexts.append(f"{comma} {name} {rest}::{then}")
    rules.define(f"{rest}::_", "\n  | ".join(nexts))
    start = rules.rule(" | ".join(firsts))
    return rules.rule(f" {comma} ".join([start, *ending]) + ("" if ending else f" {tail}"))


def repeated(item: str, separator: str, fewest: int, most: int | None) -> str:
    more = "" if most == 1 else f"({separator} {item}){{{max(fewest - 1, 0)},{most - 1 if most else ''}}}"
    return f"({item} {more}){'' if fewest else '?'}"


def arguments(rules: Rules, root: Schema, entry: Entry, separator: str = "", quote: str = "") -> str:
    return rules.rule(" | ".join(members(rules, shape, entry, separator, quote) for _, shape in variants(root, root)))
