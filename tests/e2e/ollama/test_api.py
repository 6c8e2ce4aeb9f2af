"""Ollama's routes, on a server with one model and on a router: through its own client and LangChain, and with the
requests that Open WebUI, Home Assistant and Copilot Chat make."""

import json
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from typing import Literal

import httpx
import numpy as np
import ollama
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from pydantic import BaseModel

from tests.e2e.agent_model import CITIES, CITY
from tests.e2e.ollama.models import WINDOW, write_all
from tests.e2e.process import Server, no_downloads, user
from tests.tiny_vision import encoded, noise

WEATHER = {"type": "function", "function": {"name": "weather", "description": "Now", "parameters": CITY}}
COUNTS = ["total_duration", "prompt_eval_count", "prompt_eval_duration", "eval_count", "eval_duration"]
KEY = {"authorization": "Bearer secret"}
FLAGS = ["-t", 1, "-np", 1, "--api-key", "secret", "--cors-origins", "localhost"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ollama")


@pytest.fixture(scope="module")
def model_flags(folder):
    return write_all(folder)


@pytest.fixture(scope="module", params=["single", "router"])
def host(request, folder, model_flags):
    """Gives the server that has a model: one of its own, or the router of them all."""
    with ExitStack() as stack:

        @cache
        def start(*flags):
            server = stack.enter_context(Server(*flags, *FLAGS, environment=no_downloads(folder)))
            server.http.headers.update(KEY)
            server.ollama = stack.enter_context(ollama.Client(server.url, headers=KEY))
            return server

        yield lambda model: start(*(model_flags[model] if request.param == "single" else ["--models-dir", folder]))


@pytest.fixture
def script(host):
    return host("script")


def chat(server, messages="Hello", **fields):
    messages = user(messages) if isinstance(messages, str) else messages
    return server.post("/api/chat", **{"model": "script", "messages": messages, "stream": False} | fields)


def generate(server, **fields):
    return server.post("/api/generate", **{"model": "script", "stream": False, "think": False} | fields)


def tokens_of(server, messages, **fields):
    """How long the prompt is for the same conversation in OpenAI's form."""
    return server.post("/v1/chat/completions/input_tokens", model="script", messages=messages, **fields)["input_tokens"]


def test_a_chat_streams_lines_of_json_unless_told_otherwise(script):
    response = script.http.post("/api/chat", json={"model": "script:latest", "messages": user("Hello")})
    assert response.headers["content-type"] == "application/x-ndjson"
    *lines, last = map(json.loads, response.text.removesuffix("\n").split("\n"))
    assert "".join(line["message"]["content"] for line in lines) == "Hi!"
    assert "".join(line["message"].get("thinking", "") for line in lines) == "um"
    assert all(line["model"] == "script:latest" and line["done"] is False for line in lines)
    assert (last["done"], last["done_reason"], last["message"]) == (True, "stop", {"role": "assistant", "content": ""})
    assert all(type(last[name]) is int and last[name] > 0 for name in COUNTS) and type(last["load_duration"]) is int
    assert (last["prompt_eval_count"], last["eval_count"]) == (tokens_of(script, user("Hello")), 7)


@pytest.mark.parametrize(("think", "thinking"), [(None, "um"), (True, "um"), ("max", "um"), (False, None)])
def test_think(script, think, thinking):
    message = script.ollama.chat("script", user("Hello"), think=think).message
    assert (message.content, message.thinking) == ("Hi!", thinking)
    reply = script.ollama.generate("script", "Hello", think=think)
    assert (reply.response, reply.thinking) == ("Hi!", thinking)


@pytest.mark.parametrize("stream", [True, False])
def test_a_call_arrives_whole_and_its_result_is_answered(script, stream):
    replies = script.ollama.chat("script", user("Weather?"), tools=[WEATHER], think=False, stream=stream)
    replies = list(replies) if stream else [replies]
    [asking] = [reply.message for reply in replies if reply.message.tool_calls]
    [call] = asking.tool_calls
    assert call.function.name == "weather" and call.function.arguments in CITIES and replies[-1].done_reason == "stop"
    history = [*user("Weather?"), asking, {"role": "tool", "content": "Rain"}]
    answer = script.ollama.chat("script", history, tools=[WEATHER], think=False)
    assert answer.message.content == "Hi!" and not answer.message.tool_calls


def test_a_python_function_is_a_tool(script):
    def double(value: int | bool):
        """Doubles."""

    [call] = script.ollama.chat("script", user("2"), tools=[double], think=False).message.tool_calls
    assert call.function.name == "double" and isinstance(call.function.arguments["value"], int)


def test_a_call_that_is_cut_short_is_not_sent(script):
    reply = chat(script, tools=[WEATHER], think=False, options={"num_predict": 38})
    assert reply["done_reason"] == "length" and "tool_calls" not in reply["message"]


def test_format(script):
    assert json.loads(script.ollama.chat("script", user("Hello"), format=CITY).message.content) in CITIES
    assert json.loads(script.ollama.generate("script", "Hello", format="json", think=False).response) == {}
    assert chat(script, format="")["message"]["content"] == "Hi!"


def test_options_reach_the_sampler(script):
    assert generate(script, prompt="Hello", options={"stop": ["!"]})["response"] == "Hi"
    limited = generate(script, prompt="z", raw=True, options={"num_predict": 5})
    assert (limited["response"], limited["done_reason"]) == ("zzzzz", "length") and "context" not in limited
    wild = {"temperature": 100, "top_k": 0, "top_p": 1, "min_p": 0, "num_predict": 12}
    first, again, other = (generate(script, prompt="a", options=wild | {"seed": seed})["context"] for seed in (1, 1, 2))
    assert first == again != other


def test_an_option_that_cannot_be_honoured_is_logged_once(script):
    for _ in range(2):
        assert chat(script, options={"num_gpu": 3, "tfs_z": 1, "num_ctx": 99})["done"]
    assert [script.log.count(f"'{name}'") for name in ("num_gpu", "tfs_z", "num_ctx")] == [1, 1, 1]


@pytest.mark.parametrize("stream", [True, False])
def test_logprobs(script, stream):
    replies = script.ollama.chat("script", user("Hello"), think=False, logprobs=True, top_logprobs=2, stream=stream)
    entries = [entry for reply in (replies if stream else [replies]) for entry in reply.logprobs or ()]
    assert [entry.token for entry in entries[:3]] == list("Hi!")
    assert all(len(entry.top_logprobs) == 2 and entry.top_logprobs[0].logprob == entry.logprob for entry in entries)


def test_a_context_goes_on_as_a_chat_would(script):
    *_, first = script.ollama.generate("script", "One", system="Be brief.", think=False, stream=True)
    second = generate(script, prompt="Two", context=first.context)
    history = [{"role": "system", "content": "Be brief."}, *user("One"), {"role": "assistant", "content": "Hi!"}]
    whole = script.post("/apply-template", model="script", messages=history + user("Two"), reasoning_effort="none")
    text = script.post("/detokenize", model="script", tokens=second["context"])["content"]
    assert text == whole["prompt"] + "Hi!<|im_end|>"


def test_a_suffix_and_a_bare_template(script):
    assert script.ollama.generate("script", "x = y", suffix="\n").response == "+1"
    assert generate(script, prompt="H", template="{{ .Prompt }}")["response"] == "i!"


def test_an_overlong_chat_loses_its_oldest_turns(script):
    messages = [{"role": role, "content": "x" * 50} for role in ["system", *["user", "assistant"] * 100, "user"]]
    reply = chat(script, messages)
    kept = [tokens_of(script, messages[:1] + messages[-count:]) for count in range(7, 17, 2)]
    assert reply["prompt_eval_count"] in kept and reply["message"]["content"] == "Hi!"
    assert "exceeds" in script.refusal("/api/chat", model="script", messages=messages, truncate=False)
    assert generate(script, prompt="x" * 5000)["prompt_eval_count"] < WINDOW


def test_a_reply_goes_on_past_a_full_window_unless_told_not_to(script):
    fields = {"prompt": "z" * (WINDOW - 10), "raw": True, "options": {"num_predict": 30}}
    assert [generate(script, **fields, shift=shift)["eval_count"] for shift in (True, False)] == [30, 10]


def test_a_request_without_a_prompt_only_loads(script):
    assert script.ollama.chat("script").done_reason == "load"
    assert [reply.done_reason for reply in script.ollama.generate("script", stream=True)] == ["load"]


def test_images(host):
    seer = host("seer")

    def look(*seeds):
        messages = [{"role": "user", "content": "See?", "images": [encoded(noise(seed)) for seed in seeds]}]
        return seer.ollama.chat("seer", messages, options={"num_predict": 1, "temperature": 0}, logprobs=True)

    blind, one, other = look(), look(1), look(2)
    assert blind.prompt_eval_count + 12 <= one.prompt_eval_count == other.prompt_eval_count
    assert one.logprobs != other.logprobs
    told = seer.ollama.generate("seer", "See?", images=[encoded(noise(1))], options={"num_predict": 1})
    assert told.prompt_eval_count == one.prompt_eval_count and min(told.context) >= 0
    assert seer.ollama.show("seer").capabilities == ["completion", "tools", "vision"]
    assert "does not support thinking" in seer.refusal("/api/chat", model="seer", messages=user("Hi"), think=True)


def test_embeddings(host):
    server = host("vectors")
    client = server.ollama
    reply = client.embed("vectors", ["One", "Three"])
    expected = [
        item["embedding"] for item in server.post("/v1/embeddings", model="vectors", input=["One", "Three"])["data"]
    ]
    assert np.allclose(reply.embeddings, expected, atol=1e-4) and reply.prompt_eval_count == 8
    [short] = client.embed("vectors", "One", dimensions=4).embeddings
    assert len(short) == 4 and np.linalg.norm(short) == pytest.approx(1)
    old = np.array(client.embeddings("vectors", "One").embedding)
    assert np.linalg.norm(old) > 2 and np.allclose(old / np.linalg.norm(old), expected[0], atol=1e-4)
    assert client.embed("vectors", "x" * 9000).prompt_eval_count < 9000
    assert "exceeds" in server.refusal("/api/embed", model="vectors", input="x" * 9000, truncate=False)
    assert client.embed("vectors", "").embeddings == client.embeddings("vectors").embedding == []
    assert client.show("vectors").capabilities == ["embedding"]
    assert "text generation" in server.refusal("/api/chat", 501, model="vectors", messages=user("Hi"))


def test_the_model_is_described(script, folder):
    [listed] = [model for model in script.ollama.list().models if model.model == "script:latest"]
    assert listed.size == (folder / "script.gguf").stat().st_size and len(listed.digest) == 64
    assert (listed.details.family, listed.details.quantization_level) == ("llama", "F32")
    shown = script.ollama.show("script:latest")
    assert shown.capabilities == ["completion", "tools", "insert", "thinking"] and "<tool_call>" in shown.template
    assert shown.details == listed.details and shown.modelinfo["tokenizer.ggml.tokens"] == []
    assert (
        len(script.post("/api/show", model="", name="script", verbose=True)["model_info"]["tokenizer.ggml.tokens"])
        == 267
    )
    script.ollama.generate("script")
    [running] = [model for model in script.ollama.ps().models if model.model == "script:latest"]
    assert (running.context_length, running.size_vram, running.digest) == (WINDOW, 0, listed.digest)


def test_pull_succeeds_only_for_what_is_there(script):
    assert script.ollama.pull("script").status == "success"
    assert [line.status for line in script.ollama.pull("script:latest", stream=True)][-1] == "success"
    with pytest.raises(ollama.ResponseError, match="--models-allow download"):
        script.ollama.pull("hf.co/owner/repo:Q8_0")


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/api/chat", {"messages": [{"role": "wizard"}]}, "messages.0.role"),
        ("/api/chat", {"messages": [{"role": "user", "images": ["AAAA"]}]}, "image input is not supported"),
        ("/api/chat", {"messages": user("Hi"), "options": {"top_k": "many"}}, "options.top_k"),
        ("/api/chat", {"messages": user("Hi"), "options": {"stop": ["x"] * 257}}, "256"),
        ("/api/chat", {"messages": user("Hi") * 20_001}, "20000"),
        ("/api/chat", {"messages": user("Hi"), "format": "yaml"}, "format"),
        ("/api/chat", {"messages": user("Hi"), "logprobs": True, "top_logprobs": 21}, "20"),
        ("/api/generate", {"keep_alive": "soon"}, "keep_alive"),
        ("/api/generate", {"prompt": "Hi", "raw": True, "system": "Hi"}, "raw mode"),
        ("/api/generate", {"prompt": "Hi", "context": [999]}, "context: token 999"),
        ("/api/embed", {"input": [1]}, "input"),
    ],
)
def test_an_error_is_a_text_that_names_its_cause(script, path, fields, cause):
    assert cause in script.refusal(path, model="script", **fields)


