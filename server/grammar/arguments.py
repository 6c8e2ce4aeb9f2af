"""Takes a tool's JSON schema apart, for the styles whose arguments are not JSON."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from slotwise.server.errors import RequestError
from slotwise.server.grammar.rules import ANYTHING, Rules, literal, without

Schema = dict[str, Any]

KINDS = ("string", "number", "boolean", "null", "object", "array")
_PYTHON_KINDS = {str: "string", int: "number", float: "number", bool: "boolean", dict: "object", list: "array"}
_TRACKED_KEYS = 64  # the bits of a rule's parameter
_MOST_STEPS = 4096


def kind_of(value: object) -> str:
    return _PYTHON_KINDS.get(type(value), "null")


def arguments_schema(parameters: Schema) -> Schema:
    """A function that describes no parameters takes none."""
    return {"type": "object", **(parameters or {"properties": {}, "additionalProperties": False})}


def standalone(schema: Schema, root: Schema, name: str = "root") -> Schema:
    """A part of `root` as a schema of its own, with its references still leading somewhere."""

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return [moved(item) for item in value]
        if not isinstance(value, dict):
            return value
        if isinstance(target := value.get("$ref"), str) and target.startswith("#"):
            value = {**value, "$ref": f"#/$defs/{name}{target[1:]}"}
        return {key: moved(item) for key, item in value.items() if key != "$id" or not isinstance(item, str)}

    part: Schema = moved(schema)
    return schema if part == schema else {**part, "$defs": {name: moved(root)}}


def variants(schema: Schema | bool, root: Schema) -> list[tuple[str, Schema]]:
    """The alternatives that a schema allows, each of one kind and without references or unions at its top."""
    found: list[tuple[str, Schema]] = []
    pending: list[Schema | bool] = [schema]
    for _ in range(_MOST_STEPS):
        if not pending:
            return found
        if (current := pending.pop()) is False:
            continue
        rest = {} if current is True else dict(current)
        if "$ref" in rest:
            target = _resolved(rest.pop("$ref"), root)
            pending.append(_merged(rest, target))
        elif "allOf" in rest:
            parts = rest.pop("allOf")
            pending.append(_merged({**rest, "allOf": parts[1:]}, parts[0]) if parts else rest)
        elif "anyOf" in rest or "oneOf" in rest:
            options = rest.pop("anyOf" if "anyOf" in rest else "oneOf")
            pending += [_merged(rest, option) for option in reversed(options)]
        elif "const" in rest or "enum" in rest:
            values, kinds = [rest["const"]] if "const" in rest else rest["enum"], map(_kind_named, _types(rest))
            found += [(kind, {"const": value}) for kind in kinds for value in values if kind_of(value) == kind]
        else:
            found += [(_kind_named(name), {**rest, "type": name}) for name in _types(rest)]
    raise RequestError("a tool's schema has too many alternatives, or refers to itself without end")


def _kind_named(name: str) -> str:
    return "number" if name == "integer" else name


def _types(schema: Schema) -> list[str]:
    names = schema.get("type", KINDS)
    names = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in names if name not in (*KINDS, "integer")]:
        raise RequestError(f"a tool's schema has the unknown type {unknown[0]!r}")
    return names


def _resolved(reference: str, root: Schema) -> Schema:
    target: Any = root
    try:
        if not reference.startswith("#"):
            raise LookupError
        for step in unquote(reference).split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, ValueError):
        raise RequestError(f"a tool's schema refers to {reference}, which it does not contain") from None
    return dict(target)


def _merged(first: Schema, second: Schema | bool) -> Schema | bool:
    if isinstance(second, bool):
        return second and first
    merged = first | second
    # Where both have a reference or a union, the first one's waits its turn.
    waiting = [{key: first[key]} for key in ("$ref", "anyOf", "oneOf") if key in first and key in second]
    if waiting or "allOf" in first:
        merged["allOf"] = [*first.get("allOf", ()), *second.get("allOf", ()), *waiting]
    if "type" in first and "type" in second:
        ours, theirs = _types(first), _types(second)
        narrower = ["integer"] if {"integer", "number"} <= {*ours, *theirs} and ours != theirs else []
        merged["type"] = [name for name in ours if name in theirs] or narrower
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = (
            ours | theirs | {key: {"allOf": [ours[key], theirs[key]]} for key in ours.keys() & theirs}
        )
    if "required" in first and "required" in second:
        merged["required"] = [*first["required"], *second["required"]]
    return merged


def is_free_text(schema: Schema) -> bool:
    return not schema.keys() & {"const", "pattern", "minLength", "maxLength"}


def bare_string(rules: Rules, schema: Schema, close: str) -> str:
    """A rule for a string that is written without escapes, and the text that closes it."""
    if "const" in schema:
        return literal(schema["const"] + close)
    if is_free_text(schema):  # whitespace before the closing text is then part of the anything
        return rules.rule(rules.terminal(f"/{ANYTHING}/ {literal(close.strip())}"), "[lazy]")
    limits = [without(close.strip())]
    if "pattern" in schema:
        limits.append(f"/{_whole_match(schema['pattern'])}/")
    if schema.keys() & {"minLength", "maxLength"}:
        limits.append(f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/")
    return rules.terminal(f"({' & '.join(limits)}) {literal(close)}")


def _whole_match(pattern: str) -> str:
    """A schema's pattern may match anywhere and has ASCII classes; a terminal matches whole and has Unicode ones."""
    spellings = {r"\d": "[0-9]", r"\w": "[A-Za-z0-9_]", "/": r"\/", "\n": r"\n", "$|^": "|"}
    pattern = re.sub(r"\\.|/|\n|\$\|\^", lambda found: spellings.get(found[0], found[0]), pattern)
    starts, ends = pattern.startswith("^"), pattern.endswith("$") and not pattern.endswith(r"\$")
    return f"{'' if starts else ANYTHING}({pattern[starts : len(pattern) - ends]}){'' if ends else ANYTHING}"


