import logging
import shutil
from pathlib import Path

import pytest

from slotwise.server.models.locate import DEFAULT_REPO, ModelSource, locate
from slotwise.server.models.refs import protect_downloads
from tests.mock_hub import MockHub, Repo
from tests.server.models.samples import gguf_bytes, refusal, write_checkpoint

SHARDS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]


def gguf_repo(token: str = "") -> Repo:
    return Repo({name: gguf_bytes(name) for name in ["m-Q2_K.gguf", "m-Q4_K_M.gguf", *SHARDS]}, token)


def checkpoint_repo(folder: Path) -> Repo:
    return Repo({path.name: path.read_bytes() for path in folder.iterdir()})


def test_only_the_chosen_quant_is_downloaded_and_only_once(hub: MockHub) -> None:
    hub.repos["a/b"] = gguf_repo()
    model = locate(ModelSource(repo="a/b:q2_k"))
    assert (model.name, model.path.read_bytes()) == ("a/b:q2_k", gguf_bytes("m-Q2_K.gguf"))
    assert locate(ModelSource(repo="a/b", offline=True)).path == model.path
    assert locate(ModelSource(repo="a/b")).path.name == "m-Q4_K_M.gguf"
    assert hub.downloads == ["m-Q2_K.gguf", "m-Q4_K_M.gguf"]

    hub.requests.clear()
    assert locate(ModelSource(repo="a/b:q2_k")) == model
    assert locate(ModelSource(repo="a/b", file="m-Q2_K.gguf")).path == model.path
    assert locate(ModelSource(repo="a/b")).path.name == "m-Q4_K_M.gguf"
    assert hub.requests == []


def test_a_projector_comes_with_its_model_unless_declined(hub: MockHub) -> None:
    repo = hub.repos["a/b"] = gguf_repo()
    repo.files |= {name: gguf_bytes(name, "clip") for name in ("mmproj-F16.gguf", "mmproj-Q8_0.gguf")}
    assert locate(ModelSource(repo="a/b", projector=False)).projector is None
    assert locate(ModelSource(repo="a/b", offline=True)).projector is None
    assert hub.downloads == ["m-Q4_K_M.gguf"]

    model = locate(ModelSource(repo="a/b"))
    assert model.projector and model.projector.read_bytes() == repo.files["mmproj-Q8_0.gguf"]
    hub.requests.clear()
    assert locate(ModelSource(repo="a/b")) == locate(ModelSource(repo="a/b", offline=True)) == model
    assert locate(ModelSource(repo="a/b", projector=False)).projector is None
    assert hub.requests == []


def test_a_broken_download_is_never_taken_for_whole(hub: MockHub) -> None:
    repo = hub.repos["a/b"] = gguf_repo()
    repo.broken.add(SHARDS[1])
    assert f"download of {SHARDS[1]}" in refusal(locate, ModelSource(repo="a/b:Q8_0"))
    assert "not in the cache" in refusal(locate, ModelSource(repo="a/b:Q8_0", offline=True))

    repo.broken.clear()
    first = locate(ModelSource(repo="a/b:Q8_0")).path
    assert [path.read_bytes() for path in sorted(first.parent.iterdir())] == [repo.files[s] for s in SHARDS]
    assert hub.downloads.count(SHARDS[0]) == 1


def test_another_tools_download_serves_when_the_hub_is_down(hub: MockHub, tmp_path: Path) -> None:
    stored = tmp_path / "huggingface/hub/models--a--b"
    path = stored / "snapshots" / ("0" * 40) / "m-Q2_K.gguf"
    path.parent.mkdir(parents=True)
    path.write_bytes(gguf_bytes())
    (stored / "refs").mkdir()
    (stored / "refs/main").write_text("0" * 40)
    hub.stop()
    assert locate(ModelSource(repo="a/b")).path == path
    assert f"cannot reach {hub.url}" in refusal(locate, ModelSource(repo="a/b:Q8_0"))


def test_offline_asks_nothing(hub: MockHub, monkeypatch: pytest.MonkeyPatch) -> None:
    assert "--offline" in refusal(locate, ModelSource(repo="a/b", offline=True))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "not in the cache" in refusal(locate, ModelSource(repo="a/b"))
    assert hub.requests == []


def test_missing_and_gated_repositories(hub: MockHub, capfd: pytest.CaptureFixture[str]) -> None:
    hub.repos["a/gated"] = gguf_repo(token="secret")
    assert "a/absent was not found" in refusal(locate, ModelSource(repo="a/absent"))
    assert "a/gated is gated" in refusal(locate, ModelSource(repo="a/gated"))
    assert capfd.readouterr() == ("", "")
    assert locate(ModelSource(repo="a/gated", token="secret")).path.name == "m-Q4_K_M.gguf"


def test_the_default_is_downloaded_converted_and_then_needs_no_hub(
    hub: MockHub, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    folder = write_checkpoint(tmp_path / "source", shards=2)
    shutil.copy(folder / "model-00001-of-00002.safetensors", folder / "consolidated.safetensors")
    repo = hub.repos[DEFAULT_REPO] = checkpoint_repo(folder)
    with caplog.at_level(logging.INFO, "slotwise"):
        model = locate(ModelSource())
    assert model.name == DEFAULT_REPO
    assert "Pick a larger one" in caplog.text
    assert set(repo.files) - set(hub.downloads) == {"consolidated.safetensors"}

    hub.requests.clear()
    assert locate(ModelSource()) == model
    assert locate(ModelSource(repo=f"{DEFAULT_REPO}:F16")).path.name.startswith("f16-")
    assert hub.requests == []


def test_another_architecture_is_refused_before_its_weights(hub: MockHub, tmp_path: Path) -> None:
    hub.repos["a/b"] = checkpoint_repo(write_checkpoint(tmp_path / "m", architectures=["MambaForCausalLM"]))
    message = refusal(locate, ModelSource(repo="a/b"))
    assert "MambaForCausalLM" in message and "GGUF" in message
    assert "model.safetensors" not in hub.downloads
    protect_downloads()
    assert not any(tmp_path.glob("huggingface/hub/*/refs"))  # so `hf cache prune` takes its small files
