"""Schemas and grammars."""

import json
import re
from typing import Literal

import jsonschema
import pydantic
import pytest

from tests.e2e.agent_model import CITIES, CITY, agent_server, force  # noqa: F401
from tests.e2e.process import Server, cached, content, run, user

CHAT = "/v1/chat/completions"


def streamed(server, **body):
    chunks = server.events(CHAT, messages=user("Hi"), **body)
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)


class Place(pydantic.BaseModel):
    continent: Literal["Europe", "Asia"]
    coastal: bool


class Capital(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    place: Place


def test_the_official_client_parses_a_reply(server):
    request = {"model": "", "messages": user("What is the capital of France?"), "temperature": 0}
    parsed = server.openai.chat.completions.parse(**request, response_format=Capital).choices[0].message.parsed
    assert parsed.name == "Paris"
    with server.openai.chat.completions.stream(**request, response_format=Capital) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed


@pytest.mark.parametrize(
    "schema",
    [
        CITY,
        {"type": "array", "items": {"type": "integer", "minimum": -3, "maximum": 40}, "minItems": 2, "maxItems": 3},
        {"type": "string", "minLength": 3, "maxLength": 9},
        {"anyOf": [{"type": "null"}, {"type": "string", "format": "date"}]},
        {"$defs": {"c": CITY}, "type": "array", "prefixItems": [{"$ref": "#/$defs/c"}], "items": False},
        {"type": "object", "properties": {"a": {"const": "<think>"}}, "propertyNames": {"type": "string"}},
        {"allOf": [CITY, {"properties": {"b": {"const": 1}}, "required": ["b"], "maxProperties": 2}]},
    ],
)
def test_a_random_model_writes_valid_json(agent, schema):
    reply = agent.chat("Hi", json_schema=schema, n=8, seed=1, temperature=2, max_tokens=300)
    for choice in reply["choices"]:
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["message"]["content"]), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "c", "strict": True, "schema": CITY}}},
        {"response_format": {"type": "json_schema", "schema": CITY}},
        {"response_format": {"type": "json_object", "schema": CITY}},
        {"response_format": {"type": "json_object"}, "json_schema": CITY},
        {"json_schema": CITY, "ignore_eos": True},
    ],
)
def test_each_way_to_give_a_schema(agent, fields):
    assert json.loads(content(agent.chat("Hi", max_tokens=50, **fields))) in CITIES
    assert json.loads(agent.complete("Hi", max_tokens=50, **fields)["choices"][0]["text"]) in CITIES


def test_json_object(agent):
    assert content(agent.chat("Hi", response_format={"type": "json_object"}, logit_bias={"}": 100})) == "{}"


TRIP = {
    "type": "object",
    "properties": {"city": {"enum": ["Rome", "New York"]}, "days": {"const": 2}},
    "required": ["city", "days"],
}


@pytest.mark.parametrize(
    ("begun", "rest", "fields"),
    [
        ('{"city":"Ro', 'me","days":2}', {}),
        ('{\n  "city": "New', ' York","days":2}', {}),
        ('Here:\n```json\n{"days": 2 , "city": "\\u0052', 'ome"}', {}),
        ('<think>Hm.</think>{"city":"Rome","days":2}', "", {}),
        ('{"city":"Ro', 'me","days":2}', {"tools": [{"function": {"name": "ring"}}]}),
        ("It is:", '{"city":"Rome","days":2}', {"logit_bias": {"R": 100}}),
        ("one t", "wo", {"json_schema": None, "grammar": force("one two")}),
        ("Count: ", "one two", {"json_schema": None, "grammar": force("one two")}),
    ],
)
def test_a_reply_that_the_client_began_is_completed(agent, begun, rest, fields):
    messages = [*user("Hi"), {"role": "assistant", "content": begun}]
    reply = agent.chat(messages, max_tokens=50, **{"json_schema": TRIP} | fields)
    assert ((content(reply) or "").removeprefix(begun), reply["choices"][0]["finish_reason"]) == (rest, "stop")


def test_a_beginning_that_breaks_the_schema_is_refused(agent):
    messages = [*user("Hi"), {"role": "assistant", "content": '{"city":"Pa'}]
    assert "cannot be completed" in agent.refusal(CHAT, messages=messages, json_schema=TRIP)["message"]


def test_a_pattern(agent):
    text = content(agent.chat("Hi", json_schema={"type": "string", "pattern": r"^\d{3}-\d{2}$"}, max_tokens=20))
    assert re.fullmatch(r'"[0-9]{3}-[0-9]{2}"', text)