def members(rules: Rules, schema: Schema, entry: Callable[[str, Schema | bool], str], separator: str = "") -> str:
    """A rule for an object's entries: in any order, none twice, and all that are required.

    `entry` gives the expression for one, from a terminal for its key and the schema of its value.
    """
    required = list(dict.fromkeys(schema.get("required", ())))
    if len(required) > _TRACKED_KEYS:
        raise RequestError(f"this model's tools can have at most {_TRACKED_KEYS} required parameters")
    others = schema.get("additionalProperties", "properties" not in schema)
    listed = dict.fromkeys(required, others or True) | schema.get("properties", {})
    entries = [rules.rule(entry(literal(key), value)) for key, value in listed.items() if value is not False]
    tracked = min(len(entries), _TRACKED_KEYS)
    if others is not False:
        taken = f" & ~({' | '.join(map(literal, listed))})" if listed else ""
        entries.append(rules.rule(entry(f"(/[A-Za-z0-9_][A-Za-z0-9_.-]{{0,63}}/{taken})", others)))
    if not tracked:
        return rules.rule(f"({entries[0]} ({literal(separator)} {entries[0]})*)?" if entries else '""')
    rest = rules.name()
    firsts = [] if required else ['""']
    nexts = [f'"" %if is_ones([0:{len(required)}])' if required else '""']
    for bit, name in enumerate(entries):
        firsts.append(f"{name} {rest}::{hex(1 << bit if bit < tracked else 0)}")
        then = f"set_bit({bit}) %if bit_clear({bit})" if bit < tracked else "_"
        nexts.append(f"{literal(separator)} {name} {rest}::{then}")
    rules.define(f"{rest}::_", "\n  | ".join(nexts))
    return rules.rule(" | ".join(firsts))


def arguments(rules: Rules, root: Schema, entry: Callable[[str, Schema | bool], str], separator: str = "") -> str:
    shapes = [shape for kind, shape in variants(root, root) if kind == "object"]
    if not shapes:
        raise RequestError("a tool's parameters must be a schema for an object")
    return rules.rule(" | ".join(members(rules, shape, entry, separator) for shape in shapes))
