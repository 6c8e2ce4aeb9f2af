from typing import Literal

import anthropic
import pydantic
import pytest

from slotwise.server.api.dialects.anthropic.request import InputMessage
from tests.e2e.agent_model import CITIES, CITY, KEYS, SLEEPY, agent_server, force  # noqa: F401
from tests.e2e.process import user

WEATHER = {"name": "weather", "description": "The weather", "input_schema": CITY}
REQUEST = {"model": "any", "max_tokens": 200, "messages": user("Weather?")}


class Answer(pydantic.BaseModel):
    city: Literal["Oslo", "Lima"]


@pytest.fixture
def client(agent):
    with anthropic.Anthropic(base_url=agent.url, api_key=KEYS[0], max_retries=0) as client:
        yield client


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_text_whole_and_streamed(client):
    request = REQUEST | {"system": "Be brief.", "extra_body": {"extra_params": {"grammar": force("one two three")}}}
    message = client.messages.create(**request)
    assert (message.content[0].text, message.stop_reason, message.usage.output_tokens) == (
        "one two three",
        "end_turn",
        14,
    )
    counted = client.messages.count_tokens(model="any", messages=REQUEST["messages"], system="Be brief.")
    assert counted.input_tokens == prompt_tokens(message)
    with client.messages.stream(**request, stop_sequences=["two"]) as stream:
        assert "".join(stream.text_stream) == "one "
        final = stream.get_final_message()
    assert (final.stop_reason, final.stop_sequence) == ("stop_sequence", "two")
    assert client.messages.create(**request | {"max_tokens": 2}).stop_reason == "max_tokens"


def test_a_tool_round_trip_with_thinking(client):
    request = REQUEST | {"tools": [WEATHER], "thinking": {"type": "enabled", "budget_tokens": 3}, "extra_body": SLEEPY}
    choice = {"type": "tool", "name": "weather"}
    with client.messages.stream(**request, tool_choice=choice) as stream:
        first = stream.get_final_message()
    thinking, call = first.content
    assert (thinking.thinking, call.name, call.input in CITIES, first.stop_reason) == (
        "zzz",
        "weather",
        True,
        "tool_use",
    )
    assert client.messages.create(**request, tool_choice=choice).content[1].input == call.input
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "Sunny"}]}
    messages = [*REQUEST["messages"], {"role": "assistant", "content": first.content}, *user([result])]
    second = client.messages.create(**request | {"messages": messages, "max_tokens": 6})
    assert [block.type for block in second.content] == ["thinking", "text"]
    assert second.usage.cache_read_input_tokens > prompt_tokens(first)


def test_structured_output(client):
    assert client.messages.parse(**REQUEST, output_format=Answer).parsed_output.model_dump() in CITIES


def test_claude_codes_second_turn_comes_from_the_cache(agent):
    def turn(nonce, messages):
        header = f"x-anthropic-billing-header: cc_version=2.1.101.{nonce}; cc_entrypoint=cli; cch={nonce};"
        system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in (header, "Code.")]
        answers = {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "string"}}
        properties = {"url": {"type": "string", "format": "uri"}, "answers": answers}
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "properties": properties}
        body = {"system": system, "messages": messages, "tools": [{"name": "Ask", "input_schema": schema}]}
        body |= {"metadata": {"user_id": "u"}, "max_tokens": 2, "context_management": {"edits": []}}
        return agent.post("/v1/messages?beta=true", **body, **SLEEPY)

    first = turn("a5145", user("Fix it."))
    later = [{"role": "assistant", "content": first["content"]}, {"role": "system", "content": "Hurry."}, *user("And?")]
    second = turn("0ff1c", user("Fix it.") + later)
    assert second["usage"]["cache_read_input_tokens"] > first["usage"]["input_tokens"] > 200


def document(kind, **source):
    return {"type": "document", "title": "T", "source": {"type": kind, **source}}


@pytest.mark.parametrize(
    ("block", "text"),
    [
        (document("text", data="Hello"), "T\nHello"),
        (document("base64", media_type="text/csv", data="SGVsbG8="), "T\nHello"),
        (document("content", content=[{"type": "text", "text": "Hello"}]), "T\nHello"),
        (
            document("base64", media_type="application/pdf", data="JVBERg=="),
            "[Not shown, because you cannot read it: the application/pdf file T]",
        ),
        ({"type": "search_result", "source": "S", "title": "T", "content": [{"type": "text", "text": "A"}]}, "T\nS\nA"),
        ({"type": "tool_reference", "tool_name": "weather"}, "weather"),
        ({"type": "not_yet_invented"}, ""),
    ],
)
def test_a_block_reads_the_same_in_a_message_and_in_a_result(block, text):
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [block]}
    for content, role in (([block], "user"), ([result], "tool")):
        (turn,) = InputMessage(role="user", content=content).as_turns()
        assert (turn.role, turn.content) == (role, text)


def test_anthropics_own_tools_are_left_out_and_their_history_is_kept(agent):
    found = {"type": "web_search_result", "title": "Oslo", "url": "U", "encrypted_content": "abc"}
    content = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "Oslo"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [found]},
        {"type": "server_tool_use", "id": "s2", "name": "web_fetch", "input": {}},
        {"type": "web_fetch_tool_result", "tool_use_id": "s2", "content": {"type": "error", "error_code": "gone"}},
        {"type": "text", "text": "Sunny."},
    ]
    turns = InputMessage(role="assistant", content=content).as_turns()
    assert [(turn.role, len(turn.calls), turn.content) for turn in turns] == [
        *(("assistant", 1, ""), ("tool", 0, "Oslo\nU"), ("assistant", 1, ""), ("tool", 0, "gone")),
        ("assistant", 0, "Sunny."),
    ]
    reply = agent.post(
        "/v1/messages",
        messages=[*user("Weather?"), {"role": "assistant", "content": content}, *user("And?")],
        tools=[{"type": "web_search_20250305", "name": "web_search"}],
        tool_choice={"type": "tool", "name": "web_search"},
        thinking={"type": "between_tools"},
        output_config={"effort": "ludicrous"},
        max_tokens=2,
        **SLEEPY,
    )
    assert reply["content"][0]["thinking"] == "zz"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": user("word " * 1000)}, "prompt is too long: 5018 tokens > 4096 maximum"),
        ({"messages": user([{"type": "text"}])}, "needs text"),
        ({"messages": user([{"type": "image", "source": {"type": "base64", "data": "AAAA"}}])}, "mmproj"),
        ({"messages": [{"role": "king", "content": ""}]}, "messages.0.role"),
        ({"tools": [{"input_schema": CITY}]}, "needs a name"),
        ({"tools": [WEATHER], "tool_choice": {"type": "tool", "name": "dial"}}, "'dial'"),
    ],
)
def test_errors_have_anthropics_shape(client, fields, cause):
    with pytest.raises(anthropic.BadRequestError) as caught:
        client.messages.create(**REQUEST | fields, stream=True)
    body = caught.value.body
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert cause in body["error"]["message"]


def test_a_wrong_key_and_a_failure_midway(client):
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        client.with_options(api_key="wrong").messages.create(**REQUEST)
    endless = {"grammar": 'root ::= [ab]{3} loop\nloop ::= "x" loop'}
    with pytest.raises(anthropic.APIStatusError, match="cannot go on"):
        list(client.messages.create(**REQUEST, stream=True, extra_body=endless))
