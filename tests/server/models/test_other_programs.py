"""Other programs' downloads are served where they lie."""

import json

import pytest

from slotwise.server.models.locate import LocalModel, ModelSource, locate
from slotwise.server.models.other_programs import in_other_programs
from tests.server.models.samples import gguf_bytes, refusal
from tests.stores import put, put_in_ollama, state_of
from tests.tiny_models import write_model

MODEL, PROJECTOR = gguf_bytes(), gguf_bytes("projector", "clip")


def names():
    return [found.name for found in in_other_programs()]


def test_lm_studios_files_serve_hf_and_m_with_no_download(hub, home):
    folder = home / ".lmstudio/models/Maker/Thing-GGUF"
    model, projector = put(folder / "thing-Q4_K_M.gguf", MODEL), put(folder / "mmproj-F16.gguf", PROJECTOR)
    first, _ = (put(folder / f"thing-Q8_0-0000{number}-of-00002.gguf", MODEL) for number in (1, 2))
    for skipped in ("thing-F16-00001-of-00002.gguf", "downloading_thing-Q2_K.gguf.part", "../MLX/model.safetensors"):
        put(folder / skipped, MODEL)
    before = state_of(home)
    assert names() == ["Maker/Thing-GGUF:Q4_K_M", "Maker/Thing-GGUF:Q8_0"]
    assert locate(ModelSource(repo="maker/thing-gguf")) == LocalModel(model, "maker/thing-gguf", projector)
    assert locate(ModelSource(repo="Maker/Thing-GGUF", file=model.name, projector=False)).projector is None
    assert locate(ModelSource("Maker/Thing-GGUF:q8_0")).path == first
    assert "pass one of Maker/Thing-GGUF:Q4_K_M, " in refusal(locate, ModelSource("Maker/Thing-GGUF"))
    assert hub.requests == [] and state_of(home) == before

    model.write_bytes(MODEL[:-9])
    assert locate(ModelSource(repo="Maker/Thing-GGUF", offline=True)).path == first


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lm_studios_home_and_models_may_have_moved(home, encoding):
    put(home / "moved/models/a/home/m-Q8_0.gguf", MODEL)
    put(home / "big dïsk/a/disk/m-Q8_0.gguf", MODEL)
    (home / ".lmstudio-home-pointer").write_text(f"{home}/moved\r\n", encoding)
    for settings in ("{", "[]", '{"downloadsFolder": 1}', '{"downloadsFolder": ""}'):
        (home / "moved/settings.json").write_text(settings, encoding)
        assert names() == ["a/home:Q8_0"]
    (home / "moved/settings.json").write_text('{"downloadsFolder": "~/big dïsk"}', encoding)
    assert names() == ["a/disk:Q8_0"]


def test_llama_servers_cache_in_both_its_layouts(hub, home):
    new = put(home / "llama/models--a--new/snapshots/0123/Q8_0/m-Q8_0.gguf", MODEL)
    old, projector = put(home / "llama/a_old_m-Q4_K_M.gguf", MODEL), put(home / "llama/a_old_mmproj.gguf", PROJECTOR)
    manifest = {"ggufFile": {"rfilename": "m-Q4_K_M.gguf"}, "mmprojFile": {"rfilename": "mmproj.gguf"}}
    put(home / "llama/manifest=a=old=latest.json", json.dumps(manifest).encode())
    put(home / "llama/from-a-url.gguf", MODEL)
    assert names() == ["a/old:Q4_K_M", "from-a-url", "a/new:Q8_0"]
    assert locate(ModelSource(repo="a/new:Q8_0")).path == new
    assert locate(ModelSource(repo="a/old")) == LocalModel(old, "a/old", projector)
    assert hub.requests == []


def test_ollamas_models_go_by_its_names(hub, home):
    seeing = put_in_ollama(home, "seeing:latest", model=MODEL, projector=PROJECTOR, system=b"Be brief.")
    pulled = put_in_ollama(home, "hf.co/a/b:Q8_0", model=gguf_bytes("pulled"))
    tuned = put_in_ollama(home, "registry.ollama.ai/me/tuned:1b", model=MODEL, adapter=b"lora")
    put_in_ollama(home, "remote:cloud", params=b"{}")
    outside = {"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "../../outside"}]}
    for number, manifest in enumerate(["", "[]", '{"layers": null}', json.dumps(outside)]):
        put(home / f".ollama/models/manifests/a/b/c/{number}", manifest.encode())
    assert names() == ["hf.co/a/b:Q8_0", "seeing:latest", "me/tuned:1b"]
    assert locate(ModelSource("seeing")) == LocalModel(seeing["model"], "seeing", seeing["projector"])
    assert locate(ModelSource(repo="a/b:q8_0")).path == pulled["model"]
    assert f"-m {tuned['model']} --lora {tuned['adapter']}" in refusal(locate, ModelSource("me/tuned:1b"))
    assert "`slotwise models`" in refusal(locate, ModelSource("remote:cloud"))


@pytest.mark.parametrize(
    ("architecture", "tensor", "cause"),
    [
        ("gptoss", "output.weight", "no architecture named gptoss"),
        ("mistral3", "v.blk.0.attn_q.weight", "encoder is in the same file"),
        ("qwen3next", "blk.0.ssm_dt", "no tensor named blk.0.ssm_dt"),
        ("gemma3", "output.weight", "lacks metadata"),
    ],
)
def test_a_file_that_only_ollama_loads_is_named_as_such(home, tmp_path, architecture, tensor, cause):
    file = write_model(tmp_path / "m.gguf", architecture, {}, {tensor: (4,)})
    blob = put_in_ollama(home, "own:4b", model=file.read_bytes())["model"]
    for name in ("own:4b", str(blob)):
        message = refusal(locate, ModelSource(name))
        assert message.startswith(f"{name} is in a format that only Ollama loads") and cause in message