def chain(length):
    links = {f"a{i}": {"properties": {"a": {"$ref": f"#/$defs/a{i + 1}"}}} for i in range(length)}
    return {"$ref": "#/$defs/a0", "$defs": links | {f"a{length}": {}}}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"json_schema": {"type": "string", "pattern": "^(ab$"}}, "unclosed group"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"not": {"multipleOf": 2}, "x-guidance": {"lenient": True}}}, '"not"'),
        ({"json_schema": {"type": "integer", "minimum": 2, "maximum": 1}}, "no value satisfies"),
        ({"json_schema": {"$ref": "#/nowhere"}}, "nowhere"),
        ({"json_schema": chain(5000)}, "too many references"),
        ({"json_schema": {"properties": 3, "required": 4}}, "the schema cannot be enforced"),
        ({"response_format": {"type": "json_schema"}}, "needs a schema"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema", "schema": {}}, "json_schema": CITY}, "different schemas"),
        ({"grammar": "root ::= root"}, "no text can satisfy"),
        ({"grammar": "root ::= [z-a]"}, "range"),
        ({"grammar": "root ::= <[9999]>"}, "9999"),
        ({"grammar": "root ::= " + "(" * 20_000}, "limit of 10000"),
        ({"grammar": 'root ::= "a"', "json_schema": {}}, "together"),
        ({"grammar": 'root ::= "a"', "grammar_lazy": True}, "grammar_lazy"),
        ({"grammar": "root ::= [ab]", "logit_bias": {"a": False, "b": False}}, "no token is left"),
    ],
)
def test_what_cannot_be_enforced_is_refused(agent, fields, cause):
    assert cause in agent.refusal(CHAT, messages=user("Hi"), stream=True, **fields)["message"]


def test_a_schema_that_requires_itself_is_refused(agent):
    schema = {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}
    for path, body in ((CHAT, {"messages": user("Hi")}), ("/v1/completions", {"prompt": "Hi"})):
        assert "require itself" in agent.refusal(path, json_schema=schema, **body)["message"]


def test_a_long_chain_of_references_is_served(agent):
    assert content(agent.chat("Hi", json_schema=chain(1500), max_tokens=1, logit_bias={"{": 100})) == "{"


def test_a_grammar_that_fails_midway_ends_the_stream_with_an_error(agent):
    chunks = agent.events(CHAT, messages=user("Hi"), grammar='root ::= [ab]{3} loop\nloop ::= "x" loop')
    assert "cannot go on" in chunks[-1]["error"]["message"]


def test_forced_characters_that_span_tokens(server):
    text = "鬱蒼🦩ё"
    reply = server.chat("Hi", grammar=force(text), max_tokens=50)
    assert content(reply) == streamed(server, grammar=force(text)) == text
    for limit in range(1, reply["usage"]["completion_tokens"] - 1):
        cut = server.chat("Hi", grammar=force(text), max_tokens=limit)
        assert (cut["choices"][0]["finish_reason"], cut["usage"]["completion_tokens"]) == ("length", limit)
        assert text.startswith(content(cut))
        assert streamed(server, grammar=force(text), max_tokens=limit) == content(cut)


@pytest.mark.parametrize(
    ("stop", "text"), [(["two three"], "one "), (["four five"], "one two three four"), (["three", "two"], "one ")]
)
def test_stop_strings_in_forced_text(server, stop, text):
    fields = {"grammar": force("one two three four"), "stop": stop}
    assert content(server.chat("Hi", **fields)) == streamed(server, **fields) == text


def test_forced_tokens_have_the_models_own_logprobs(server):
    prompt, text = "The quick brown", " fox jumps over a purple"
    forced = server.complete(prompt, grammar=force(text), logprobs=0)["choices"][0]["logprobs"]["token_logprobs"]
    echoed = server.complete(prompt + text, echo=True, logprobs=0, max_tokens=0)["choices"][0]["logprobs"]
    assert forced[:5] == pytest.approx(echoed["token_logprobs"][3:], abs=0.05)


def test_the_choice_after_a_forced_opening_is_the_models_and_takes_one_step(server):
    def steps():
        return float(re.search(r"^llamacpp:n_decode_total (\S+)", server.http.get("/metrics").text, re.M)[1])

    for country, capital in (("France", "Paris"), ("Italy", "Rome")):
        before = steps()
        grammar = f'root ::= " The capital of {country} is " ("Paris" | "Rome" | "Oslo")'
        reply = server.complete("A fact.", grammar=grammar, temperature=0, max_tokens=20)
        assert reply["choices"][0]["text"].endswith(capital)
        assert steps() == before + 1


def test_the_cache_is_right_after_forced_text(agent):
    text = agent.complete("Cities:", grammar='root ::= "forced text" [ab] " and more" [cd]', max_tokens=50)
    prompt = "Cities:" + text["choices"][0]["text"]
    warm, cold = (agent.complete(prompt, logprobs=0, cache_prompt=reuse) for reuse in (True, False))
    assert (cached(warm), cached(cold)) == (len(prompt) - 1, 0)
    logprobs = [reply["choices"][0]["logprobs"]["token_logprobs"] for reply in (warm, cold)]
    assert logprobs[0] == pytest.approx(logprobs[1], abs=0.02)


def test_a_default_schema_and_a_shift_across_forced_text(tiny_model_path, tmp_path):
    (tmp_path / "city.json").write_text(json.dumps(CITY))
    with Server("-m", tiny_model_path, "-t", 1, "-c", 256, "--context-shift", "-jf", tmp_path / "city.json") as server:
        assert json.loads(content(server.chat("Hi", max_tokens=50))) in CITIES
        assert content(server.chat("Hi", grammar=force("long " * 200), max_tokens=-1)) == "long " * 200


def test_a_bad_default_stops_the_start(tiny_model_path):
    result = run("-m", tiny_model_path, "--grammar", "root ::= other", "--port", 0)
    assert result.returncode != 0
    assert "'other' is not defined" in result.stderr.splitlines()[-1]
