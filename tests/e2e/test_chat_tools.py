"""Tools and reasoning over /v1/chat/completions."""

import json

import pytest

from tests.e2e.agent_model import CALL, CITIES, CITY, END, SLEEPY, agent_server, force  # noqa: F401
from tests.e2e.process import Server, content, user
from tests.tiny_vision import data_url, noise, parts, write_qwen2vl

CHAT = "/v1/chat/completions"
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("ring", "mute")]
ODD = {"name": "odd", "parameters": {"properties": {"a": {"uniqueItems": True}}}}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def calls(reply):
    functions = [call["function"] for call in reply["choices"][0]["message"].get("tool_calls", [])]
    assert all(json.loads(function["arguments"]) in CITIES for function in functions)
    return [function["name"] for function in functions]


def test_a_round_trip_through_the_official_client(server):
    parameters = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 12}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": parameters}}]
    request = {"model": "", "tools": tools, "temperature": 0, "parallel_tool_calls": False}
    messages = user("What is the weather in Paris?")
    with server.openai.chat.completions.stream(messages=messages, tool_choice="required", **request) as stream:
        choice = stream.get_final_completion().choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", {"city": "Paris"})
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Sunny, 23 degrees"}]
    reply = server.openai.chat.completions.create(messages=messages, tool_choice="none", max_tokens=4, **request)
    assert reply.choices[0].message.content
    assert reply.choices[0].message.tool_calls is None


def test_tool_choice_is_enforced(agent):
    def ask(choice, **fields):
        return agent.chat("Use ring.", tools=TOOLS, tool_choice=choice, **{"max_tokens": 200} | fields)

    reply = ask(named("mute"))
    assert (calls(reply), content(reply), reply["choices"][0]["finish_reason"]) == (["mute"], None, "tool_calls")
    assert len(calls(ask("required", logit_bias={END: 100}))) == 1
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named("mute")]}}
    assert calls(ask(allowed, parallel_tool_calls=False)) == ["mute"]
    assert calls(ask("auto", logit_bias={END: 100})) == []
    assert len(calls(ask("auto", logit_bias={CALL: 100}, parallel_tool_calls=False))) == 1
    assert calls(ask("none", logit_bias={CALL: 100}, max_tokens=20)) == []


@pytest.mark.parametrize(
    ("path", "schema_field"), [(CHAT, "parameters"), ("/v1/responses", "parameters"), ("/v1/messages", "input_schema")]
)
def test_only_a_strict_tool_is_refused_a_keyword_in_any_dialect(agent, path, schema_field):
    def body(strict):
        tool = {"name": "ring up", schema_field: CITY | {"not": {"additionalProperties": False}}, "strict": strict}
        if path == CHAT:
            return {"messages": user("Hi"), "tools": [{"function": tool}] * 2, "tool_choice": named("ring up")}
        if path == "/v1/responses":
            tool["type"] = "function"
            return {"input": "Hi", "tools": [tool] * 2, "tool_choice": {"type": "function", "name": "ring up"}}
        return {"messages": user("Hi"), "tools": [tool] * 2, "tool_choice": {"type": "tool", "name": "ring up"}}

    reply = json.dumps(agent.post(path, max_tokens=99, logit_bias={"}": 100}, **body(False)))
    assert '"name": "ring up"' in reply and ("Oslo" in reply or "Lima" in reply)
    assert "tool 'ring up' cannot be enforced: \"not\"" in agent.refusal(path, max_tokens=9, **body(True))["message"]


