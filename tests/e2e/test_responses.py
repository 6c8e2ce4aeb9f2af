import json
from typing import Literal

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from slotwise.server.api.dialects.responses.store import ResponseStore, Stored
from slotwise.server.errors import RequestError
from tests.e2e.agent_model import CITIES, CITY, KEYS, SLEEPY, agent_server, force  # noqa: F401
from tests.e2e.process import eventually, user

PATH = "/v1/responses"
WEATHER = {"type": "function", "name": "weather", "parameters": CITY, "strict": False}
THINKING = SLEEPY | {"chat_template_kwargs": {"enable_thinking": True}, "reasoning_budget_tokens": 3}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


class Answer(pydantic.BaseModel):
    city: Literal["Oslo", "Lima"]


def checked_events(server, **body):
    events = [EVENT.validate_python(event) for event in server.events(PATH, **body)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events


def test_text_whole_and_streamed(server):
    request = {"model": "", "instructions": "Be brief.", "input": "What is the capital of France?", "temperature": 0}
    whole = server.openai.responses.create(**request, max_output_tokens=30)
    assert (whole.status, "Paris" in whole.output_text) == ("completed", True)
    assert server.openai.responses.input_tokens.count(
        input=request["input"], instructions="Be brief."
    ).input_tokens == (whole.usage.input_tokens)
    with server.openai.responses.stream(**request) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == whole.output_text


def test_structured_output_after_reasoning(agent):
    request = {"model": "", "input": "Hi", "text_format": Answer, "extra_body": {"extra_params": THINKING}}
    response = agent.openai.responses.parse(**request)
    assert response.output_parsed.model_dump() in CITIES
    assert (response.output[0].content[0].text, response.usage.output_tokens_details.reasoning_tokens >= 3) == (
        "zzz",
        True,
    )
    with agent.openai.responses.stream(**request) as stream:
        assert stream.get_final_response().output_parsed == response.output_parsed


def test_a_tool_round_trip_by_id_and_by_history(agent):
    create, tools = agent.openai.responses.create, [WEATHER]
    question = {"role": "user", "content": "Weather?"}
    choice = {"type": "function", "name": "weather"}
    first = create(model="", input=[question], tools=tools, tool_choice=choice, extra_body=THINKING)
    reasoning, call = first.output
    assert (reasoning.type, call.name, json.loads(call.arguments) in CITIES) == ("reasoning", "weather", True)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
    request = {"model": "", "tools": tools, "tool_choice": "none", "extra_body": {"grammar": force("Sunny.")}}
    by_id = create(input=[result], previous_response_id=first.id, **request)
    assert by_id.output_text == "Sunny."
    assert by_id.usage.input_tokens_details.cached_tokens > first.usage.input_tokens
    by_history = create(input=[question, *first.output, result], **request)
    assert by_history.usage.input_tokens_details.cached_tokens == by_id.usage.input_tokens - 1
    references = [{"type": "item_reference", "id": reasoning.id}, {"id": call.id}]
    by_reference = create(input=[question, *references, result], **request)
    assert by_reference.usage == by_history.usage


def test_what_codex_sends(agent):
    body = {
        "instructions": "You are a coding agent.",
        "input": [
            {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "No network."}]},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Fix it."}]},
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "abc"},
            {"type": "custom_tool_call", "call_id": "c1", "name": "apply_patch", "input": "*** Begin Patch"},
            {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done"},
            {"type": "function_call", "call_id": "c2", "namespace": "mcp__sky", "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c2", "output": [{"type": "input_text", "text": "Sunny"}]},
        ],
        "tools": [
            {"type": "web_search", "external_web_access": False},
            {
                "type": "custom",
                "name": "apply_patch",
                "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
            },
            {"type": "namespace", "name": "mcp__sky", "description": "The sky", "tools": [WEATHER]},
        ],
        "reasoning": {"effort": "medium", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "parallel_tool_calls": False,
        "store": False,
    }
    choice = {"type": "function", "namespace": "mcp__sky", "name": "weather"}
    events = checked_events(agent, **body, tool_choice=choice)
    (call,) = events[-1].response.output
    assert (call.namespace, call.name, events[-1].type) == ("mcp__sky", "weather", "response.completed")
    assert "".join(e.delta for e in events if e.type == "response.function_call_arguments.delta") == call.arguments
    events = checked_events(agent, **body, tool_choice={"type": "custom", "name": "apply_patch"}, logit_bias={'"': 100})
    assert (events[-2].item.type, events[-2].item.input) == ("custom_tool_call", "")
    assert agent.http.get(f"{PATH}/{events[-1].response.id}").status_code == 404


def test_hosted_tools_and_files_do_not_end_a_session(agent):
    def count(*items):
        return agent.post(f"{PATH}/input_tokens", input=[*items, *user("Hi")])["input_tokens"]

    assert count({"type": "mcp_call", "arguments": {}, "output": 1}, {"type": "file_search_call"}) == count()
    attached = {"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,SGVsbG8="}
    assert count(*user([attached])) == count(*user("a.txt\nHello"))
    screenshot = {"type": "function_call_output", "output": [{"type": "input_image", "image_url": "data:,"}]}
    assert count(screenshot) > count()
    for choice in ("required", {"type": "web_search"}):
        request = {"input": "Hi", "tools": [{"type": "web_search"}], "tool_choice": choice, "grammar": force("No")}
        assert agent.post(PATH, **request)["output"][0]["content"][0]["text"] == "No"


