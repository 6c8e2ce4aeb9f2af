"""Drafts from a model's own MTP head, on a hybrid model whose head is often right."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from slotwise.server.loading.fit import shrink as fitting
from slotwise.server.loading.fit.estimate import Estimator
from slotwise.server.tasks.generate import Options
from tests.decision_models.architectures import ROW, qwen35
from tests.server.in_process import TEXT, greedy, loaded, settings_of, spy_on_drafts, tokens
from tests.tiny_models import WIDTH, write_model

EXACT = ["-ctk", "f32", "-ctv", "f32"]  # so that rounding tips no draw
FIXED = ["--spec-type", "draft-mtp", "--spec-draft-n-max", 3]


def write_with_head(path, stripped=False):
    """The layers add little to a token's embedding, so the head, which starts from that too, tends to agree."""
    architecture, metadata, tensors = qwen35(260)
    metadata |= {
        ".block_count": 4,
        ".nextn_predict_layers": 1,
        ".attention.recurrent_layers": [False, True] + [False] * 2,
    }
    rng = np.random.default_rng(1)
    tensors["token_embd.weight"] = 4 * rng.normal(size=(260, WIDTH))
    if not stripped:
        tensors |= {name.replace("blk.2.", "blk.3."): shape for name, shape in tensors.items() if "blk.2." in name}
        tensors |= {"blk.3.nextn.enorm.weight": ROW, "blk.3.nextn.hnorm.weight": ROW}
        tensors["blk.3.nextn.eh_proj.weight"] = np.hstack([4 * np.eye(WIDTH), 0.5 * np.eye(WIDTH)])
    return write_model(path, architecture, metadata, tensors, scale=1.5)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_with_head(tmp_path_factory.mktemp("head") / "model.gguf")


def replies(*flags):
    def ask(seed):
        options = Options(max_tokens=50, sampling={"temperature": seed % 3 * 0.1, "seed": seed, "ignore_eos": True})
        return assistant.reply(f"{TEXT * 2} {seed}", options)

    with loaded(*EXACT, *flags) as assistant, ThreadPoolExecutor(3) as threads:
        results = list(threads.map(ask, range(6)))
        stats = assistant.runtime.scheduler.stats
        return [reply.text for reply in results], stats.drafted_tokens, stats.accepted_drafts


@pytest.mark.parametrize("flags", [FIXED, ["--spec-type", "draft-mtp"], ["--spec-default", *FIXED], ["-np", 1, *FIXED]])
def test_its_drafts_change_no_reply(model, flags):
    texts, drafted, accepted = replies("-m", model, *flags)
    assert (texts, 0, 0) == replies("-m", model, "--spec-type", "none")
    assert 0 < accepted < drafted or "--spec-draft-n-max" not in flags


def test_it_follows_a_fork(model):
    with loaded("-m", model, *EXACT, *FIXED) as assistant:
        drafts = spy_on_drafts(assistant)
        cold = assistant.reply(TEXT * 3, greedy(40))
        first = drafts[:]
        warm = assistant.reply(TEXT * 3, greedy(40))
    assert warm.finished.usage.cached_tokens > len(TEXT) and tokens(warm) == tokens(cold)
    assert len(first) > 9 and drafts == first * 2


@pytest.mark.parametrize(
    ("flags", "types"),
    [
        ([], ["ngram-map-k4v", "draft-mtp"]),
        (["--spec-type", "draft-mtp"], ["draft-mtp"]),
        (["--spec-type", "ngram-mod"], ["ngram-map-k4v"]),
        (["--spec-type", "none"], []),
    ],
)
def test_it_is_on_by_default(model, flags, types):
    with loaded("-m", model, *flags) as assistant:
        assert assistant.runtime.scheduler.draft_types == types
        assert (assistant.runtime.backend.head is not None) == ("draft-mtp" in types)


def test_a_file_that_only_promises_a_head_is_served_without(tmp_path):
    with loaded("-m", write_with_head(tmp_path / "model.gguf", stripped=True), *FIXED) as assistant:
        assert assistant.runtime.scheduler.draft_types == ["ngram-map-k4v"]
        assert len(assistant.reply(TEXT, greedy()).samples) == 8


def test_fit_gives_up_the_head_before_the_window(model, monkeypatch):
    flags = ["-m", model, "-dev", "none", "-fitt", 0, "-fitc", 256]
    with Estimator(model, settings_of(*flags)) as estimate:
        use = estimate(settings_of(*flags)).uses["RAM"]
    monkeypatch.setattr(fitting, "free_memory", lambda: use.total - use.draft // 2)
    with loaded(*flags) as assistant:
        assert (assistant.runtime.backend.head, assistant.runtime.limits.window) == (None, 4096)
    with loaded(*flags, "--spec-type", "draft-mtp") as assistant:
        assert assistant.runtime.backend.head and assistant.runtime.limits.window < 4096


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_a_short_pass_shortens_the_drafts(model, size):
    with loaded("-m", model, "-ub", size, "-np", 1, *FIXED) as assistant:
        assert assistant.runtime.limits.rollback == max(0, size - 2)
        assert len(assistant.reply(TEXT, greedy()).samples) == 8
