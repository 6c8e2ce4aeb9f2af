"""`slotwise models`, and what is left to start after it or `hf` has deleted something."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from slotwise.server.flags.parse import parse_settings
from slotwise.server.models.hub import hub_cache, repo_folder
from slotwise.server.models.locate import ModelSource, locate
from slotwise.server.modes import models
from tests.e2e.process import COMMAND
from tests.mock_hub import Repo
from tests.server.models.samples import gguf_bytes, refusal, write_checkpoint
from tests.stores import put, put_in_ollama, state_of


@pytest.fixture
def run(hub, home, capsys):
    files = {f"m-{quant}.gguf": gguf_bytes(quant) for quant in ("Q2_K", "Q8_0")}
    hub.repos["a/b"] = Repo(files | {"mmproj-F16.gguf": gguf_bytes("projector", "clip")})

    def run(*words):
        capsys.readouterr()
        assert models.main(parse_settings(words, {}, models.Flags)) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def checkpoint(hub, tmp_path):
    folder = write_checkpoint(tmp_path / "checkpoint")
    hub.repos["a/st"] = Repo({path.name: path.read_bytes() for path in folder.iterdir()})
    return folder


def listed(run, *flags):
    return [(row["name"], row["source"]) for row in json.loads(run("--json", *flags))]


def prune():
    subprocess.run([Path(COMMAND).with_name("hf"), "cache", "prune", "--yes"], check=True, capture_output=True)


def test_prune_keeps_every_model_also_of_an_earlier_version_and_frees_what_was_replaced(hub, run, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
    files = hub.repos["a/b"].files
    hub.repos["a/earlier"] = Repo(dict(files))
    run("pull", "a/earlier")
    shutil.rmtree(repo_folder("a/earlier") / "refs")
    run("pull", "a/b:Q2_K")
    for version in ("second", "third"):
        files["m-Q8_0.gguf"] = gguf_bytes(version)
        run("pull", "a/b:Q8_0")
    prune()
    assert sorted(path.read_bytes() for path in repo_folder("a/b").glob("blobs/*")) == sorted(files.values())
    assert (repo_folder("a/b") / "refs/main").read_text() == hub.repos["a/b"].commit
    assert locate(ModelSource(repo="a/b:Q8_0", offline=True)).path.read_bytes() == gguf_bytes("third")
    assert listed(run) == [("a/b:Q2_K", "cache"), ("a/b:Q8_0", "cache"), ("a/earlier:Q8_0", "cache")]


def test_an_update_frees_its_old_file_though_another_quant_keeps_that_revision(hub, run):
    files = hub.repos["a/b"].files
    run("pull", "a/b:Q2_K", "a/b:Q8_0")
    files["m-Q8_0.gguf"] = gguf_bytes("newer")
    run("pull", "a/b:Q8_0")
    assert sorted(path.read_bytes() for path in repo_folder("a/b").glob("blobs/*")) == sorted(files.values())
    assert listed(run) == [("a/b:Q2_K", "cache"), ("a/b:Q8_0", "cache")]


def test_a_quant_is_removed_from_every_revision_and_the_projector_goes_last(hub, run):
    run("pull", "hf.co/a/b:Q2_K", "a/b")
    hub.repos["a/b"].files["m-Q8_0.gguf"] = gguf_bytes("newer")
    run("pull", "-hf", "a/b")
    assert "pass any of a/b:Q2_K, a/b:Q8_0" in refusal(run, "remove", "a/b")
    assert "did you mean a/b:Q2_K?" in refusal(run, "remove", "a/b:Q8_0", "a/b:Q2_k_")
    assert run("rm", "a/b:q8_0").startswith("Removed a/b:Q8_0 (cache, ")
    assert listed(run) == [("a/b:Q2_K", "cache")] and locate(ModelSource("a/b")).projector
    run("remove", "a/b")
    assert not repo_folder("a/b").exists() and "no models yet" in run()


def test_a_broken_download_is_listed_and_can_be_removed(hub, run):
    hub.repos["a/b"].broken.add("m-Q8_0.gguf")
    refusal(run, "pull", "a/b")
    [row] = json.loads(run("list", "--json"))
    assert (row["name"], row["source"], row["size"]) == ("a/b", "incomplete", len(gguf_bytes("Q8_0")) // 2)
    run("remove", "a/b")
    assert not repo_folder("a/b").exists()


def test_other_programs_files_are_listed_and_never_removed(hub, run, home, tiny_model_path):
    blob = put_in_ollama(home, "tiny:latest", model=tiny_model_path.read_bytes())["model"]
    put_in_ollama(home, "own:20b", model=gguf_bytes(architecture="gptoss"))
    theirs = put(home / ".lmstudio/models/a/b/m-Q8_0.gguf", gguf_bytes())
    put(home / "llama/models--a--c/snapshots/0123/m-Q8_0.gguf", gguf_bytes())
    put(home / "mine/file.gguf", gguf_bytes())
    before, folder = state_of(home), ("--models-dir", "~/mine")
    lines = run(*folder).splitlines()
    assert lines[0].split() == ["NAME", "SIZE", "QUANT", "PURPOSE", "SOURCE", "PATH"]
    assert lines[5].split() == ["tiny:latest", "2", "MB", "unknown", "chat", "ollama", f"~/{blob.relative_to(home)}"]
    assert lines[7].startswith("own:20b is in a format that only Ollama loads")
    for name, owner in {"tiny": "Ollama", "a/b": "LM Studio", "a/c": "llama-server", "file": "your own"}.items():
        assert owner in refusal(run, "remove", name, *folder)
    assert run("pull", "a/b:Q8_0") == f"a/b:Q8_0 is already at {theirs}\n"
    assert state_of(home) == before and hub.requests == []


def test_a_download_starts_from_its_conversion_alone(hub, run, checkpoint, cache):
    run("pull", "a/st")
    hub.repos["a/st"].files["chat_template.jinja"] = b"newer"
    run("pull", "a/st")
    rows = [(row["name"], row["quant"], row["purpose"]) for row in json.loads(run("--json"))]
    assert rows == [("a/st", "safetensors", "chat"), ("a/st:Q8_0", "Q8_0", "chat")]
    model = locate(ModelSource(repo="a/st"))
    assert b"newer" in model.path.read_bytes()

    run("remove", "--keep-converted", "a/st")
    hub.requests.clear()
    assert not any(hub_cache().glob("models--*")) and locate(ModelSource(repo="a/st")) == model
    for record in cache.glob("converted/*.json"):  # an earlier version wrote none
        record.unlink()
    assert locate(ModelSource(repo="a/st")) == locate(ModelSource("a/st")) == model and hub.requests == []
    assert "not in the cache" in refusal(locate, ModelSource(repo="a/st:F16", offline=True))
    run("remove", "a/st")
    assert listed(run) == [] and not any(cache.rglob("*.gguf"))


def test_a_folder_starts_from_its_conversion_alone(run, checkpoint, monkeypatch):
    monkeypatch.chdir(checkpoint.parent)
    model = locate(ModelSource("checkpoint"))
    (checkpoint / "model.safetensors").unlink()
    assert locate(ModelSource("checkpoint")) == model
    assert listed(run, "--models-dir", ".") == [(f"{checkpoint}:Q8_0", "converted"), ("checkpoint", "models_dir")]
    shutil.rmtree(checkpoint)
    assert locate(ModelSource("checkpoint")) == model
    run("remove", "checkpoint")
    assert "does not exist" in refusal(locate, ModelSource("checkpoint"))


@pytest.mark.parametrize("words", ["pull", "remove", "list x", "fetch a/b", "pull a/b --json", "pull a/b --offline"])
def test_a_wrong_command_does_nothing(hub, run, words):
    assert refusal(run, *words.split()) and hub.requests == []
