"""Schemas that would multiply out are normalised with work and output in proportion to their size."""

import json
import sys

import pytest

from slotwise.server.grammar import schemas
from slotwise.server.grammar.schemas import tool_schema


def each(count, make):
    return [make(f"k{index}", f"#/$defs/k{index + 1}") for index in range(count)]


def chain(count, make):
    return {"$ref": "#/$defs/k0", "$defs": dict(each(count, lambda key, ref: (key, make(key, {"$ref": ref}))))}


def listing(key, value=True):
    return {"type": "object", "properties": {key: value}, "required": [key]}


def tagged(key, _):
    return {"properties": {"kind": {"const": key}, key: {}}, "required": ["kind"], "type": "object"}


# By name, a schema of n parts, and whether it is enforced in full.
GROWING = {
    "enum": (lambda n: {"enum": each(n, lambda key, _: key), "type": "string", "maxLength": 9}, True),
    "oneOf of constants": (lambda n: {"oneOf": each(n, lambda key, _: {"const": key})}, True),
    "oneOf with a tag": (lambda n: {"oneOf": each(n, tagged)}, True),
    "anyOf": (lambda n: {"anyOf": each(n, lambda key, _: listing(key))}, True),
    "allOf": (lambda n: {"allOf": each(n, lambda key, _: listing(key))}, True),
    "nested references": (lambda n: chain(n, lambda key, ref: listing(key, ref)), False),
    "bare references": (lambda n: chain(n, lambda _, ref: ref), False),
    "doubling references": (lambda n: chain(n, lambda key, ref: {"anyOf": [ref, ref | listing(key)]}), False),
    "overlapping oneOf": (lambda n: {"oneOf": each(n, lambda key, _: {"required": [key]})}, False),
    "allOf of anyOf": (lambda n: {"allOf": each(n, lambda k, _: {"anyOf": [listing(k), listing(k * 2)]})}, False),
    "dependencies": (lambda n: {"dependentRequired": dict(each(n, lambda key, _: (key, [key * 2])))}, False),
    "not": (lambda n: {"not": {"anyOf": each(n, tagged)}}, False),
    "counts": (lambda n: {"properties": dict(each(n, lambda key, _: (key, {}))), "maxProperties": n // 2}, False),
    "patterns": (lambda n: {"patternProperties": dict(each(n, lambda key, _: (key, {"const": key})))}, False),
    "lookaheads": (lambda n: {"anyOf": each(n, lambda key, _: {"pattern": f"^(?!.*a.{{30}}{key})"})}, False),
    "backtracking": (lambda n: {"enum": each(n, lambda key, _: "a" * 40 + key), "pattern": "^(a*)*(a|aa)+$|k"}, True),
    "unevaluated": (lambda n: chain(n, lambda key, ref: ref | listing(key) | {"unevaluatedProperties": False}), False),
}


def cost(schema):
    """Calls of functions, and characters written."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        normal = tool_schema("f", listing("x") | {"properties": {"x": schema}, "$defs": schema.get("$defs", {})}, False)
    finally:
        sys.setprofile(None)
    return calls, len(json.dumps(normal))


def test_the_opposite_of_a_schema_that_contains_itself_comes_to_an_end():
    schema = {"oneOf": [{"type": "object"}, {"properties": {"a": {"$ref": "#"}, "b": {"type": "string"}}}]}
    assert len(tool_schema("f", schema, strict=False)["$defs"]) < 100


def test_a_costly_parameter_leaves_the_others_enforced():
    properties = {"x": GROWING["allOf of anyOf"][0](40), "y": {"type": "string", "pattern": "^a$", "minLength": 1}}
    normal = tool_schema("f", {"properties": properties}, strict=False, tool_count=1000)
    assert normal["$defs"]["d0"]["properties"]["y"] == {"type": "string", "minLength": 1, "pattern": "^(?:[a])$"}


@pytest.mark.parametrize("name", GROWING)
def test_four_times_the_schema_is_not_sixteen_times_the_work(monkeypatch, name):
    monkeypatch.setattr(schemas, "_STEPS", 4000)
    make, is_whole = GROWING[name]
    (calls, size), (more_calls, larger) = cost(make(40)), cost(make(160))
    assert more_calls < 6 * calls and larger < 6 * size + 20_000
    if is_whole:
        assert schemas.enforceable(make(160))
