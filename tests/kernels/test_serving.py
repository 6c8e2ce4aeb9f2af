"""The kernels inside real models, and the flags that bear on them."""

import numpy as np
import psutil
import pytest

from benchmarks.accuracy import predict
from benchmarks.operations import Graph
from slotwise.server.loading.fit.estimate import Estimator
from slotwise.slots.llama.binding.devices import RAM
from slotwise.slots.llama.binding.kernels import ENGINE, Kernels, instruction_sets
from slotwise.slots.llama.binding.memory import context_use
from tests.e2e.process import Server, content, run
from tests.server.in_process import TEXT, greedy, loaded, logprobs, settings_of
from tests.server.test_model_kinds import write_adapter
from tests.tiny_models import HIDDEN, WIDTH, dimensions, llama_tensors, write_llama, write_model

PACKS = Kernels.choose("auto").has_matrices  # on Arm the engine keeps the matrices


@pytest.fixture(scope="module")
def has_amx():
    """AMX has first choice of the weights, so how many are left to pack depends on their shapes."""
    with Graph(ENGINE, 1) as graph:
        return "AMX" in graph.buffer_types()


def test_a_real_model_differs_from_the_engine_only_by_rounding(model_path):
    engines = predict(model_path, ENGINE, 512)
    yardstick = predict(model_path, ENGINE, 512, "off").divergence_from(engines)
    assert instruction_sets()
    for name in instruction_sets():
        ours = predict(model_path, name, 512)
        assert 0 < ours.divergence_from(engines) < 1.25 * yardstick  # both are noise, and this sample is small
        assert ours.perplexity == pytest.approx(engines.perplexity, rel=0.015)


@pytest.mark.parametrize(
    ("line", "free", "packed", "mapped"),
    [
        ("", 1e9, True, False),
        ("--mlock", 1e9, True, False),
        ("-ot ffn=CPU --check-tensors", 1e9, True, False),
        ("--no-mmap", 1e8, True, False),
        ("", 1e8, False, True),
        ("--mmap", 1e9, False, True),
        ("--no-repack", 1e9, False, False),
        ("--no-repack", 5e8, False, True),
        ("--kernels engine", 1e9, False, False),
    ],
)
def test_weights_are_packed_where_flags_and_memory_allow(model_path, monkeypatch, has_amx, line, free, packed, mapped):
    monkeypatch.setattr("slotwise.server.loading.engine_options.free_memory", lambda: free)
    monkeypatch.setattr("slotwise.slots.llama.binding.huge_pages.offered", lambda: True)

    def mappings():
        return sum(region.path == str(model_path) for region in psutil.Process().memory_maps(grouped=False))

    before = mappings()
    with loaded("-m", model_path, "-c", 256, "--no-warmup", *line.split()) as assistant:
        share = assistant.runtime.backend.packed_bytes / model_path.stat().st_size
        if packed and has_amx:
            assert 0 < share < 1.02  # the token embeddings at least
        else:
            assert share == pytest.approx(float(packed and PACKS), abs=0.02)  # so tied embeddings are held once
        assert (mappings() > before) == mapped or not PACKS
        assert "Paris" in assistant.reply("The capital of France is", greedy(4), raw=True).text


def test_a_dry_run_counts_packed_weights_as_they_are_loaded(model_path):
    flags = ("-m", model_path, "-c", 512)
    with Estimator(model_path, settings_of(*flags)) as estimate, loaded(*flags) as assistant:
        real = context_use(assistant.runtime.backend._context)[RAM]
        assert estimate(settings_of(*flags)).uses[RAM].weights == pytest.approx(real.weights, rel=0.001)


