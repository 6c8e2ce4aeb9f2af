"""Rewrites a JSON schema for llguidance, never allowing a value that the original forbids."""

import json
from collections.abc import Iterator
from typing import Any

from slotwise.server.errors import RequestError

Schema = dict[str, Any]

LONGEST_SCHEMA = 1 << 20  # characters
DEEPEST_SCHEMA = 20_000  # levels, through references: llguidance follows them on the stack

_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_COMBINED = ("anyOf", "oneOf", "allOf")
_NESTED = ("items", "prefixItems", "additionalItems", "additionalProperties", *_COMBINED)
# llguidance refuses these keywords even with values that forbid nothing, which schema libraries often write.
_VACUOUS: dict[str, tuple[Any, ...]] = {"propertyNames": ({"type": "string"}, {}, True), "uniqueItems": (False,)}


def enforceable(schema: Schema) -> Schema:
    """As in llama-server, an object gets no properties beyond its listed ones unless the schema asks for that."""
    text = json.dumps(schema)
    if len(text) > LONGEST_SCHEMA:
        raise RequestError(f"a schema is longer than the limit of {LONGEST_SCHEMA} characters")
    depths: dict[object, int] = {}
    _note_references(schema, 1, depths, rebased='"$id"' in text or '"id": "' in text)
    if sum(depths.values()) > DEEPEST_SCHEMA:
        raise RequestError(f"a schema has too many references to follow: the limit is {DEEPEST_SCHEMA} levels")
    result: Schema = json.loads(text)
    nodes = list(_walk(result))
    may_close = not any(map(_intersects, nodes))
    for node in nodes:
        for keyword, values in _VACUOUS.items():
            if node.get(keyword) in values:
                del node[keyword]
        if may_close and _lists_all_it_needs(node):
            node.setdefault("additionalProperties", False)
    return result


def _note_references(value: Any, depth: int, depths: dict[object, int], rebased: bool) -> None:
    """A path follows each reference once at most. In a schema with ids, equal texts may be different references."""
    if isinstance(value, dict):
        if isinstance(reference := value.get("$ref"), str):
            key = id(value) if rebased else reference
            depths[key] = max(depth, depths.get(key, 0))
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        _note_references(item, depth + 1, depths, rebased)


def _walk(value: Any) -> Iterator[Schema]:
    if isinstance(value, list):
        for item in value:
            yield from _walk(item)
    elif isinstance(value, dict):
        yield value
        yield from _walk([value.get(keyword) for keyword in _NESTED])
        for keyword in _NAMED:
            if isinstance(named := value.get(keyword), dict):
                yield from _walk(list(named.values()))


def _intersects(node: Schema) -> bool:
    """Whether properties from several schemas may meet in one object, so that none of them can be closed."""
    parts = sum(keyword in node for keyword in ("$ref", *_COMBINED))
    own = any(keyword in node for keyword in ("properties", "required", "minProperties"))
    return parts + own > 1 or (isinstance(node.get("allOf"), list) and len(node["allOf"]) > 1)


def _lists_all_it_needs(node: Schema) -> bool:
    properties, required = node.get("properties"), node.get("required", [])
    if not isinstance(properties, dict) or not isinstance(required, list) or "minProperties" in node:
        return False
    return all(isinstance(name, str) and name in properties for name in required)
