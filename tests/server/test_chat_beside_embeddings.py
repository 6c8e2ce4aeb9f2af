import asyncio

import numpy as np
import pytest

from tests.e2e.test_memory_kinds import hybrid, sliding_window
from tests.server.in_process import greedy, loaded, same

TEXTS = [f"{number} " + "word " * (number * 9) for number in range(6)]


@pytest.mark.parametrize(
    ("write", "pooling"), [(None, "mean"), (None, "last"), (hybrid, "mean"), (sliding_window, "none")]
)
async def test_a_chat_model_writes_and_embeds_at_once(tiny_model_path, tmp_path, write, pooling):
    flags = ["-m", write(tmp_path / "model.gguf") if write else tiny_model_path, "-ub", 64]
    async with loaded(*flags) as model:
        written = await model.areply("Hello", greedy(40))
    async with loaded(*flags, "--embeddings", "--pooling", pooling) as model:
        alone = await model.aembed(TEXTS)
        reply, *beside = await asyncio.gather(model.areply("Hello", greedy(40)), *map(model.aembed, TEXTS))
    assert same(reply, written)
    assert np.vstack([each.vectors[0] for each in beside]) == pytest.approx(np.vstack(alone.vectors), abs=0.03)


def test_a_mean_taken_in_pieces_is_the_mean_of_the_tokens_vectors(tiny_model_path):
    flags = ["-m", tiny_model_path, "-ub", 32, "-c", 512, "--embeddings", "--embd-normalize", -1, "--pooling"]
    with loaded(*flags, "none") as by_token, loaded(*flags, "mean") as pooled:
        expected = [rows.mean(axis=0) for rows in by_token.embed(TEXTS).vectors]
        assert np.vstack(pooled.embed(TEXTS).vectors) == pytest.approx(np.vstack(expected), abs=0.01)
