"""What is kept of each keyword, what is let go, and what a strict tool is told."""

import logging
import random
from dataclasses import replace

import pytest

from benchmarks.check_templates import ASKED, accepts, load, plan_for, split, written
from slotwise.server.conversation import Tool
from slotwise.server.errors import RequestError
from slotwise.server.grammar.lark import schema_grammar
from slotwise.server.grammar.schemas import tool_schema
from slotwise.server.templates.template import CHATML
from tests.server.schemas.calls import CODER, GEMMA, LFM, QWEN, Forced

INT, TEXT = {"type": "integer"}, {"type": "string"}
FOUR = (QWEN, CODER, GEMMA, LFM)


def parameter(schema, **root):
    return {"type": "object", "properties": {"x": schema}, "required": ["x"], **root}


def pair(**keywords):
    return {"type": "object", "properties": {"a": INT, "b": INT}, **keywords}


# A schema, values that it allows, values that it forbids, and the keyword that is let go, if one is.
CASES = [
    ({"anyOf": [{"not": {}}, INT]}, [1], ["a"], ""),
    (TEXT | {"pattern": r"^(?!\.)[.\w]+$"}, ["a.b"], [".a", "a b"], ""),
    (TEXT | {"pattern": r"^(?=.*\d)(?=.*[a-z]).{3}$"}, ["a-1"], ["abc", "123"], ""),
    (TEXT | {"pattern": "^a|(?i:b)$"}, ["ax", "xB"], ["xa"], ""),
    (TEXT | {"pattern": r"^(\d)\1", "maxLength": 3}, ["11a"], ["a", "1111"], "pattern"),
    (TEXT | {"format": "path", "maxLength": 2}, ["/a"], ["/ab"], ""),
    ({"type": ["string", "array", "integer"], "minLength": 9, "maxLength": 65535}, ["<a>\n</b> c", [1], 1], ["a"], ""),
    ({"type": "number", "minimum": 0.3, "maximum": 0.35, "multipleOf": 0.1}, [0.3], [0.35, 0.4], ""),
    ({"type": "number", "minimum": 5e-324}, [0.1], [0], "minimum"),
    ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.5}, [0.001, 0.5], [0], ""),
    ({"type": "number", "minimum": -2.5, "exclusiveMaximum": -2}, [-2.1], [-2], ""),
    (TEXT | {"format": "date"}, ["2024-02-29"], ["2023-02-29"], ""),
    (TEXT | {"not": {"enum": ["a", "ab"]}, "uniqueItems": True}, ["abc", "b"], ["a", "ab"], ""),
    (INT | {"nullable": True, "minimum": 1, "exclusiveMinimum": True}, [None, 2], [1], ""),
    (INT | {"minimum": 0, "maximum": 1e30}, [0], [-1], ""),
    (INT | {"multipleOf": 10**12, "minimum": 0}, [10**12], [-1], "multipleOf"),
    ({"oneOf": [INT | {"maximum": 5}, INT | {"minimum": 3}]}, [2, 6], [3, 5], ""),
    ({"type": "array", "items": INT, "uniqueItems": True, "maxItems": 2}, [[1, 2]], [["a"], [1, 2, 3]], "uniqueItems"),
    ({"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True}, [[], [2, 1]], [[1, 1]], ""),
    ({"type": "array", "contains": INT, "maxItems": 2}, [[True, 1]], [[], [True]], ""),
    ({"type": "array", "contains": INT}, [[True, 1]], [[]], "contains"),
    ({"type": "array", "prefixItems": [INT, INT], "unevaluatedItems": False}, [[], [1], [1, 2]], [[1, 2, 3]], ""),
    (pair(dependentRequired={"a": ["b"]}), [{"b": 1}, {"a": 1, "b": 1}], [{"a": 1}, {"c": 1}], ""),
    (pair(minProperties=1, maxProperties=1), [{"a": 1}, {"b": 1}], [{}, {"a": 1, "b": 1}], ""),
    (pair(oneOf=[{"required": ["a"]}, {"required": ["b"]}]), [{"a": 1}, {"b": 1}], [{}, {"a": 1, "b": 1}], ""),
    (
        pair(**{"if": {"required": ["a"]}, "then": {"properties": {"b": {"const": 0}}}}),
        [{"b": 1}],
        [{"a": 1, "b": 1}],
        "",
    ),
    ({"allOf": [pair()], "properties": {"c": INT}, "unevaluatedProperties": False}, [{"a": 1, "c": 1}], [{"d": 1}], ""),
    ({"type": "object", "propertyNames": {"maxLength": 1}}, [{"a": 1}], [{"ab": 1}], ""),
    ({"type": "object", "properties": {"a": False, "b:[c]": INT}}, [{"b:[c]": 1}], [{"a": 1}], ""),
    (
        {"type": "object", "properties": {"a": {}}, "patternProperties": {"^a": {"$ref": "#/properties/x"}}},
        [{"a": {"ab": {}}}],
        [{"a": 1}, {"ab": {"a": 1}}],
        "",
    ),
    ({"$ref": "#n", "$defs": {"a": INT | {"$anchor": "n"}}}, [1], ["a"], ""),
    ({"$id": "urn:x", "$ref": "#/$defs/a", "$defs": {"a": INT}}, [1], ["a"], ""),
    (INT | {"$ref": "https://example.com/other.json"}, [1], ["a"], "$ref"),
    ({"$ref": "#/properties/x"}, [1], [], "$ref"),
]


@pytest.mark.parametrize(("schema", "good", "bad", "loosened"), CASES)
def test_what_can_be_enforced_is_and_a_strict_tool_is_refused_the_rest(shipped, schema, good, bad, loosened):
    for style in FOUR:
        forced = Forced(shipped(style), parameter(schema))
        assert [value for value in good + bad if forced.allows({"x": value})] == good, style
        forced.wander(random.Random(0), longest=80)  # which fails at a dead end
    if not loosened:
        assert Forced(shipped(QWEN), parameter(schema), strict=True).allows({"x": good[0]})
        return
    with pytest.raises(RequestError) as refusal:
        tool_schema("f", parameter(schema), strict=True)
    assert "tool 'f'" in str(refusal.value) and f'"{loosened}"' in str(refusal.value)


@pytest.mark.parametrize("root", [TEXT, parameter({"not": {}}), parameter({"$ref": "#"})])
def test_a_tool_that_no_object_satisfies_takes_any_unless_it_is_strict(shipped, root):
    assert Forced(shipped(CODER), root).allows({"y": 1})
    with pytest.raises(RequestError, match="rules out every object"):
        tool_schema("f", root, strict=True)


def test_a_loosened_keyword_is_logged_once_without_the_schema(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("slotwise"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("slotwise"), "propagate", False)
    for secret in ("one", "two"):
        tool_schema("noted", parameter({"uniqueItems": True, "title": secret}), strict=False)
    assert caplog.messages == ["tool 'noted': \"uniqueItems\" is not fully enforced"]


def test_the_other_arguments_say_whether_an_unquoted_value_is_a_string(shipped):
    options = [{"properties": {"x": x, "kind": {"const": kind}}} for kind, x in (("text", TEXT), ("count", INT))]
    options += [
        {"properties": {"y": y, "kind": {"const": kind}}} for kind, y in (("word", TEXT), ("list", {"type": "array"}))
    ]
    template = shipped(CODER)
    plan = plan_for(template, replace(ASKED, tools=(Tool("f", "", {"oneOf": options, "required": ["kind"]}),)))
    for arguments in ({"x": "5", "kind": "text"}, {"x": 5, "kind": "count"}, {"y": [], "kind": "list"}):
        text = written(template, [("f", arguments)])
        assert accepts(plan.grammar, text) and split(plan, text)[2] == [("f", arguments)]


def test_more_required_parameters_than_can_be_tracked(shipped):
    keys = [f"k{index}" for index in range(70)]
    forced = Forced(shipped(CODER), {"properties": dict.fromkeys([*keys, "last"], INT), "required": keys})
    assert forced.allows(dict.fromkeys([*keys, "last"], 1))
    assert not forced.allows(dict.fromkeys(keys[:-1], 1))


@pytest.mark.parametrize(
    "style", [*FOUR, "GLM-4.7-Flash", "openai-gpt-oss-120b", "meta-llama-Llama-3.1-8B-Instruct", ""]
)
def test_any_name_and_a_name_given_twice(shipped, style):
    template = shipped(style) if style else load(CHATML)
    names = ["get", "get weather", "get (new)", "a\"b\\c'", "<x>{y}[z]", "天気/予報"]
    tools = (*(Tool(name, "", parameter(INT)) for name in names), Tool("get", "", pair(required=["a"])))
    plan = plan_for(template, replace(ASKED, tools=tools, thinking=False))
    for call in [*((name, {"x": 1}) for name in names), ("get", {"a": 1})]:
        text = written(template, [call])
        assert text.startswith(plan.triggers) and accepts(plan.grammar, text), text
        assert split(plan, text) == ("", "", [call])
    assert Forced(template, parameter(INT), name="get weather").wander(random.Random(0)).keys() == {"x"}


def test_a_keyword_that_forbids_nothing_is_no_reason_to_refuse():
    idle = {"not": False, "if": INT, "contains": INT, "minContains": 0, "propertyNames": TEXT, "uniqueItems": False}
    idle |= {"unevaluatedProperties": True, "dependentRequired": {}, "x-guidance": 1}
    assert accepts(schema_grammar(idle), '{"a":[1,1]}')
