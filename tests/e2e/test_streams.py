"""Streams that outlive their connection, and reasoning that is ended from outside."""

import json

import pytest

from tests.e2e.process import Server, eventually, user
from tests.tiny_models import write_llama

CHAT = "/v1/chat/completions"
OTHER_KEY = {"authorization": "Bearer other"}
ENDLESS = {"messages": user("Hi"), "stream": True, "ignore_eos": True, "max_tokens": -1}


@pytest.fixture(scope="module")
def server(tmp_path_factory, engine_source):
    """Its template opens a reasoning block, and with --context-shift a reply can go on for ever."""
    tags = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    model = write_llama(tmp_path_factory.mktemp("streams") / "model.gguf", extra_tokens=tags)
    template = engine_source / "models" / "templates" / "Qwen3.5-4B.jinja"
    flags = ["--chat-template-file", template, "--api-key", "unused,other", "--context-shift"]
    with Server("-m", model, "-t", 1, *flags) as running:
        running.http.headers["authorization"] = "Bearer unused"
        yield running


def send(server, name, path=CHAT, **body):
    return server.http.stream("POST", path, json=ENDLESS | body, headers={"x-conversation-id": name})


def look_up(server, *names, headers=None):
    return server.http.post("/v1/streams/lookup", json={"conversation_ids": names}, headers=headers).json()


def resume(server, name, offset=0, headers=None):
    return server.http.get("/v1/stream", params={"conv_id": name, "from": offset}, headers=headers)


def busy(server):
    return sum(slot["is_processing"] for slot in server.http.get("/slots").json())


@pytest.mark.parametrize(
    ("path", "body", "ending"),
    [
        (CHAT, {}, b"[DONE]"),
        ("/v1/completions", {"prompt": "Hi"}, b"[DONE]"),
        ("/completion", {"prompt": "Hi"}, b'"stop":true'),
        ("/v1/messages", {}, b"message_stop"),
        ("/v1/responses", {"input": "Hi"}, b"response.incomplete"),
    ],
)
def test_a_stream_that_is_left_finishes_and_resumes_from_any_byte(server, path, body, ending):
    with send(server, path, path, max_tokens=300, **body) as response:
        received = next(response.iter_raw())[:25]
    whole = received + resume(server, path, len(received)).content
    assert whole == resume(server, path).content and ending in whole.split(b"\n\n")[-2]
    (found,) = look_up(server, path, "unknown")
    assert (found["conversation_id"], found["is_done"], found["total_bytes"]) == (path, True, len(whole))
    assert 0 < found["started_at"] <= found["completed_at"]


def test_a_reader_that_stays_gets_the_bytes_that_are_kept(server):
    with send(server, "café::model".encode(), max_tokens=20) as response:
        assert response.read() == resume(server, "café::model").content
    assert [found["conversation_id"] for found in look_up(server, "café", "caf")] == ["café::model"]


def test_only_its_key_can_see_read_or_stop_a_stream(server):
    with send(server, "mine"):
        pass
    assert (look_up(server, "mine", headers=OTHER_KEY), resume(server, "mine", 0, OTHER_KEY).status_code) == ([], 404)
    assert server.http.delete("/v1/stream?conv_id=mine", headers=OTHER_KEY).status_code == 204
    assert ([found["is_done"] for found in look_up(server, "mine")], busy(server)) == ([False], 1)

    with server.http.stream("GET", "/v1/stream?conv_id=mine") as following:
        assert server.http.delete("/v1/stream?conv_id=mine").status_code == 204
        assert following.read().startswith(b"data: ")
    eventually(lambda: not busy(server))
    assert resume(server, "mine").status_code == 404


def test_a_second_request_replaces_the_first_unless_it_is_refused(server):
    with send(server, "twice") as first:
        with send(server, "twice", messages=[]) as refused:
            assert (refused.status_code, busy(server)) == (400, 1)
        with send(server, "twice", max_tokens=3) as second:
            assert second.read() == resume(server, "twice").content
        assert b"[DONE]" not in first.read()
    eventually(lambda: not busy(server))


def test_bad_requests_name_their_cause_and_leave_no_stream(server):
    with send(server, "bad", id_slot=99) as response:
        assert (response.status_code, b"no slot 99" in response.read(), look_up(server, "bad")) == (400, True, [])
    with send(server, "x" * 257) as response:
        assert (response.status_code, b"X-Conversation-Id" in response.read()) == (400, True)
    with send(server, "short", max_tokens=1) as response:
        response.read()
    for query, cause in [("", "conv_id"), ("conv_id=short&from=x", "from"), ("conv_id=short&from=99999", "past the")]:
        response = server.http.get(f"/v1/stream?{query}")
        assert (response.status_code, cause in response.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize("armed", [True, False])
def test_reasoning_ends_on_request_if_it_was_armed(server, armed):
    def control(id, **options):
        return server.http.post(f"{CHAT}/control", json={"id": id, "action": "reasoning_end"}, **options).json()

    never_by_itself = [
        [server.post("/tokenize", content=tag)["tokens"][0], False] for tag in ("</think>", "<tool_call>")
    ]
    body = ENDLESS | {"reasoning_control": armed, "logit_bias": never_by_itself}
    body["chat_template_kwargs"] = {"enable_thinking": True}
    with server.http.stream("POST", CHAT, json=body) as response:
        chunks = (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))
        id = next(chunk["id"] for chunk in chunks if chunk["choices"][0]["delta"].get("reasoning_content"))
        assert control(id, headers=OTHER_KEY)["success"] is False
        if armed:
            assert control(id) == {"success": True}
            next(chunk for chunk in chunks if chunk["choices"][0]["delta"].get("content"))
        assert ("not reasoning" if armed else "reasoning_control") in control(id)["message"]
    eventually(lambda: "no running completion" in control(id)["message"])
    assert server.refusal(f"{CHAT}/control", id=id, action="other")["message"].startswith("action")
    assert server.refusal(f"{CHAT}/control", action="reasoning_end")["message"].startswith("id")


def test_a_signal_lets_a_stream_run_on_for_its_client_to_come_back(tiny_model_path):
    with Server("-m", tiny_model_path, "-t", 1, "--context-shift", "--shutdown-timeout", 600) as server:
        with send(server, "left"):
            pass
        server.process.terminate()
        eventually(lambda: "running requests have" in server.log)
        assert [found["is_done"] for found in look_up(server, "left")] == [False]
        server.http.delete("/v1/stream?conv_id=left")
        server.process.wait()