def test_keys_and_origins_apply(script):
    for method, path in [("GET", "/api/tags"), ("GET", "/api/version"), ("POST", "/api/chat"), ("POST", "/api/pull")]:
        assert httpx.request(method, script.url + path).json() == {"error": "Invalid API Key"}
        assert script.http.request(method, path, headers={"origin": "https://other.example"}).status_code == 403


def test_only_ollamas_own_clients_are_greeted(script):
    command = {"user-agent": "ollama/0.24.0 (amd64 linux) Go/go1.26"}
    assert httpx.head(script.url, headers=command).status_code == 200
    assert httpx.get(script.url, headers=command).text == "Ollama is running"
    assert "<html" in httpx.get(script.url).text


class Weather(BaseModel):
    """The weather now."""

    city: Literal["Oslo", "Lima"]


def connect(kind, server, model, **options):
    headers = {"headers": {"authorization": server.http.headers["authorization"]}}
    return kind(model=model, base_url=server.url, client_kwargs=headers, validate_model_on_init=True, **options)


def version(server):
    return tuple(map(int, server.http.get("/api/version").json()["version"].split(".")))


def test_langchain(script, host):
    thought = connect(ChatOllama, script, "script", reasoning=True).invoke("Hello")
    assert (thought.content, thought.additional_kwargs["reasoning_content"]) == ("Hi!", "um")
    assert thought.usage_metadata["output_tokens"] == 7
    model = connect(ChatOllama, script, "script", reasoning=False)
    assert model.with_structured_output(Weather).invoke("Where?").model_dump() in CITIES
    asking = model.bind_tools([Weather]).invoke("Weather?")
    [call] = asking.tool_calls
    assert call["name"] == "Weather" and call["args"] in CITIES
    history = [HumanMessage("Weather?"), asking, ToolMessage("Rain", tool_call_id=call["id"])]
    assert "".join(chunk.content for chunk in model.bind_tools([Weather]).stream(history)) == "Hi!"
    assert connect(OllamaLLM, script, "script").invoke("Hello") == "Hi!"
    vectors = connect(OllamaEmbeddings, host("vectors"), "vectors").embed_documents(["One", "Two"])
    assert list(map(len, vectors)) == [128, 128]


