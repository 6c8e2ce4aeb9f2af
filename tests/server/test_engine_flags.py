"""Each engine flag reaches llama.cpp, and where a CPU can show it, changes what the model does."""

import ctypes
import logging
import re

import numpy as np
import pytest

from slotwise.server.errors import StartupError
from slotwise.server.flags.parse import flags_of
from slotwise.server.flags.sections.sampling import SamplingFlags
from slotwise.server.flags.table import Settings
from slotwise.server.loading.engine_options import model_options
from slotwise.slots.llama.binding.native import lib
from slotwise.slots.llama.models import loading
from tests.server.in_process import TEXT, greedy, loaded, logprobs, same, settings_of
from tests.tiny_models import HIDDEN, WIDTH, dimensions, llama_tensors, write_llama, write_model


@pytest.fixture
def given(monkeypatch, tiny_model_path):
    """Loads the tiny model, and returns the last argument of each of the engine's functions that took a flag."""
    seen = {}
    for name in ("llama_model_load_from_file", "llama_init_from_model"):
        real = getattr(lib, name)
        monkeypatch.setattr(lib, name, lambda first, params, n=name, f=real: f(first, seen.setdefault(n, params)))
    monkeypatch.setattr(lib, "llama_numa_init", lambda mode: seen.update(numa=mode))

    def load(line):
        loaded("-m", tiny_model_path, "-c", 256, *line.split()).close()
        return seen

    return load


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {"n_gpu_layers": -1, "load_mode": -1, "use_extra_bufts": True, "devices": None}),
        ("-ngl 7 -sm row -mg 1 -lzm off", {"n_gpu_layers": 7, "split_mode": 2, "main_gpu": 1, "lazy_mode": 0}),
        ("--no-repack --no-host", {"use_extra_bufts": False, "no_host": True}),
        ("--no-mmap", {"load_mode": 0}),
        ("--mlock", {"load_mode": 3}),
        ("--mlock --no-mmap", {"load_mode": 2}),
        ("-dio", {"load_mode": 4}),
        ("--no-mmap -lm mmap", {"load_mode": 1}),
    ],
)
def test_model_parameters(given, line, expected):
    params = given(f"{line} --kernels engine")["llama_model_load_from_file"]  # ours change how weights are read
    assert {name: getattr(params, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {"offload_kqv": True, "op_offload": True, "swa_full": True, "rope_scaling_type": -1}),
        ("-nkvo --no-op-offload --swa-full", {"offload_kqv": False, "op_offload": False, "swa_full": True}),
        ("-t 1 -tb 2 -b 128 -ub 64", {"n_threads": 1, "n_threads_batch": 2, "n_batch": 128, "n_ubatch": 64}),
        ("-fa on -ctk q8_0 -ctv q4_0", {"flash_attn_type": 1, "type_k": 8, "type_v": 2}),
        ("--moe-cache-cpu-share 0.5", {"moe_cache_cpu_share": 0.5}),
        ("--rope-scaling yarn --rope-scale 4", {"rope_scaling_type": 2, "rope_freq_scale": 0.25}),
        ("--yarn-orig-ctx 64 --yarn-ext-factor 0", {"yarn_orig_ctx": 64, "yarn_ext_factor": 0}),
        ("--yarn-beta-slow 2 --yarn-beta-fast 16", {"yarn_beta_slow": 2, "yarn_beta_fast": 16}),
    ],
)
def test_context_parameters(given, line, expected):
    params = given(line)["llama_init_from_model"]
    assert {name: getattr(params, name) for name in expected} == expected


def test_lists_for_devices(given):
    seen = given("--device none -ts 3,1 --numa isolate")
    params = seen["llama_model_load_from_file"]
    assert params.devices and ctypes.c_void_p.from_address(params.devices).value is None
    assert (params.tensor_split[:3], seen["numa"]) == ([3, 1, 0], 2)


