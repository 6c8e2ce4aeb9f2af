"""What a model that cannot rewind reuses, and what that costs in copies and memory."""

import random

import pytest

from slotwise.server.loading.fit.estimate import Estimator
from slotwise.server.tasks.generate import Options
from slotwise.slots.llama.step.sequences import EngineMemory
from tests.e2e.test_memory_kinds import hybrid, recurrent, sliding_window
from tests.server.in_process import greedy, loaded, same, settings_of


def words(seed, length):
    return "".join(random.Random(seed).choices("abcdefgh ", k=length))


def said(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


@pytest.fixture(scope="module", params=[sliding_window, recurrent, hybrid])
def model(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("kind") / "model.gguf")


@pytest.fixture
def reused(model):
    """Gives the cached tokens of a reply, after checking it against a cold one."""

    def ask(messages):
        warm = assistant.reply(messages, greedy(3))
        assert same(warm, assistant.reply(messages, greedy(3, cache_prompt=False, cache_salt="cold")))
        return warm.finished.usage.cached_tokens

    with loaded("-m", model, "-c", 16384) as assistant:  # room for the cold replies too
        yield ask


@pytest.mark.parametrize("question", [10, 100, 400])
def test_a_second_question_reuses_the_document(reused, question):
    document = words(0, 2500)
    hits = [reused(said(f"{document}{letter * question}")) for letter in "xyz"]
    assert hits[0] == 0 and hits[1] >= 0.9 * len(document) and hits[2] >= len(document) - 32


def test_a_document_is_reused_after_it_has_left_the_pool(model):
    with loaded("-m", model) as assistant:
        for document, question in ((0, "Why?"), (1, "Why?"), (0, "How?")):
            assistant.reply(said(f"{words(document, 2500)} {question}"), greedy(1))
        assert assistant.runtime.scheduler.stats.hits["ram"] >= 0.9 * 2500


def test_edits_regenerations_and_dropped_reasoning_reuse_the_history(reused):
    history = [words(1, 2500), "<think>So.</think>One."]
    assert reused(said(*history, words(2, 600))) == 0
    assert reused(said(*history, words(3, 600))) > 2500 + len(history[1])  # edited
    assert reused(said(*history, words(3, 600))) > 3100  # regenerated
    assert reused(said(*history, words(3, 600), "Only the answer, without its reasoning.", "And?")) > 3100


def test_a_late_turn_copies_no_more_than_an_early_one(model, monkeypatch):
    copied, save = [], EngineMemory.save

    def counting(*arguments):
        state = save(*arguments)
        copied[-1] += len(state)
        return state

    with loaded("-m", model) as assistant:
        monkeypatch.setattr(EngineMemory, "save", counting)
        texts = []
        for turn in range(30):
            copied.append(0)
            texts.append(words(turn, 40))
            usage = assistant.reply(said(*texts), greedy(3)).finished.usage
            assert usage.prompt_tokens - usage.cached_tokens < 110
            texts.append("Another reply.")
        assert assistant.runtime.scheduler.pool_info().stored_bytes["ram"] == 0
    assert 0 < max(copied[20:]) <= max(copied[:5])


def test_the_engine_holds_one_state_for_each_slot(model):
    def cache(slots):
        settings = settings_of("-np", slots, "-kvu", "-ub", 240, "-c", 4096, "-dev", "none")
        with Estimator(model, settings) as estimate:
            return estimate(settings).uses["RAM"].cache

    assert cache(33) - cache(17) == pytest.approx(cache(17) - cache(1), rel=0.01)
    assert cache(17) > cache(1)


def test_a_full_sliding_cache_is_a_choice(tmp_path):
    path = sliding_window(tmp_path / "model.gguf")
    with Estimator(path, settings_of()) as estimate:
        small, full = (estimate(settings_of("-dev", "none", *more)).uses["RAM"].cache for more in ([], ["--swa-full"]))
    assert small / full == (4096 + 768) / (2 * 4096)


def test_a_stored_prefix_replaces_a_shorter_one_that_it_has_no_room_beside(model):
    document = words(0, 3900)
    with loaded("-m", model) as assistant:
        for text in (document, document[:1000] + "z", document[:1500] + "y", document[:-30] + "y"):
            usage = assistant.reply(said(text), greedy(1)).finished.usage
    assert usage.cached_tokens > 3800


@pytest.mark.parametrize("write", [sliding_window, hybrid])
def test_a_draft_model_need_not_rewind(tmp_path, write):
    """It is the main model itself, so its drafts are wrong only where the penalty changes the choice."""
    path = write(tmp_path / "model.gguf")
    options = Options(max_tokens=80, sampling={"temperature": 0, "ignore_eos": True, "frequency_penalty": 1})
    with loaded("-m", path, "--spec-type", "none") as assistant:
        plain = assistant.reply(words(0, 100), options)
    with loaded("-m", path, "-md", path, "--spec-type", "draft-simple", "--spec-draft-n-max", 3) as assistant:
        drafted = assistant.reply(words(0, 100), options)
    usage = drafted.finished.usage
    assert drafted.text == plain.text and 25 < usage.accepted_drafts < usage.drafted_tokens