def test_open_webui(script):
    assert version(script) > (0, 0, 0)
    models = script.http.get("/api/tags").json()["models"]
    assert all(model["name"] == model["model"] and ":" in model["name"] for model in models)
    options = {"temperature": 0.7, "max_tokens": 50, "num_predict": 50, "stop": None, "use_mmap": True, "mirostat": 0}
    body = {"model": "script:latest", "messages": user("Hello"), "options": options, "stream": True, "format": None}
    last = json.loads(script.http.post("/api/chat", json=body | {"keep_alive": "1h30m"}).text.splitlines()[-1])
    assert last["eval_count"] / last["eval_duration"] > 0 < last["prompt_eval_count"] / last["prompt_eval_duration"]
    [running] = [model for model in script.http.get("/api/ps").json()["models"] if model["model"] == "script:latest"]
    assert (datetime.fromisoformat(running["expires_at"]) - datetime.now(UTC)).total_seconds() > 3600


def test_home_assistant(script):
    tools = [{"type": "function", "function": {"name": "HassGetWeather", "parameters": CITY}}]
    tools.append({"type": "function", "function": {"name": "GetLiveContext", "parameters": {"type": "object"}}})
    calls = [{"function": {"name": "HassGetWeather", "arguments": city}} for city in CITIES]
    results = [{"role": "tool", "content": json.dumps({"rain": rain})} for rain in (True, False)]
    history = [{"role": "system", "content": "Assist."}, *user("Rain?"), {"role": "assistant", "tool_calls": calls}]
    fields = {"tools": tools, "stream": True, "keep_alive": "-1s", "options": {"num_ctx": 8192}, "think": False}
    assert "".join(line.message.content for line in script.ollama.chat("script", history + results, **fields)) == "Hi!"
    lines = script.ollama.chat("script", user("Where?"), **fields | {"tools": None, "format": CITY})
    assert json.loads("".join(line.message.content for line in lines)) in CITIES


def test_copilot(script):
    assert version(script) >= (0, 6, 4)
    names = [model["model"] for model in script.http.get("/api/tags").json()["models"]]
    shown = {name: script.post("/api/show", model=name) for name in names}["script:latest"]
    info = shown["model_info"]
    assert "tools" in shown["capabilities"] and info["general.basename"] == "Script"
    assert info[f"{info['general.architecture']}.context_length"] == WINDOW
    assert script.chat("Hello", model="script:latest")["choices"][0]["message"]["content"] == "Hi!"
