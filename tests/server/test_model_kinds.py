"""LoRA adapters, Falcon and sliding windows, on the real engine with tiny random weights."""

from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest

from slotwise.server.errors import RequestError, StartupError
from slotwise.slots.request import LogprobQuery, Request, Score
from slotwise.slots.tokens import TokenCache
from tests.server.in_process import TEXT, greedy, loaded, same
from tests.tiny_models import HEADS, HIDDEN, WIDTH, dimensions, llama_tensors, write_model

RANK = 4
ADAPTED = ("blk.0.attn_k.weight", "blk.0.attn_v.weight", "blk.1.attn_q.weight")
ADAPTER = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": float(RANK)}


def factors(seed):
    rng = np.random.default_rng(seed)
    return {name: (rng.normal(size=(RANK, WIDTH)) / 4, rng.normal(size=(WIDTH, RANK)) / 4) for name in ADAPTED}


def write_adapter(path, seed, architecture="llama", metadata=()):
    tensors = {
        f"{name}.lora_{side}": factor
        for name, pair in factors(seed).items()
        for side, factor in zip("ab", pair, strict=True)
    }
    return write_model(path, architecture, ADAPTER | dict(metadata), tensors)


@pytest.fixture(scope="module")
def adapters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return [write_adapter(folder / f"{seed}.gguf", seed) for seed in range(2)]


@pytest.fixture(scope="module")
def merged(tiny_model_path, tmp_path_factory):
    """The answer of a model with the adapters, at these scales, added into its weights."""

    def answer(*scales):
        tensors = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(tiny_model_path).tensors}
        for seed, scale in enumerate(scales):
            for name, (a, b) in factors(seed).items():
                tensors[name] = tensors[name] + scale * b @ a
        path = write_model(tmp_path_factory.mktemp("merged") / "merged.gguf", "llama", dimensions(), tensors)
        with loaded("-m", path, "-c", 256) as assistant:
            return assistant.reply(TEXT, greedy(), raw=True)

    return answer


@pytest.mark.parametrize(
    ("line", "scales"),
    [
        ("--lora {0}", (1,)),
        ("--lora-scaled {0} 0.5 --lora {1}", (0.5, 1)),
        ("--lora-scaled {0}:0,{1}:-1", (0, -1)),
        ("--lora {0},{1} --lora-init-without-apply", ()),
    ],
)
def test_adapters_equal_merged_weights(tiny_model_path, adapters, merged, line, scales):
    with loaded("-m", tiny_model_path, *line.format(*adapters).split()) as assistant:
        reply = assistant.reply(TEXT, greedy(), raw=True)
    assert same(reply, merged(*scales))
    assert same(reply, merged()) == (not scales)


def test_requests_with_different_adapters_share_no_batch_or_prefix(tiny_model_path, adapters, merged):
    choices = [None, [], [(1, 1.0)], [(0, 0.5), (1, 0.5)]]
    expected = [merged(1, 0), merged(), merged(0, 1), merged(0.5, 0.5)]
    with loaded("-m", tiny_model_path, "--lora", adapters[0], "--lora-scaled", adapters[1], 0) as assistant:
        for warm in (False, True):
            with ThreadPoolExecutor(4) as threads:
                replies = list(threads.map(lambda lora: assistant.reply(TEXT, greedy(lora=lora), raw=True), choices))
            assert all(map(same, replies, expected))
            assert [reply.finished.usage.cached_tokens > 0 for reply in replies] == [warm] * 4
        with pytest.raises(RequestError, match="no adapter 2"):
            assistant.reply(TEXT, greedy(lora=[(2, 1.0)]), raw=True)