def test_truncation_drops_the_oldest_turns(agent):
    history = [*user("old " * 2000), {"role": "assistant", "content": "Yes"}, *user("New")]
    cut = agent.post(PATH, input=history, instructions="Rule", truncation="auto", max_output_tokens=1)
    alone = agent.post(PATH, input="New", instructions="Rule", max_output_tokens=1)
    assert (cut["truncation"], cut["usage"]["input_tokens"]) == ("auto", alone["usage"]["input_tokens"])
    assert agent.refusal(PATH, input="old " * 2000, truncation="auto")["code"] == "context_length_exceeded"


def test_a_stream_that_waits_gets_events_at_once(agent):
    endless = {"prompt": "a", "n": 100, "id_slot": 0, "ignore_eos": True, "stream": True, "priority": -1000}
    body = {"input": "Hi", "stream": True, "id_slot": 0, "sse_ping_interval": 1}
    with agent.http.stream("POST", "/completion", json=endless), agent.http.stream("POST", PATH, json=body) as reply:
        lines = (line for line in reply.iter_lines() if line.startswith("data: "))
        events = [EVENT.validate_json(next(lines)[6:]) for _ in range(3)]
    assert [event.type for event in events] == ["response.created", *["response.in_progress"] * 2]
    assert [event.sequence_number for event in events] == [0, 1, 2]
    progress = agent.events(PATH, input="Hi", max_output_tokens=1, return_progress=True)[2]
    assert progress["prompt_progress"]["total"] > progress["timings"]["cache_n"]


def test_a_reply_that_was_stopped_can_be_referred_to(agent):
    with agent.openai.responses.create(model="", input="Hi", stream=True, extra_body=SLEEPY) as stream:
        id = next(event.item_id for event in stream if event.type == "response.output_text.delta")
    assert eventually(lambda: agent.http.post(f"{PATH}/input_tokens", json={"input": [{"id": id}]}).is_success)


def test_a_reply_that_is_cut_short_or_fails(agent):
    response = Response.model_validate(agent.post(PATH, input="Hi", max_output_tokens=2, **SLEEPY))
    assert (response.status, response.output[0].status, response.output_text) == ("incomplete", "incomplete", "zz")
    assert checked_events(agent, input="Hi", max_output_tokens=6, **THINKING)[-1].type == "response.incomplete"
    failed = checked_events(agent, input="Hi", grammar='root ::= [ab]{3} loop\nloop ::= "x" loop')[-1]
    assert (failed.type, "cannot go on" in failed.response.error.message) == ("response.failed", True)


def test_a_stored_response_is_private_to_its_key(agent):
    mine, theirs = (agent.openai.with_options(api_key=key).responses for key in KEYS)
    stored = mine.create(model="", input="A secret", max_output_tokens=1, extra_body=SLEEPY)
    reference = [{"type": "item_reference", "id": stored.output[0].id}]
    for attempt in (
        theirs.retrieve,
        theirs.delete,
        lambda id: theirs.create(model="", input="?", previous_response_id=id),
        lambda _: theirs.create(model="", input=reference),
    ):
        with pytest.raises(openai.NotFoundError):
            attempt(stored.id)
    assert mine.retrieve(stored.id) == stored
    mine.delete(stored.id)
    with pytest.raises(openai.NotFoundError):
        mine.retrieve(stored.id)
    assert "item" in agent.refusal(PATH, 404, input=reference)["message"]


@pytest.mark.parametrize("limits", [(2, 100), (100, 25)])
def test_the_store_drops_the_least_recently_used(limits):
    store, stored = ResponseStore(*limits), Stored(b"12345", b"67890")
    store.put("", "a", stored)
    store.put("", "b", stored)
    store.get("", "a")
    store.put("", "c", stored)
    assert store.get("", "a") == store.get("", "c") == stored
    with pytest.raises(RequestError, match="not found"):
        store.get("", "b")
    for id in "defg":
        store.put("busy", id, stored)
    assert store.get("", "c") == store.get("busy", "g") == stored


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": []}, "no messages"),
        ({"input": [{"content": "Hi"}]}, "needs a role"),
        ({"input": [{"type": "nonesuch"}]}, "nonesuch"),
        ({"input": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input_audio"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]}, "mmproj"),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "previous_response_id"),
        ({"extra_params": {"n": 2}}, "not supported"),
        ({"top_logprobs": 2}, "logprobs"),
    ],
)
def test_bad_requests(agent, fields, cause):
    assert cause in agent.refusal(PATH, **{"input": "Hi"} | fields)["message"]


def test_an_overflow_has_openais_code(agent):
    assert agent.refusal(PATH, input="word " * 1000, stream=True)["code"] == "context_length_exceeded"