def write_experts(path, weight_type):
    tensors = {name: shape for name, shape in llama_tensors().items() if "ffn" not in name or "norm" in name}
    for layer in range(2):
        block = {"gate_inp": (4, WIDTH), "gate_exps": (4, HIDDEN, WIDTH), "up_exps": (4, HIDDEN, WIDTH)}
        block["down_exps"] = (4, WIDTH, HIDDEN)
        tensors |= {f"blk.{layer}.ffn_{name}.weight": shape for name, shape in block.items()}
    metadata = dimensions() | {".expert_count": 4, ".expert_used_count": 4}  # all, so that rounding picks no other
    return write_model(path, "llama", metadata, tensors, scale=2.0, weight_type=weight_type)


@pytest.mark.parametrize("weight_type", ["Q8_0", "Q4_0", "MXFP4", "F16"])
@pytest.mark.parametrize("feature", ["experts", "adapter", "draft", "cache", "uncovered cache"])
def test_features_give_the_engines_results(tmp_path, has_amx, weight_type, feature):
    path = (write_experts if feature == "experts" else write_llama)(tmp_path / "tiny.gguf", weight_type=weight_type)
    flags = {
        "adapter": ["--lora", write_adapter(tmp_path / "adapter.gguf", 0)],
        "draft": ["-md", path, "--spec-draft-n-max", 3],
        "cache": ["-ctk", "q8_0", "-ctv", "q8_0"],
        "uncovered cache": ["-ctk", "bf16"],
    }.get(feature, [])
    results = []
    for kernels in ("auto", "engine"):
        with loaded("-m", path, "-c", 256, "--kernels", kernels, *flags) as assistant:
            assert bool(assistant.runtime.backend.packed_bytes) == (PACKS and kernels == "auto") or has_amx
            replies = [assistant.reply(TEXT[start:], greedy(3), raw=True) for start in range(9)]
            results.append(np.array([logprobs(reply) for reply in replies]))
    rounding = 0.005 if weight_type == "F16" and "cache" not in feature else 0.1
    assert np.median(np.abs(results[0] - results[1])) < rounding < results[1].std() / 2


@pytest.mark.parametrize("name", [*instruction_sets(), "engine"])
def test_the_log_and_props_name_the_kernels(tmp_path, name):
    flags = [] if name == instruction_sets()[0] else ["--kernels", name]
    with Server("-m", write_llama(tmp_path / "tiny.gguf", weight_type="Q8_0"), *flags) as server:
        assert server.http.get("/props").json()["kernels"]["name"] == name
        assert f"CPU kernels: {name}," in server.log


def test_kernels_that_the_processor_lacks_are_refused(tiny_model_path):
    lacking = "avx2" if "neon" in instruction_sets() else "neon"
    result = run("-m", tiny_model_path, "--port", 0, "--kernels", lacking)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith(f"slotwise: --kernels {lacking} cannot run here")


@pytest.mark.parametrize(
    ("module", "cause"),
    [("absent", "they were not compiled"), ("foreign", "undefined symbol"), ("damaged", "too short")],
)
def test_without_a_usable_library_one_warning_comes_and_the_engine_serves(model_path, tmp_path, module, cause):
    (tmp_path / "damaged.so").write_text("x")
    (tmp_path / "foreign.so").symlink_to(np._core._multiarray_umath.__file__)
    (tmp_path / "sitecustomize.py").write_text(f"from slotwise.slots.llama import shim\nshim.MODULE = {module!r}")
    with Server("-m", model_path, "-c", 256, environment={"PYTHONPATH": str(tmp_path)}) as server:
        assert "Paris" in content(server.chat("What is the capital of France?", max_tokens=12))
        assert server.http.get("/props").json()["kernels"] == {"name": "engine", "packed_bytes": 0}
        [warning] = [line for line in server.log.splitlines() if "WARNING" in line]
        assert cause in warning


def test_what_needs_the_library_says_so_without_it(model_path, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("from slotwise.slots.llama import shim\nshim.MODULE = 'absent'")
    environment = {"PYTHONPATH": str(tmp_path)}
    with Server("-m", model_path, "--fit-target", 10**6, environment=environment) as server:
        assert "--fit is off" in server.log
    result = run("inspect", "-m", model_path, environment=environment)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("slotwise: inspect needs slotwise's kernel library")