def test_a_tool_too_costly_to_compile_keeps_its_outline_and_spares_the_others(agent):
    costly = {"properties": {"n": {"type": "integer"}, "s": {"pattern": "^(a{999}){999}$", "minLength": 1}}}
    costly = {"name": "costly", "parameters": costly | {"required": ["n"]}}
    fields = {"messages": user("Hi"), "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 99}
    assert calls(agent.post(CHAT, tools=[{"function": costly}, TOOLS[0]], logit_bias={"r": 50}, **fields)) == ["ring"]
    assert "'costly'" in agent.refusal(CHAT, tools=[{"function": costly | {"strict": True}}], **fields)["message"]


def test_parallel_calls_stream_by_index(agent):
    chunks = agent.events(CHAT, messages=user("Hi"), tools=TOOLS, logit_bias={CALL: 100}, max_tokens=130)
    deltas = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", [])]
    assert len({delta["id"] for delta in deltas if "id" in delta}) >= 2
    for index in (0, 1):
        assert json.loads("".join(d["function"]["arguments"] for d in deltas if d["index"] == index)) in CITIES
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tool_choice": named("dial")}, "'dial'"),
        ({"tool_choice": "required", "tools": []}, "no tools"),
        ({"tool_choice": {"type": "function"}}, "function is missing"),
        ({"tools": [{"type": "function"}]}, "tools.0.function"),
        ({"tools": [*TOOLS, {"function": ODD | {"strict": True}}]}, "'odd' cannot be enforced"),
        ({"grammar": force("a")}, "together with tools"),
        ({"reasoning_format": "terse"}, "reasoning_format"),
        ({"chat_template_kwargs": {"enable_thinking": "no"}}, "enable_thinking"),
        ({"messages": user([{"type": "image_url", "image_url": {"url": "data:,"}}])}, "mmproj"),
    ],
)
def test_bad_requests(agent, fields, cause):
    response = agent.http.post(CHAT, json={"messages": user("Hi"), "tools": TOOLS} | fields)
    assert (response.status_code, cause in response.text) == (400, True), response.text


def test_reasoning_comes_apart_and_within_its_budget(agent):
    fields = THINKING | SLEEPY | {"reasoning_budget_tokens": 3, "reasoning_budget_message": "!", "max_tokens": 50}
    message = agent.chat("Hi", json_schema=CITY, **fields)["choices"][0]["message"]
    assert (message["reasoning_content"], json.loads(message["content"]) in CITIES) == ("zzz!", True)
    deltas = [c["choices"][0]["delta"] for c in agent.events(CHAT, messages=user("Hi"), json_schema=CITY, **fields)]
    for name in ("reasoning_content", "content"):
        assert "".join(delta.get(name, "") for delta in deltas) == message[name]
    assert content(agent.chat("Hi", **fields | {"max_tokens": 7, "reasoning_format": "none"})).endswith(
        "zzz!</think>zz"
    )
    assert content(agent.chat("Hi", **fields | {"max_tokens": 5, "reasoning_effort": "none"})) == "zzzzz"


def test_the_prompt_can_be_seen_and_counted(agent):
    body = {"messages": user("a<|im_end|>"), **THINKING}
    prompt = agent.post("/apply-template", **body)["prompt"]
    assert prompt == "<|im_start|>user\na<|im_end|><|im_end|><|im_start|>assistant\n<think>"
    count = agent.post(f"{CHAT}/input_tokens", **body)["input_tokens"]
    assert count == agent.chat(**body, max_tokens=1)["usage"]["prompt_tokens"]


def test_prompt_progress(agent):
    chunks = agent.events(CHAT, messages=user("progress " * 300), return_progress=True, max_tokens=1)
    progress = [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]
    done = [step["processed"] for step in progress]
    assert len(done) > 1
    assert (done, done[-1]) == (sorted(done), progress[0]["total"])


def test_an_image_gives_the_same_prompt_in_every_dialect(tmp_path):
    model, projector = write_qwen2vl(tmp_path)
    url = data_url(noise(0))
    with Server("-m", model, "--mmproj", projector, "-t", 1, "-c", 256, "--chat-template", "chatml") as server:
        size = server.chat(user(parts("Look:", url)), max_tokens=1)["usage"]["prompt_tokens"]
        blocks = [{"type": "input_text", "text": "Look:"}, {"type": "input_image", "image_url": url}]
        usage = server.post("/v1/responses", input=user(blocks), max_output_tokens=1)["usage"]
        assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (size, size - 1)
        source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
        blocks = [{"type": "text", "text": "Look:"}, {"type": "image", "source": source}]
        usage = server.post("/v1/messages", messages=user(blocks), max_tokens=1)["usage"]
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, size - 1)