def test_named_devices_are_passed_in_order(monkeypatch):
    monkeypatch.setattr(loading, "device_named", {"CUDA0": 8, "CUDA1": 16}.get)
    params = loading.model_params(model_options(settings_of("-dev", "CUDA1,CUDA0")))
    assert list((ctypes.c_void_p * 3).from_address(params.devices)) == [16, 8, None]


@pytest.fixture(scope="module")
def experts_path(tmp_path_factory):
    tensors = {name: shape for name, shape in llama_tensors().items() if not re.search("ffn_(up|down|gate)", name)}
    for layer in range(2):
        block = {"gate_inp": (4, WIDTH), "down_exps": (4, WIDTH, HIDDEN)}
        block |= {"up_exps": (4, HIDDEN, WIDTH), "gate_exps": (4, HIDDEN, WIDTH)}
        tensors |= {f"blk.{layer}.ffn_{name}.weight": shape for name, shape in block.items()}
    metadata = dimensions() | {".expert_count": 4, ".expert_used_count": 2}
    return write_model(tmp_path_factory.mktemp("experts") / "experts.gguf", "llama", metadata, tensors)


@pytest.mark.parametrize(
    ("model", "line", "moved"),
    [
        ("experts_path", "--cpu-moe", [f"{n}.ffn_{part}_exps" for n in (0, 1) for part in ("down", "gate", "up")]),
        ("experts_path", "-ncmoe 1", ["0.ffn_down_exps", "0.ffn_gate_exps", "0.ffn_up_exps"]),
        ("tiny_model_path", "-ncffn 1", ["0.ffn_down", "0.ffn_gate", "0.ffn_up"]),
        ("tiny_model_path", r"-ot 1\.attn_[kq]=CPU -ot 0.attn_v=cpu", ["0.attn_v", "1.attn_k", "1.attn_q"]),
    ],
)
def test_the_engine_moves_the_tensors_named(request, monkeypatch, model, line, moved):
    lines = []
    monkeypatch.setattr(logging.getLogger("slotwise.engine"), "log", lambda _, __, line: lines.append(line))
    loaded("-m", request.getfixturevalue(model), "-c", 256, *line.split()).close()
    assert sorted(set(re.findall(r"tensor blk\.(\S+)\.weight .* overridden", "\n".join(lines)))) == moved


def test_the_expert_cache_reaches_the_engine(given):
    with pytest.raises(StartupError, match="MoE cache"):  # the tiny model has no experts
        given("--moe-cache-mib 8")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--device CUDA9", "there is no device CUDA9"),
        ("-ot exps=VRAM", "there is no buffer type VRAM; this engine has .*CPU"),
        ("-ot (=CPU", "regular expression"),
        ("-ts " + "1," * 200 + "1", "201 devices"),
        ("--override-kv llama.context_length=str:long", "expected int but got str"),
    ],
)
def test_mistakes_that_only_the_engine_sees_are_named(given, line, cause):
    with pytest.raises(StartupError, match=cause):
        given(line)


def test_check_tensors(tmp_path):
    tensors = llama_tensors() | {"output_norm.weight": np.full(WIDTH, np.nan)}
    path = write_model(tmp_path / "nan.gguf", "llama", dimensions(), tensors)
    loaded("-m", path, "--no-warmup").close()
    with pytest.raises(StartupError, match="nan"):
        loaded("-m", path, "--check-tensors")


def test_overrides_of_each_type(tiny_model_path):
    overrides = "llama.context_length=int:300,tokenizer.ggml.add_bos_token=bool:true,general.name=str:Other"
    with loaded("-m", tiny_model_path, "--override-kv", overrides) as assistant:
        runtime = assistant.runtime
        assert (runtime.limits.window, runtime.vocabulary.adds_bos) == (300, True)
        assert runtime.model.metadata["general.name"] == "Other"
    by_metadata = answer(tiny_model_path, "--override-kv llama.rope.freq_base=float:50")
    assert same(by_metadata, answer(tiny_model_path, "--rope-freq-base 50"))


