"""Several models behind one address, as real processes."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.conftest import ROOT
from tests.e2e.process import Server, cached, eventually, user
from tests.mock_hub import MockHub, Repo
from tests.server.test_model_kinds import write_adapter
from tests.stores import at_home
from tests.tiny_models import write_llama

LETTERS = {"logit_bias": {"a": 100}, "temperature": 0}
ENDLESS = {"prompt": "Hi", "max_tokens": 10**6, "stream": True, **LETTERS}
LONG = "The quick brown fox jumps over the lazy dog. " * 5
OTHER_KEY = {"x-api-key": "two", "authorization": ""}


@pytest.fixture(scope="module")
def hub(tiny_model_path, tmp_path_factory):
    hub, data = MockHub(), tiny_model_path.read_bytes()
    hub.repos["acme/tiny"] = Repo({"tiny-Q8_0.gguf": data, "tiny-F16.gguf": data + b"\0"})
    pooled = write_llama(tmp_path_factory.mktemp("pooled") / "pooled.gguf", {".pooling_type": 3})
    hub.repos["acme/vectors"] = Repo({"vectors-Q8_0.gguf": pooled.read_bytes()})
    yield hub
    hub.stop()


@pytest.fixture(scope="module")
def router(tmp_path_factory, hub):
    folder = tmp_path_factory.mktemp("models")
    for seed, name in enumerate("ab"):
        write_llama(folder / f"{name}.gguf", seed=seed)
    (folder / "bad.gguf").write_text("junk")
    (folder / "p.ini").write_text("[a]\nalias = first\nload-on-startup = true\nhf-token = hush")
    flags = f"--models-dir {folder} --models-preset {folder}/p.ini --models-max 1 --models-memory-margin 1 -t 1 -c 1024"
    flags += " --context-shift --api-key one,two --metrics --models-allow download,delete"
    places = {"HF_HUB_CACHE": f"{folder}/.hub", "SLOTWISE_CACHE": f"{folder}/.cache", "HF_ENDPOINT": hub.url}
    with Server(*flags.split(), environment=places | at_home(folder / ".home")) as running:
        running.http.headers["authorization"] = "Bearer one"
        running.folder = folder
        yield running


def listed(router):
    return {item["id"]: item for item in router.http.get("/models").json()["data"]}


def serving_child(router):
    """Its process, and its socket."""
    for child in psutil.Process(router.process.pid).children():
        for connection in child.net_connections("unix"):
            if connection.laddr:
                return child, Path(connection.laddr)
    raise AssertionError("no child is listening")


def events_until(lines, last):
    events = []
    while not events or events[-1]["event"] != last:
        if (line := next(lines)).startswith("data: "):
            events.append(json.loads(line[6:]))
    return events


def test_every_dialect_is_routed_by_its_model(router):
    asking = {"model": "first", "messages": user("Hi"), "max_tokens": 1}
    decision = {"model": "a", "state": "Hi", "questions": {"q": {"type": "noul", "instructions": "A greeting?"}}}
    replies = [
        router.post("/v1/chat/completions", **asking),
        router.post("/v1/messages", **asking),
        router.post("/completion", model="a", prompt="Hi", n_predict=1),
        router.post("/v1/systemone", **decision),
        router.http.post("/v1/systemone", files={"request": (None, json.dumps(decision))}).json(),
    ]
    assert {reply["model"] for reply in replies} <= {"a", "first"}
    assert len(router.http.get("/slots", params={"model": "a"}).json()) == 4
    assert router.http.get("/props").json()["role"] == "router"
    assert psutil.Process(router.process.pid).memory_info().rss < 100 << 20
    item = listed(router)["a"]
    assert (item["status"]["value"], item["aliases"], item["meta"]["n_ctx"]) == ("loaded", ["first"], 1024)
    assert item["memory"]["min"]["devices"][0]["model"] == item["meta"]["size"] and "hush" not in str(item)


def test_refusals_name_their_cause_in_the_dialects_shape(router):
    assert router.refusal("/completion")["message"] == "model name is missing from the request"
    assert router.refusal("/completion", model=["a"])["message"].startswith("model:")
    assert router.refusal("/completion?autoload=0", model="b")["message"] == "model is not loaded"
    unknown = router.http.post("/v1/messages", json={"model": "../a"}).json()
    assert (unknown["type"], unknown["error"]["message"]) == ("error", "model '../a' not found")
    assert router.http.head("/slots?model=a").status_code == 405
    assert "messages" in router.refusal("/v1/chat/completions", model="a", stream=True)["message"]
    assert "not valid JSON" in router.http.post("/completion", content="{").text
    assert router.refusal("/models/load", model="a")["message"] == "model is already running"
    assert router.refusal("/models/unload", model="b")["message"] == "model is not running"
    assert router.refusal("/models/load", 404, model="c")["type"] == "not_found_error"


def test_a_child_is_private_and_wants_a_key_too(router):
    child, address = serving_child(router)
    assert not child.net_connections("inet") and address.parent.stat().st_mode & 0o777 == 0o700
    with httpx.Client(transport=httpx.HTTPTransport(uds=str(address))) as direct:
        assert direct.get("http://localhost/props").status_code == 401
    assert httpx.get(f"{router.url}/models").status_code == 401


def test_a_client_that_stops_reading_pauses_its_stream_and_one_that_leaves_ends_it(router):
    def counts():
        metrics = router.metrics()
        return [metrics[f'llamacpp:{name}{{model="a"}}'] for name in ("requests_processing", "tokens_predicted_total")]

    before = counts()[1]
    with router.http.stream("POST", "/v1/completions", json={"model": "a", "logprobs": 20, **ENDLESS}):
        eventually(lambda: (now := counts())[0] == 0 and now[1] > before and now == counts())
    eventually(lambda: 'slotwise_requests_total{model="a",route="/v1/completions",status="499"}' in router.metrics())
    assert counts()[0] == 0


def test_prefixes_responses_streams_and_counters_outlive_a_swap(router):
    def input_tokens(**body):
        return router.post("/v1/responses/input_tokens", model="b", **body)["input_tokens"]

    assert cached(router.chat(LONG, model="a")) < 32
    stored = router.post("/v1/responses", model="a", input="Hi", max_output_tokens=20, **LETTERS)
    asking = {"model": "a", **ENDLESS, "max_tokens": 5}
    stream = router.http.post("/v1/completions", json=asking, headers={"x-conversation-id": "talk"}).content
    generated = router.metrics()[counter := 'llamacpp:tokens_predicted_total{model="a"}']

    with router.http.stream("GET", "/models/sse") as listening:
        router.post("/models/load", model="b")
        events = events_until(listening.iter_lines(), "model_memory")
    assert [(event["model"], event["event"], event["data"].get("status")) for event in events[:2]] == [
        ("a", "status_change", "unloaded"),
        ("b", "model_status", "loading"),
    ]
    alone, reference = input_tokens(input=user("Go on")), {"type": "item_reference", "id": stored["output"][0]["id"]}
    assert input_tokens(input=user("Go on"), previous_response_id=stored["id"]) > alone + 20
    assert input_tokens(input=[reference, *user("Go on")]) > alone + 20
    assert router.refusal("/v1/responses", 404, model="b", input="Hi", previous_response_id="resp_0")
    for path, kept in ((f"/v1/responses/{stored['id']}", b'"aaaa'), ("/v1/stream?conv_id=talk&from=9", stream[9:])):
        assert kept in router.http.get(path).content
        assert router.http.get(path, headers=OTHER_KEY).status_code == 404
    assert router.metrics()[counter] == generated

    asking = {"model": "a", "messages": user(LONG), "max_tokens": 1}
    assert cached(router.http.post("/v1/chat/completions", json=asking, headers=OTHER_KEY).json()) == 0
    assert cached(router.chat(LONG, model="a")) > len(LONG)
    assert router.metrics()[counter] > generated


def test_a_crash_or_a_bad_file_costs_only_that_model(router):
    asking = {"model": "a", "input": "Hi", "stream": True, **LETTERS}
    with router.http.stream("POST", "/v1/responses", json=asking) as reply:
        serving_child(router)[0].kill()
        last = reply.read().decode().split("\n\n")[-2]
    assert last.startswith("event: error") and "model 'a' crashed: its process was killed" in last
    assert listed(router)["a"]["status"].items() >= {"value": "unloaded", "failed": True, "exit_code": -9}.items()
    assert router.chat(LONG, model="a")["model"] == "a"
    assert "bad.gguf is not a GGUF file" in router.refusal("/completion", 500, model="bad")["message"]
    assert listed(router)["a"]["status"]["value"] == "loaded" and "model 'bad' cannot load" in router.log


def test_a_reload_unloads_only_what_changed_and_keeps_all_if_the_presets_are_bad(router):
    (router.folder / "bad.gguf").unlink()
    assert [item["status"]["value"] for item in router.http.get("/models?reload=1").json()["data"]] == [
        "loaded",
        "unloaded",
    ]
    (router.folder / "p.ini").write_text("[a]\ntemp = hot")
    assert "line 2" in router.http.get("/models?reload=1").text and listed(router)["a"]["meta"]
    (router.folder / "p.ini").write_text("[a]\ntemp = 0")
    assert router.http.get("/models?reload=1").json()["data"][0]["status"]["value"] == "unloaded"


def test_a_model_is_downloaded_and_deleted_within_the_cache(router, hub):
    assert "not a repository name" in router.refusal("/models", model="../../etc")["message"]
    with router.http.stream("GET", "/models/sse") as listening:
        router.post("/models", model="acme/tiny:q8_0")
        events = events_until(listening.iter_lines(), "download_finished")
    [(url, counts)] = [one for one in events if one["event"] == "download_progress"][-1]["data"]["progress"].items()
    assert url.endswith("/tiny-Q8_0.gguf") and counts["done"] == counts["total"] > 10**6
    assert listed(router)["acme/tiny:Q8_0"]["can_remove"] and hub.downloads == ["tiny-Q8_0.gguf"]
    assert "not removable" in router.http.delete("/models?model=b").text
    assert router.http.delete("/models?model=acme/tiny:Q8_0").json() == {"success": True}
    assert list(listed(router)) == ["a", "b"] and not list(router.folder.glob(".hub/*/blobs/*"))


def test_a_presets_download_shows_its_purpose_as_it_loads(router):
    (router.folder / "p.ini").write_text("[vectors]\nhf-repo = acme/vectors")
    router.http.get("/models?reload=1")
    assert len(router.post("/v1/embeddings", model="vectors", input="Hi")["data"][0]["embedding"]) == 128
    assert listed(router)["vectors"]["purpose"] == "embeddings"


def test_one_model_sleeps_and_wakes_with_its_cache_and_nothing_outlives_a_kill(tiny_model_path, tmp_path):
    adapter = write_adapter(tmp_path / "adapter.gguf", 0)
    server = Server("-m", tiny_model_path, "--lora", adapter, "-t", 1, "--sleep-idle-seconds", 1, "--metrics")
    try:
        server.http.post("/lora-adapters", json=[{"id": 0, "scale": 0.5}])
        server.chat(LONG, model="anything")
        eventually(lambda: server.http.get("/props").json()["is_sleeping"])
        assert server.http.get("/v1/models").json()["data"][0]["id"] == str(tiny_model_path)
        assert server.metrics()["llamacpp:prompt_tokens_total"] > len(LONG)
        assert server.health() == 200 and server.http.get("/props").json()["is_sleeping"]
        with server.http.stream("POST", "/v1/completions", json=ENDLESS | {"n": 2, "logprobs": 20}):
            assert cached(server.chat(LONG)) > len(LONG)
            assert server.http.get("/lora-adapters").json()[0]["scale"] == 0.5
            children, folder = psutil.Process(server.process.pid).children(), serving_child(server)[1].parent
    finally:
        server.process.send_signal(signal.SIGKILL)
        server.process.wait()
    eventually(lambda: not any(map(is_alive, children)))
    assert not folder.exists()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_example_embeds_reranks_decides_and_chats():
    example = ROOT / "examples" / "several_models.py"
    with Server("--models-preset", example.with_suffix(".ini"), "-t", 1) as router:
        assert "--models-allow download" in router.refusal("/models", 403, model="acme/tiny")["message"]
        assert router.http.delete("/models?model=chat").status_code == 403
        command = [sys.executable, example, "When will I get my refund?", router.url]
        note, team, answer = subprocess.check_output(command, text=True).split("\n", 2)
    assert note.startswith("Note: Refunds") and team == "Team: billing" and "refund" in answer.lower()
    assert len(example.read_text().splitlines()) < 40