def test_unusable_adapters_are_named(tiny_model_path, adapters, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(adapters[0].read_bytes()[:-1000])
    causes = {
        tmp_path / "absent.gguf": "is not a file",
        tmp_path / "cut.gguf": "cut.gguf",
        tiny_model_path: "to be 'adapter'",
        write_adapter(tmp_path / "falcon.gguf", 0, "falcon"): "arch mismatch",
    }
    for path, cause in causes.items():
        with pytest.raises(StartupError, match=cause):
            loaded("-m", tiny_model_path, "--lora", path)


def write_falcon(path):
    head = WIDTH // HEADS
    tensors = {"token_embd.weight": (260, WIDTH), "output.weight": (260, WIDTH)}
    tensors |= {"output_norm.weight": (WIDTH,), "output_norm.bias": (WIDTH,)}
    for layer in range(2):
        block = {"attn_norm.weight": (WIDTH,), "attn_norm.bias": (WIDTH,), "attn_output.weight": (WIDTH, WIDTH)}
        block |= {"attn_qkv.weight": (WIDTH + 2 * head, WIDTH)}
        block |= {"ffn_up.weight": (HIDDEN, WIDTH), "ffn_down.weight": (WIDTH, HIDDEN)}
        tensors |= {f"blk.{layer}.{name}": shape for name, shape in block.items()}
    metadata = dimensions() | {".attention.head_count_kv": 1, ".attention.layer_norm_epsilon": 1e-5}
    return write_model(path, "falcon", metadata, tensors, scale=2.0)


def test_falcon_answers_the_same_warm_and_cold(tmp_path):
    with loaded("-m", write_falcon(tmp_path / "falcon.gguf")) as assistant:
        assistant.reply(TEXT + " One.", greedy())
        warm = assistant.reply(TEXT + " Two.", greedy())
        cold = assistant.reply(TEXT + " Two.", greedy(cache_prompt=False))
    assert warm.finished.usage.cached_tokens > len(TEXT) and cold.finished.usage.cached_tokens == 0
    assert len(warm.samples) == 8 and same(warm, cold)


def test_a_sliding_window_model_fills_its_pool_with_shared_prefixes(tmp_path):
    """These prefixes hold many times the cells of the engine's small sliding-window cache."""
    tensors = llama_tensors()
    for layer in range(2):
        tensors |= {f"blk.{layer}.{name}.weight": (WIDTH,) for name in ("post_attention_norm", "post_ffw_norm")}
    del tensors["output.weight"]
    metadata = dimensions() | {".attention.sliding_window": 8}
    path = write_model(tmp_path / "sliding.gguf", "gemma2", metadata, tensors, scale=2.0)
    prompts = [f"{topic} {TEXT * 8} {ending}" for topic in range(8) for ending in "ab"]
    with loaded("-m", path, "-c", 2048, "-ub", 64) as assistant, ThreadPoolExecutor(4) as threads:
        assert assistant.runtime.model.sliding_window == 8
        together = list(threads.map(lambda prompt: assistant.reply(prompt, greedy(2), raw=True), prompts))
        alone = [assistant.reply(prompt, greedy(2, cache_prompt=False), raw=True) for prompt in prompts]
    assert all(map(same, together, alone))


def test_a_span_with_more_logits_than_the_engine_has_room_for_only_fails(tiny_model_path):
    queries = [LogprobQuery(index, (0,)) for index in range(300)]
    request = Request(TokenCache([1] * 300), Score(), queries, unsplit_from=0)
    with loaded("-m", tiny_model_path) as assistant:
        with pytest.raises(Exception, match="300 rows of logits"):
            assistant.wait(assistant.runtime.scheduler.finish(request))
        assert len(assistant.reply(TEXT, greedy()).samples) == 8


@pytest.mark.parametrize("flags", [("-fa", "off"), ("-fa", "on"), ("--kernels", "engine")])
def test_a_scale_that_overflows_fails_only_its_own_request(tiny_model_path, adapters, merged, flags):
    def answer(scale):
        try:
            return assistant.reply(TEXT * (1 + 3 * (scale > 0)), greedy(lora=[(0, scale)]), raw=True)
        except RequestError as error:
            return error

    with loaded("-m", tiny_model_path, "--lora", adapters[0], *flags) as assistant, ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(answer, [0, 1e6, 0, 0] * 3))
    assert all(error.status == 400 and "LoRA" in str(error) for error in answers[1::4])
    del answers[1::4]
    assert all(map(same, answers, [merged()] * 9))
