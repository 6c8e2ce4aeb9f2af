"""Warm equals cold on sliding-window, recurrent and hybrid models, and follow-up turns still hit the cache."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.e2e.process import Server, cached, user
from tests.tiny_models import HIDDEN, WIDTH, dimensions, llama_tensors, write_model
from tests.tiny_vision import noise, parts, write_gemma4_projector

STORY = "It was a long opening, far longer than the model's window of sixteen. "
INNER, STATE, RANK = 2 * WIDTH, 16, 8


def sliding_window(path):
    tensors = llama_tensors()
    for layer in range(2):
        tensors |= {f"blk.{layer}.post_{part}_norm.weight": (WIDTH,) for part in ("attention", "ffw")}
    del tensors["output.weight"]
    return write_model(path, "gemma2", dimensions() | {".attention.sliding_window": 16}, tensors, scale=2.0)


def recurrent(path):
    tensors = {"token_embd.weight": (260, WIDTH), "output_norm.weight": (WIDTH,), "output.weight": (260, WIDTH)}
    block = {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (2 * INNER, WIDTH),
        "ssm_conv1d.weight": (INNER, 4),
        "ssm_conv1d.bias": (INNER,),
        "ssm_x.weight": (RANK + 2 * STATE, INNER),
        "ssm_dt.weight": (INNER, RANK),
        "ssm_dt.bias": np.full(INNER, -2.0),
        "ssm_a": np.full((INNER, STATE), -0.05),
        "ssm_d": np.ones(INNER),
        "ssm_out.weight": (WIDTH, INNER),
    }
    tensors |= {f"blk.{layer}.{name}": shape for layer in range(2) for name, shape in block.items()}
    sizes = {".ssm.conv_kernel": 4, ".ssm.inner_size": INNER, ".ssm.state_size": STATE, ".ssm.time_step_rank": RANK}
    none = {".attention.head_count": 0, ".attention.head_count_kv": 0, ".feed_forward_length": 0}
    return write_model(path, "mamba", dimensions() | sizes | none, tensors)


def hybrid(path):
    tensors = {name: shape for name, shape in llama_tensors().items() if not name.startswith("blk.0.attn_")}
    tensors["token_embd_norm.weight"] = tensors.pop("output_norm.weight")
    convolution = {"conv": (WIDTH, 3), "in_proj": (3 * WIDTH, WIDTH), "out_proj": (WIDTH, WIDTH)}
    tensors |= {f"blk.0.shortconv.{name}.weight": shape for name, shape in convolution.items()}
    tensors |= {
        "blk.0.attn_norm.weight": (WIDTH,),
        "blk.1.attn_q_norm.weight": (64,),
        "blk.1.attn_k_norm.weight": (64,),
    }
    metadata = {".attention.head_count_kv": [0, 2], ".shortconv.l_cache": 3, ".feed_forward_length": HIDDEN}
    return write_model(path, "lfm2", dimensions() | metadata, tensors, scale=2.0)


@pytest.fixture(scope="module", params=[sliding_window, recurrent, hybrid])
def model(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("kind") / "model.gguf")


def ask(server, messages, **fields):
    """Cached tokens of a reply, after checking it against a cold one."""
    warm, cold = (
        server.chat(messages, logprobs=True, ignore_eos=True, cache_prompt=reuse, **fields, **salt)
        for reuse, salt in ((True, {}), (False, {"cache_salt": "cold"}))
    )
    ours, theirs = (
        [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"]] for reply in (warm, cold)
    )
    assert ours[:3] == pytest.approx(theirs[:3], abs=0.02)
    return cached(warm)


def test_warm_equals_cold(model):
    with Server("-m", model, "-t", 1, "-c", 1024, "--context-shift") as server:
        first = user(STORY)
        assert ask(server, first) == 0
        assert ask(server, first) > len(STORY)
        second = [*first, {"role": "assistant", "content": "An edited reply."}, *user("And then?")]
        assert ask(server, second) > len(STORY)
        assert ask(server, user(STORY[:30] + "but it parts here")) == 0
        with ThreadPoolExecutor(4) as pool:
            system = {"role": "system", "content": STORY * 2}
            hits = list(pool.map(lambda word: ask(server, [system, *user(word * 9)]), "abcd"))
        assert sorted(hits)[1] > 2 * len(STORY)
        # Enough others to push the first conversation out to RAM and back.
        for letter in "efghijklmn":
            server.chat(letter * 200)
        assert ask(server, second) > len(STORY)
        assert server.chat("Go.", max_tokens=1100, ignore_eos=True)["usage"]["completion_tokens"] == 1100


@pytest.mark.parametrize(("flags", "hit"), [(["--ctx-checkpoints", 0], 0), (["-cms", 20], 40)])
def test_checkpoint_flags(tmp_path, flags, hit):
    with Server("-m", recurrent(tmp_path / "model.gguf"), "-t", 1, *flags) as server:
        server.complete(STORY)
        assert cached(server.complete(STORY[:50] + "parting")) == hit


@pytest.mark.parametrize(("flags", "least", "most"), [([], 400, 512), (["-ub", 2048], 1000, 1120)])
def test_an_image_that_cannot_be_split_is_sized_to_one_pass(tmp_path, flags, least, most):
    files = ["-m", sliding_window(tmp_path / "model.gguf"), "--mmproj", write_gemma4_projector(tmp_path / "mm.gguf")]
    with Server(*files, "-t", 1, *flags) as server:
        messages = user(parts(noise(0, 9, 9), "What is it?"))
        assert ask(server, messages) == 0
        assert least < ask(server, messages) < most + 60
        assert ("images get at most 512 tokens" in server.log) == (most == 512)
