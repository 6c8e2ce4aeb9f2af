"""A router serves Ollama's and LM Studio's files, and a conversion whose source has gone; and it resumes a download."""

import shutil

import pytest

from slotwise.server.models.converted import converted
from tests.e2e.process import Server, content, eventually, run, user
from tests.mock_hub import MockHub, Repo
from tests.server.models.samples import gguf_bytes, write_checkpoint
from tests.stores import at_home, put, put_in_ollama, state_of


@pytest.fixture(scope="module")
def router(tmp_path_factory, tiny_model_path):
    home, own, hub = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("own"), MockHub()
    weights = tiny_model_path.read_bytes()
    for name in ("tiny:latest", "tiny:1b-instruct", "taken:latest"):
        put_in_ollama(home, name, model=weights)
    put_in_ollama(home, "own:20b", model=gguf_bytes(architecture="gptoss"))
    put_in_ollama(home, "unforeseen:latest", model=gguf_bytes(architecture="unforeseen"))
    put(home / ".lmstudio/models/maker/tiny/tiny-Q8_0.gguf", weights)
    hub.repos["acme/big"] = Repo({"big-Q8_0.gguf": weights}, stall_at=1000)
    places = at_home(home) | {"HF_HUB_CACHE": f"{own}/hub", "SLOTWISE_CACHE": f"{own}/cache", "MODEL_ENDPOINT": hub.url}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLOTWISE_CACHE", places["SLOTWISE_CACHE"])
        converted(write_checkpoint(own / "hub/models--acme--gone/snapshots/0123"), "gone", "f16")
    shutil.rmtree(own / "hub")
    (own / "p.ini").write_text("[tiny:1b-instruct]\nalias = taken\n[*]\nload-on-startup = true")
    before, flags = state_of(home), f"--models-preset {own}/p.ini --models-allow download,delete -t 1 -c 256"
    with Server(*flags.split(), environment=places) as server:
        server.places, server.hub, server.own = places, hub, own
        yield server
    hub.stop()
    assert state_of(home) == before


def sources(router):
    return {model["id"]: model["source"] for model in router.http.get("/models").json()["data"]}


def test_their_models_answer_and_cannot_be_deleted(router):
    ollamas = dict.fromkeys(["own:20b", "tiny:latest", "unforeseen:latest"], "ollama")
    others = {"acme/gone": "cache", "maker/tiny:Q8_0": "lmstudio", "tiny:1b-instruct": "preset"}
    assert sources(router) == ollamas | others
    reply = router.post("/api/chat", model="tiny", messages=user("Hi"), stream=False, options={"num_predict": 4})
    assert reply["eval_count"] == 4 and content(router.chat("Hi", model="maker/tiny"))
    for name in ("tiny", "maker/tiny:Q8_0"):
        assert "not removable" in router.http.delete(f"/models?model={name}").text


def test_a_file_that_only_ollama_loads_is_named_as_such(router):
    assert "only Ollama loads" in router.refusal("/v1/completions", 500, model="own:20b", prompt="Hi")["message"]
    result = run("run", "-m", "unforeseen", "-p", "Hi", environment=router.places)
    assert result.returncode == 1 and "it is one of Ollama's files" in result.stderr.splitlines()[-1]


def test_a_conversion_serves_without_its_source_until_it_is_deleted(router):
    assert router.complete("abc", model="acme/gone")["usage"]["completion_tokens"] and router.hub.requests == []
    assert router.http.delete("/models?model=acme/gone").json() == {"success": True}
    assert "acme/gone" not in sources(router) and not any(router.own.rglob("*.gguf"))


def test_a_pull_resumes_a_download_that_was_stopped(router):
    router.post("/models", model="acme/big")
    eventually(lambda: [path.stat().st_size for path in router.own.glob("hub/*/blobs/*")] == [1000])
    router.post("/models/unload", model="acme/big")
    router.hub.repos["acme/big"].resumed.set()
    assert router.post("/api/pull", model="hf.co/acme/big", stream=False) == {"status": "success"}
    assert router.hub.offsets == [0, 1000] and sources(router)["acme/big:Q8_0"] == "cache"
    assert [path.suffix for path in router.own.glob("hub/*/blobs/*")] == [""]
