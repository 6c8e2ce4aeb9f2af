"""One generated model for each kind of memory that the engine has. benchmarks.architectures runs all of them."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from benchmarks.architecture_cases import FLAGS, gaps
from benchmarks.architecture_models import generate
from benchmarks.architectures import verdict
from tests.e2e.process import Server

KINDS = {
    "sliding window": "gpt-oss",
    "recurrent": "mamba",
    "hybrid": "qwen35",
    "hybrid with a sliding window": "lfm3",
    "hybrid with an index": "qwen4exp",
    "sparse": "glm-dsa",
    "sparse with a sliding window": "dots3note",
    "sparse blocks": "minimax-m3",
    "compressed": "deepseek4",
    "sliding window in every layer": "moshi",
    "one sequence a pass": "plamo2",
    "no choice of output rows": "cogvlm",
}
# The last two do without seats: by choice, and for lack of sequence ids.
CASES = [*((kind,) for kind in KINDS), ("sliding window", "--swa-full"), ("hybrid", "-np", "120", "-kvu")]


@pytest.fixture(scope="module")
def models():
    return {path.stem.rpartition("-")[0]: path for path in generate(KINDS.values())}


@contextlib.contextmanager
def serving(*flags):
    with Server(*FLAGS, *flags) as server:
        yield server.http


@pytest.fixture(scope="module")
def comparisons(models, tmp_path_factory):
    """Two at a time, since each server has one thread."""

    def compare(folder, kind, *flags):
        start = partial(serving, "-m", models[KINDS[kind]], *flags)
        with start("--deterministic", "--kernels", "engine") as reference:
            return dict(gaps(start, reference, folder))

    with ThreadPoolExecutor(2) as threads:
        yield {case: threads.submit(compare, tmp_path_factory.mktemp("cache"), *case) for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_every_path_gives_the_cold_probabilities_and_a_wrong_prefix_does_not(comparisons, case):
    found = comparisons[case].result()
    assert verdict(found).startswith("same"), found
    assert verdict(found | {"fork": found["wrong prefix"]}).startswith("DIFFERS (fork")


def test_the_start_names_the_device_and_shows_the_engines_warnings(models):
    with Server("-m", models["minimax-m3"], "-dev", "none") as server:
        assert "all 3 layers are on the CPU" in server.log and "MiB of weights" in server.log
        assert server.log.count("llama.cpp:") == server.log.count("Output may be degraded") == 1


@pytest.mark.parametrize("slots", [1, 2])
def test_sparse_attention_gets_the_separate_caches_that_it_needs(models, slots):
    with Server("-m", models["minimax-m3"], "-np", slots, "-c", 1024) as server:
        cold = server.complete("abc" * 30, logprobs=1)["choices"][0]["logprobs"]["token_logprobs"]
        warm = server.complete("abc" * 30, logprobs=1)
        assert "llama.cpp:" not in server.log
    assert warm["choices"][0]["logprobs"]["token_logprobs"] == pytest.approx(cold, abs=1e-3)
    assert warm["timings"]["cache_n"] > 80
