"""LangChain itself, and the requests that Open WebUI, Home Assistant and Copilot Chat make."""

import json
from datetime import UTC, datetime
from typing import Literal

from langchain_core.messages import HumanMessage, ToolMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from pydantic import BaseModel

from tests.e2e.agent_model import CITIES, CITY
from tests.e2e.ollama.models import WINDOW
from tests.e2e.process import user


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