def answer(path, line):
    with loaded("-m", path, "-c", 256, *line.split()) as assistant:
        return assistant.reply(TEXT, greedy(), raw=True)


def test_rope_flags_change_the_answer(tiny_model_path):
    yarn = "--rope-scaling yarn --rope-scale 8"
    lines = ["", "--rope-freq-base 50", "--rope-scale 8", yarn, f"{yarn} --yarn-orig-ctx 64"]
    lines += ["--yarn-attn-factor 2"]
    answers = [answer(tiny_model_path, line) for line in lines]
    assert len({tuple(logprobs(reply)) for reply in answers}) == len(lines)
    assert same(answers[0], answer(tiny_model_path, "--rope-scaling none --rope-scale 8"))


@pytest.mark.parametrize(
    ("line", "cells", "window", "warns"),
    [
        ("", 4096, 4096, False),
        ("-np 2", 8192, 4096, False),
        ("-c 1000 -np 3 -kvu", 1024, 1024, False),
        ("-c 8192", 8192, 4096, True),
        ("-c 8192 -np 2", 8192, 4096, False),
        ("-c 8192 --rope-scale 2", 8192, 8192, False),
        ("-c 8192 --rope-scaling none --rope-scale 2", 8192, 4096, True),
        ("-c 32768 --rope-scaling yarn --rope-scale 8", 32768, 32768, False),
        ("-c 32768 --rope-scaling yarn --rope-scale 8 --yarn-orig-ctx 1024", 32768, 8192, True),
        ("--rope-scaling yarn --rope-scale 8", 4096, 4096, False),
        ("--kv-unified-per-slot 300", 1280, 300, False),
        ("--kv-unified-per-slot 300 -c 8192", 8192, 300, False),
    ],
)
def test_the_window(tiny_model_path, monkeypatch, line, cells, window, warns):
    warnings = []
    monkeypatch.setattr(logging.getLogger("slotwise"), "warning", lambda text, *_: warnings.append(text))
    with loaded("-m", tiny_model_path, *line.split()) as assistant:
        assert (assistant.runtime.limits.cells, assistant.runtime.limits.window) == (cells, window)
    assert any("capped" in warning for warning in warnings) == warns


def test_yarn_serves_a_prompt_beyond_the_trained_length(tmp_path):
    path = write_llama(tmp_path / "short.gguf", {".context_length": 256})
    with loaded("-m", path, "-c", 2048, "--rope-scaling", "yarn", "--rope-scale", 8) as assistant:
        reply = assistant.reply("ab" * 1000, greedy(), raw=True)
    assert (reply.finished.usage.prompt_tokens, len(reply.samples)) == (2000, 8)
    assert np.isfinite(logprobs(reply)).all()


def test_every_sampler_flag_becomes_a_default_of_requests(tiny_model_path):
    flags = {name: flag for name, flag in flags_of(Settings).items() if name in SamplingFlags.__annotations__}
    values = {name: {"X": 0.25, "N": 1}.get(flag.placeholder) for name, flag in flags.items()} | {"dry_base": 2.0}
    line = [f"{flags[name].spellings[0]}={value}" for name, value in values.items() if value]
    line += ["--sampler-seq", "kt", "--ignore-eos", "--dry-sequence-breaker", "none", "-l", "5+1"]
    expected = {name: value for name, value in values.items() if value}
    expected |= {"samplers": ("top_k", "temperature"), "ignore_eos": True}
    expected |= {"dry_sequence_breakers": (), "logit_bias": ((5, 1),)}
    assert set(flags) == {*expected, "sampler_letters"}
    with loaded("-m", tiny_model_path, "-c", 256, *line) as assistant:
        assert {name: getattr(assistant.runtime.sampling, name) for name in expected} == expected
