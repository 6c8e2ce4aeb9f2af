"""From a folder, the cache and a preset file to the models and their settings."""

import codecs

import pytest

from slotwise.server.cli import main
from slotwise.server.errors import StartupError
from slotwise.server.flags.parse import parse_settings
from slotwise.server.flags.table import Settings
from slotwise.server.router.catalogue import read_catalogue
from tests.tiny_models import dimensions, write_llama, write_model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("SLOTWISE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def catalogue(folder, *flags, preset=None):
    if preset is not None:
        (folder.parent / "p.ini").write_bytes(preset if isinstance(preset, bytes) else preset.encode())
        flags += ("--models-preset", "p.ini")
    settings = parse_settings(["--models-dir", "models", *map(str, flags)], {}, Settings)
    return {spec.name: spec for spec in read_catalogue(settings)}


def cache(folder, *names):
    repo = folder.parent / "hub" / "models--acme--big"
    touch(repo / "snapshots" / "abc", *names)
    touch(repo, "refs/main")
    (repo / "refs" / "main").write_text("abc")


def test_a_folder_has_a_model_for_each_file_and_subfolder(folder):
    touch(folder, "a.gguf", "b-00001-of-00002.gguf", "b-00002-of-00002.gguf", "mmproj-a.gguf", "mtp-a.gguf", "._a.gguf")
    touch(folder, "c/a.gguf", "c/z-00001-of-00002.gguf", "c/my-mmproj.gguf", "d/deeper/x.gguf", "notes.txt")
    touch(folder, "e/config.json", "e/model.safetensors", "not\udcffutf8.gguf")
    assert {name: (spec.settings.model, spec.settings.mmproj) for name, spec in catalogue(folder).items()} == {
        "a": ("models/a.gguf", ""),
        "b": ("models/b-00001-of-00002.gguf", ""),
        "c": ("models/c/z-00001-of-00002.gguf", "models/c/my-mmproj.gguf"),
        "e": ("models/e", ""),
    }


def test_the_cache_has_a_model_for_each_quant_and_a_preset_may_hide_one(folder):
    cache(folder, "big-UD-Q4_K_XL.gguf", "big-Q8_0.gguf", "big-F16.gguf", "mmproj-F16.gguf")
    preset = "[acme/big:ud-q4_k_xl]\nc = 99\n[mine]\nhf = acme/big:F16\ndedup-cache-models = on"
    specs = catalogue(folder, preset=preset)
    assert {name: spec.source for name, spec in specs.items()} == {
        "acme/big:Q4_K_XL": "preset",
        "acme/big:Q8_0": "cache",
        "mine": "preset",
    }
    assert specs["acme/big:Q4_K_XL"].settings.ctx_size == 99
    assert specs["acme/big:Q8_0"].settings.mmproj.endswith("mmproj-F16.gguf")


def test_the_command_line_beats_a_section_which_beats_the_shared_one_and_the_environment(folder, monkeypatch):
    touch(folder, "a.gguf")
    monkeypatch.setenv("LLAMA_ARG_BATCH", "11")
    monkeypatch.setenv("LLAMA_ARG_UBATCH", "7")
    monkeypatch.setenv("LLAMA_ARG_MODELS_DIR", "models")
    preset = "version = 1\n[*]\nc = 1\nnp = 2\nb = 33\ntags = x\n[a]\nctx-size = 2\nLLAMA_ARG_N_PARALLEL = 3\ntags = y"
    settings = catalogue(folder, "-c", 3, "--api-key", "k", preset=preset)["a"].settings
    assert (settings.ctx_size, settings.parallel, settings.batch_size, settings.ubatch_size) == (3, 3, 33, 7)
    assert (settings.tags, settings.api_keys) == (("y",), ())


PRESET = "m = x.gguf\n[a]\nc = 1\n\n[a] # again\n  model=ü.gguf;why\nno-warmup = true\nalias = b, c\npin = on\n"


@pytest.mark.parametrize(
    "saved",
    [PRESET, codecs.BOM_UTF8 + PRESET.replace("\n", "\r\n").encode(), PRESET.encode("utf-16")],
    ids=["plain", "bom and crlf", "utf-16"],
)
def test_a_preset_file_is_read_however_it_was_saved(folder, saved):
    specs = catalogue(folder, preset=saved)
    settings = specs["a"].settings
    assert (settings.model, settings.ctx_size, settings.warmup) == ("ü.gguf", 0, False)
    assert (specs["a"].aliases, specs["a"].pinned, specs["default"].settings.model) == (("b", "c"), True, "x.gguf")


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ("[a]\nctx-sise = 1", "p.ini, line 2: unknown flag --ctx-sise; did you mean --ctx-size"),
        ("[a]\nc = many", "line 2: -c 'many': expected a whole number"),
        ("[a]\npin = maybe", "line 2: pin 'maybe': expected on or off"),
        ("[a\n", r"line 1: expected \[NAME\] or KEY = VALUE"),
        ("[a]\napi-key = secret", "api-key is for the whole router"),
        ("[b]\nc = 1", "model 'b': there is no such file or download"),
        ("[b]\nm = x\nalias = a", "the name 'a' belongs to both 'a' and 'b'"),
    ],
)
def test_a_bad_preset_is_refused_with_its_place(folder, preset, message):
    touch(folder, "a.gguf")
    with pytest.raises(StartupError, match=message):
        catalogue(folder, preset=preset)


