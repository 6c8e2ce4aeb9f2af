"""What tells an operator why: the log line, the reason for a cache miss, and the prompt that a body gets."""

import json
import signal
import time

import psutil
import pytest

from tests.e2e.agent_model import CITY, MARKERS, TEMPLATE
from tests.e2e.process import Server, eventually, no_downloads, user
from tests.tiny_models import write_llama

SECRET = "hush"
STORY = "It was a long opening, and it went on. "
KEY_FILE = "# label: Ana's laptop\nkey one # with a note\n# label: gone\n#old-key\nkey-two\nkey-3  # label: shop\n"
OTHER_KEY = {"x-api-key": "key-two"}
QUESTION = {"type": "noul", "instructions": "Good?"}
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    """Every request passes through a router, and then through a single server."""
    folder = tmp_path_factory.mktemp("diagnosis")
    write_llama(folder / "m.gguf", {"tokenizer.chat_template": TEMPLATE}, extra_tokens=MARKERS)
    (folder / "keys").write_text(KEY_FILE)
    flags = ["--models-dir", folder, "--api-key-file", folder / "keys", "--log-jsonl", "--log-file", folder / "log"]
    with Server(*flags, "-t", 1, "-c", 1024, "-n", 3, "--reasoning", "off", environment=no_downloads(folder)) as server:
        server.http.headers["x-api-key"] = "key one # with a note"
        server.http.params = {"model": "m"}
        server.log_file = folder / "log"
        yield server
        assert SECRET not in server.log_file.read_text()


def line_of(server, response):
    id = response.headers["x-request-id"]
    [line] = eventually(lambda: [line for line in server.log_file.read_text().splitlines() if id in line])
    return json.loads(line)


def logged(server, path, headers=None, **body):
    return line_of(server, server.http.post(path, json={"model": "m"} | body, headers=headers))


def phases(line):
    times = {name.removesuffix("_ms"): value for name, value in line.items() if name.endswith("_ms")}
    assert sum(times.values()) == line["ms"]
    return list(times)


def test_the_times_add_up_and_include_the_wait_for_the_model(router):
    router.http.post("/models/unload", json={"model": "m"})
    started = time.perf_counter()
    line = logged(router, CHAT, messages=user(SECRET), stream=True)
    assert phases(line) == ["read", "prepare", "load", "queue", "prompt", "generation", "reply"]
    assert 0 < line["load_ms"] <= line["ms"] <= 1000 * (time.perf_counter() - started) + 1
    decision = logged(router, "/v1/systemone", state=SECRET, questions={"q": QUESTION})
    assert phases(decision) == ["read", "prepare", "load", "queue", "prompt", "reply"]
    assert phases(logged(router, CHAT, model="absent")) == ["read", "prepare"]


@pytest.mark.parametrize(
    ("path", "body", "error", "field"),
    [
        (CHAT, {"messages": [{"role": SECRET, "content": ""}]}, "invalid_request_error", "messages.*.role"),
        (CHAT, {"messages": user(SECRET), "tool_choice": "required"}, "invalid_request_error", "tool_choice"),
        (CHAT, {"messages": user(SECRET), "json_schema": {"type": SECRET}}, "invalid_request_error", "json_schema"),
        (CHAT, {"messages": user(SECRET * 300), "stream": True}, "exceed_context_size_error", None),
        (CHAT, {"model": SECRET}, "invalid_request_error", "model"),
        ("/completion", {"prompt": SECRET, "samplers": [SECRET]}, "invalid_request_error", "samplers"),
        ("/v1/messages", {"messages": user(SECRET), "top_p": SECRET}, "invalid_request_error", "top_p"),
        ("/v1/responses", {"input": [{"type": SECRET}]}, "invalid_request_error", "input"),
        ("/api/chat", {"messages": user(SECRET), "options": {"seed": "x"}}, "invalid_request_error", "options.seed"),
        ("/api/generate", {"model": SECRET}, "not_found_error", "model"),
        ("/v1/systemone", {"state": "", "questions": {SECRET: {"type": "x"}}}, None, "questions.*.type"),
        ("/v1/decisions", {"input": SECRET}, "invalid_request_error", "questions"),
        ("/v1/embeddings", {"input": SECRET}, "not_supported_error", None),
        (f"/v1/{SECRET}", {}, "not_found_error", None),
    ],
)
def test_a_refusal_is_logged_with_its_type_and_field(router, path, body, error, field):
    line = logged(router, path, **body)
    assert (line["error"], line.get("field")) == (error or "invalid_request_error", field)
    assert line["key"] == "Ana's laptop" and phases(line)


