"""What only a router does: unknown names, `keep_alive`, and pulling from a mock hub."""

from datetime import UTC, datetime

import ollama
import pytest

from tests.e2e.ollama.models import write_scripted
from tests.e2e.process import Server, eventually, user
from tests.mock_hub import MockHub, Repo
from tests.server.models.samples import write_checkpoint
from tests.stores import at_home

PULLED = "hf.co/owner/repo:Q8_0"


@pytest.fixture(scope="module")
def hub():
    yield (server := MockHub())
    server.stop()


@pytest.fixture(scope="module")
def router(tmp_path_factory, hub):
    home = tmp_path_factory.mktemp("ollama-router")
    write_checkpoint(home / "models" / "unconverted")
    weights = write_scripted(home / "models" / "script.gguf").read_bytes()
    write_scripted(home / "outside.gguf")
    (home / "models" / "broken.gguf").write_bytes(weights[:100])
    hub.repos["owner/repo"] = Repo({"repo-Q8_0.gguf": weights, "repo-F16.gguf": b"cut"}, broken={"repo-F16.gguf"})
    environment = {"HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1", "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
    environment |= {name: str(home / name) for name in ("HF_HOME", "HF_HUB_CACHE", "SLOTWISE_CACHE")}
    (home / "own.jinja").write_text("<think></think>")
    (home / "presets.ini").write_text(f"[own]\nmodel = {home}/outside.gguf\nchat-template-file = {home}/own.jinja\n")
    flags = ["--models-dir", home / "models", "--models-preset", home / "presets.ini", "--models-allow", "download"]
    with (
        Server(*flags, "-t", 1, "-np", 1, environment=environment | at_home(home)) as server,
        ollama.Client(server.url) as server.ollama,
    ):
        yield server


def seconds_left(router):
    return {model.model: (model.expires_at - datetime.now(UTC)).total_seconds() for model in router.ollama.ps().models}


def test_listing_and_showing_load_nothing(router):
    listed = {model.model: model for model in router.ollama.list().models}
    assert {"script:latest", "unconverted:latest"} <= listed.keys() and "broken:latest" not in listed
    assert all("completion" in router.ollama.show(name).capabilities for name in listed)
    shown = router.ollama.show("unconverted")
    assert (shown.details.format, shown.template) == ("safetensors", "{{ messages[0].content }}")
    assert shown.modelinfo["llama.context_length"] > 0 < shown.modelinfo["general.parameter_count"]
    assert router.ollama.show("own").template == "<think></think>"
    assert "truncated" in router.refusal("/api/show", 404, model="broken")
    assert "loading" not in router.log and not seconds_left(router)


@pytest.mark.parametrize("path", ["/api/show", "/api/chat", "/api/generate", "/api/embed", "/api/embeddings"])
def test_a_name_must_be_one_of_the_routers(router, path):
    for name in ("other", "script:8b", "../outside", "../outside.gguf"):
        assert router.refusal(path, 404, model=name) == f"model {name!r} not found"
    assert "missing" in router.refusal(path)


def test_keep_alive(router):
    client = router.ollama
    cold, warm = (client.chat("script", user("Hello")) for _ in range(2))
    assert cold.total_duration > cold.load_duration > warm.load_duration
    assert 200 < seconds_left(router)["script:latest"] <= 300
    assert client.generate("script", keep_alive="1h").done_reason == "load"
    client.chat("script", user("Hello"))
    assert 3500 < seconds_left(router)["script:latest"] <= 3600
    client.chat("script", keep_alive=-1)
    assert seconds_left(router)["script:latest"] > 1e9
    assert router.log.count(" loading script") == 1 and "passed over" not in router.log


def test_unloading_waits_for_replies_and_its_keep_alive_is_then_forgotten(router):
    lines = router.ollama.generate("script", "z", raw=True, stream=True, options={"num_predict": 3000})
    next(lines)
    assert router.ollama.generate("script", keep_alive=0).done_reason == "unload"
    assert list(lines)[-1].eval_count == 3000
    eventually(lambda: not seconds_left(router))
    router.chat("Hello", model="script")
    assert seconds_left(router)["script:latest"] > 1e9
    for _ in range(2):  # the second must not load it in order to unload it
        assert router.ollama.chat("script", keep_alive="0s").done_reason == "unload" and not seconds_left(router)


def test_pull(router, hub):
    *progress, last = router.ollama.pull("hf.co/owner/repo:q8_0", stream=True)
    assert last.status == "success" and progress[-1].status == "pulling repo-Q8_0.gguf"
    assert progress[-1].completed == progress[-1].total == len(hub.repos["owner/repo"].files["repo-Q8_0.gguf"])
    assert PULLED in [model.model for model in router.ollama.list().models]
    assert router.ollama.pull(PULLED).status == "success" and hub.downloads == ["repo-Q8_0.gguf"]
    assert router.ollama.show("hf.co/owner/repo").modelinfo["general.basename"] == "Script"
    assert router.http.get(f"/v1/models/{PULLED}").json()["id"] == "owner/repo:Q8_0"


def test_a_pull_that_fails_says_why(router):
    with pytest.raises(ollama.ResponseError, match="repo-F16") as failure:
        list(router.ollama.pull("owner/repo:F16", stream=True))
    assert failure.value.status_code == -1  # it came as a line


def test_a_pull_takes_only_a_repositorys_name(router, hub):
    before = len(hub.requests)
    assert "hf.co/OWNER/REPO" in router.refusal("/api/pull", 404, model="llama3.2")
    for name in ("../outside", "hf.co/../../outside", "/owner/repo", "other.example/owner/repo", "owner/repo:../x"):
        assert "is not a repository name" in router.refusal("/api/pull", model=name)
    assert len(hub.requests) == before