def test_a_models_purpose_comes_from_its_file_unless_a_preset_says_otherwise(folder):
    write_llama(folder / "chat.gguf")
    write_llama(folder / "pooled.gguf", {".pooling_type": 3})
    write_llama(folder / "overruled.gguf", {".pooling_type": 3})
    write_llama(folder / "ranks.gguf", {".pooling_type": 4})
    write_llama(folder / "decides.gguf", {".decision.type": "openjev", ".pooling_type": 1})
    write_model(folder / "old.gguf", "bert", dimensions() | {".attention.causal": False}, {"cls.weight": (4, 4)})
    specs = catalogue(folder, preset="[overruled]\nembeddings = off")
    assert {
        name: (one.preview.purpose, one.settings.embeddings, one.settings.reranking) for name, one in specs.items()
    } == {
        "chat": ("chat", False, False),
        "pooled": ("embeddings", True, False),
        "overruled": ("chat", False, False),
        "ranks": ("reranking", False, True),
        "old": ("reranking", False, True),
        "decides": ("decisions", False, False),
    }


def test_only_flags_for_several_models_start_a_router():
    def parsed(line):
        return parse_settings(line.split(), {}, Settings)

    assert [parsed(line).is_router for line in ("", "--sleep-idle-seconds 5", "--models-max 1")] == [False, False, True]
    assert parsed("-m x --no-models-autoload").warnings[0].startswith("--models-autoload has no effect")
    with pytest.raises(StartupError, match="at least 1"):
        parsed("--sleep-idle-seconds 0")


def test_a_missing_folder_is_refused(folder):
    folder.rmdir()
    with pytest.raises(StartupError, match="--models-dir models: No such file or directory"):
        catalogue(folder)


def test_other_modes_refuse_several_models(capsys):
    assert main(["run", "--models-dir", "models"]) == 1
    assert "only the server takes several models" in capsys.readouterr().err


def test_a_bad_file_is_known_until_it_changes_and_a_missing_shared_file_stops_the_start(folder):
    touch(folder, "a.gguf")
    spec = catalogue(folder)["a"]
    assert "is empty" in spec.problem
    write_llama(folder / "a.gguf")
    assert spec.problem == ""
    with pytest.raises(StartupError, match="--chat-template-file"):
        catalogue(folder, "--chat-template-file", "nope")