def test_only_the_key_under_a_label_has_it(router):
    line = logged(router, "/completion", OTHER_KEY | {"x-slotwise-handover": '["", "forged", {}]'}, prompt="Hi")
    assert (line["status"], line.get("key")) == (200, None)
    line = logged(router, "/completion", {"x-api-key": "key one"})
    assert (line["status"], line["error"], line.get("key")) == (401, "authentication_error", None)
    assert "POST /completion" in line.values()


def test_a_label_may_follow_its_key(router):
    line = logged(router, "/completion", {"x-api-key": "key-3"}, prompt="Hi")
    assert (line["status"], line["key"]) == (200, "shop")


def test_a_wrong_word_in_a_union_gets_the_right_ones(router):
    response = router.http.post(CHAT, json={"messages": [{"role": "user", "content": "Hi"}], "tool_choice": "any"})
    assert response.json()["error"]["message"].startswith("tool_choice: Input should be 'auto'")


def miss(fields):
    return fields.get("cache_miss"), fields.get("cache_miss_at")


def test_a_miss_shows_in_timings_the_log_and_its_senders_slots(router):
    def send(prompt, headers=None, **fields):
        response = router.http.post("/completion", json={"prompt": prompt, "id_slot": 0, **fields}, headers=headers)
        assert miss(line_of(router, response)) == miss(response.json()["timings"])
        return miss(response.json()["timings"])

    def in_slots(headers=None, **query):
        return miss(router.http.get("/slots", params=query, headers=headers).json()[0])

    assert send(STORY + "Then") == ("first_seen", None)
    assert send(STORY + "Then") == (None, None)
    assert send(STORY + "But") == in_slots() == ("diverged", len(STORY))
    assert in_slots(OTHER_KEY) == (None, None)
    assert send(STORY + "Yet", OTHER_KEY) == ("first_seen", None)
    assert send(STORY + "Yet", cache_salt="salt") == in_slots(cache_salt="salt") == ("first_seen", None)
    assert in_slots() == (None, None)


def test_every_apis_body_gets_the_prompt_of_its_own_route(router):
    def prompt(api=None, **body):
        response = router.http.post("/apply-template", json=body, params={"api": api} if api else {})
        assert response.status_code == 200, response.text
        return response.json()["prompt"]

    function, arguments = {"name": "look", "description": "Looks", "parameters": CITY}, {"city": "Oslo"}
    opening = [{"role": "system", "content": "Be brief."}, *user("Where?")]
    called = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look", "arguments": arguments}}]}
    tools = [{"type": "function", "function": function}]
    expected = prompt(messages=[*opening, called, {"role": "tool", "content": "Rain"}], tools=tools)
    assert all(word in expected for word in ("Looks", "Be brief.", '"Oslo"}', "Rain"))
    result = {"role": "tool", "tool_name": "look", "content": "Rain"}
    assert prompt(messages=[*opening, called, result], tools=tools) == expected
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": arguments}]}
    turns = [*user("Where?"), use, *user([{"type": "tool_result", "tool_use_id": "c", "content": "Rain"}])]
    tool = {"name": "look", "description": "Looks", "input_schema": CITY}
    assert prompt(system="Be brief.", messages=turns, tools=[tool]) == expected
    call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": json.dumps(arguments)}
    items = [*user("Where?"), call, {"type": "function_call_output", "call_id": "c", "output": "Rain"}]
    assert prompt(instructions="Be brief.", input=items, tools=[{"type": "function", **function}]) == expected

    assert prompt(system="Be brief.", prompt="Where?") == prompt(messages=opening)
    assert prompt(system="Be brief.", messages=user("Where?")) == prompt(messages=opening)
    assert prompt("openai", system="Be brief.", messages=user("Where?")) == prompt(messages=user("Where?"))
    assert prompt(prompt="Where?", raw=True) == prompt(prompt="Where?", n_predict=1) == "Where?"
    decision = {"state": "Rain", "questions": {"q": QUESTION}}
    assert "Rain" in prompt(**decision) and "Good?" in prompt(**decision)
    assert prompt(input="Rain", questions=[QUESTION | {"type": "predicate", "name": "q"}]) == prompt(**decision)
    assert router.refusal("/apply-template", text="Hi")["message"] == "messages: Field required"


def test_an_error_inside_a_stream_is_logged(router):
    body = {"prompt": SECRET, "stream": True, "n_predict": 10**6, "ignore_eos": True, "n": 200}
    with router.http.stream("POST", "/completion", json=body) as response:
        lines = response.iter_lines()
        next(lines)
        for child in psutil.Process(router.process.pid).children():
            child.send_signal(signal.SIGKILL)
        assert "server_error" in [line for line in lines if line][-1]
    line = line_of(router, response)
    assert (line["status"], line["error"], phases(line)[-1]) == (200, "server_error", "forward")
