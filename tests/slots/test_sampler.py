"""The shortlist must never change what the engine's chain would choose from the whole vocabulary."""

import numpy as np
import pytest

from slotwise.slots.llama.sampling.logits import contenders
from slotwise.slots.llama.sampling.sampler import ChainSampler
from slotwise.slots.sampling import Sampling


@pytest.mark.parametrize("size", [10, 600, 49_153])
@pytest.mark.parametrize("count", [1, 40, 300, 60_000])
def test_contenders_include_the_highest(size, count):
    logits = np.random.default_rng(size + count).normal(size=size).astype(np.float32)
    logits[-1] = 9
    assert set(np.argsort(-logits)[:count]) <= set(contenders(logits, count))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"repeat_penalty": 1.5, "top_k": 5},
        {"presence_penalty": -0.5, "top_k": 3},
        {"dry_multiplier": 2.0, "dry_allowed_length": 1, "top_k": 4, "logit_bias": ((7, 9.0),)},
    ],
)
def test_the_shortlist_changes_no_choice(vocabulary, settings):
    sampling = Sampling(seed=3, **settings)
    short, whole = (ChainSampler(sampling, vocabulary, [5, 6, 7, 5], 512) for _ in range(2))
    whole._top_k = 0
    rng = np.random.default_rng(0)
    base = rng.normal(size=vocabulary.size) * 3
    rows = [(base + rng.normal(size=vocabulary.size)).astype(np.float32) for _ in range(60)]
    chosen = [short.sample(row) for row in rows]
    assert chosen == [whole.sample(row) for row in rows]
    assert len({samples[0].token for samples in chosen}) > 1


@pytest.mark.parametrize("banned", [1, 64, 65])
@pytest.mark.parametrize("settings", [{}, {"repeat_penalty": 1.5}, {"top_k": 0, "temperature": 0.1}])
def test_banning_the_likeliest_tokens_is_the_same_as_their_absence(vocabulary, banned, settings):
    row = np.random.default_rng(1).normal(size=vocabulary.size).astype(np.float32)
    likeliest = np.argsort(-row)[:banned].tolist()
    without = row.copy()
    without[likeliest] = -np.inf
    row.flags.writeable = False

    def draws(logits, bans):
        sampling = Sampling(seed=3, logit_bias=tuple((token, -np.inf) for token in bans), **settings)
        sampler = ChainSampler(sampling, vocabulary, likeliest[:2], 512, logprobs=50, after_sampling=True)
        return [sampler.sample(logits) for _ in range(20)]

    assert draws(row, likeliest) == draws(without, [])
