"""Drafts change how many steps a reply takes, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.process import Server, free_port, run
from tests.tiny_models import write_llama

# Three letters make n-grams recur. Float32 cells keep rounding from tipping a draw.
LETTERS = {"logit_bias": [[letter, 30] for letter in "abc"], "prompt": "abcabacbc", "n_predict": 60}
REQUESTS = [
    *({**LETTERS, "temperature": temperature, "seed": seed} for temperature in (0, 0.7, 2) for seed in (1, 2)),
    {**LETTERS, "seed": 3, "repeat_penalty": 1.05, "n_probs": 2},
    {**LETTERS, "seed": 4, "grammar": 'root ::= ([ab]{3} "-forced-")+'},
    {**LETTERS, "seed": 5, "stop": "cc"},
]


def replies(model, *flags):
    with Server("-m", model, "-t", 1, "-ctk", "f32", "-ctv", "f32", *flags) as server, ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda body: server.post("/completion", **body), REQUESTS))
        counts = [sum(result["timings"].get(key, 0) for result in results) for key in ("draft_n", "draft_n_accepted")]
        return [(result["content"], result["tokens_predicted"]) for result in results], *counts, server.log


@pytest.fixture(scope="module")
def plain(tiny_model_path):
    texts, drafted, *_ = replies(tiny_model_path, "--spec-type", "none")
    assert (drafted, len(set(texts)) > 5) == (0, True)
    return texts


@pytest.mark.parametrize("flags", [[], ["--spec-draft-n-max", 4], ["--spec-type", "ngram-mod"]])
def test_ngram_drafts_change_no_reply(tiny_model_path, plain, flags):
    texts, drafted, accepted, log = replies(tiny_model_path, *flags)
    assert texts == plain
    assert 0 < accepted < drafted
    assert ("ngram-mod is not available: ngram-map-k4v runs" in log) == ("ngram-mod" in flags)


def test_a_draft_model_changes_no_reply(tiny_model_path, plain):
    flags = ["-md", tiny_model_path, "--spec-type", "draft-simple", "--spec-draft-n-max", 3, "-ctkd", "q8_0"]
    texts, drafted, *_ = replies(tiny_model_path, *flags)
    assert (texts, drafted > 100) == (plain, True)
    with Server("-m", tiny_model_path, "-t", 1, *flags) as server:
        timings = server.complete("Its own draft is right. " * 9, max_tokens=41, ignore_eos=True)["timings"]
        assert timings["draft_n_accepted"] >= 24


def test_a_draft_model_with_another_vocabulary_is_refused(tiny_model_path, tmp_path):
    other = write_llama(tmp_path / "other.gguf", extra_tokens=[f"<{n}>" for n in range(200)])
    result = run("-m", tiny_model_path, "-md", other, "--port", free_port())
    assert (result.returncode, "vocabulary (460 tokens)" in result.stderr) == (1, True)


def test_deterministic_repeats_to_the_last_bit_under_load(model_path):
    def ask(prompt):
        return server.complete(prompt, temperature=1, seed=7, logprobs=1)["choices"][0]["logprobs"]["token_logprobs"]

    with Server("-m", model_path, "-c", 512, "--deterministic") as server, ThreadPoolExecutor(4) as pool:
        alone = ask("Once upon a time there")
        crowd = list(pool.map(ask, ["Once upon a", "Once upon a time there", "Other words", "Once upon a time there"]))
    assert crowd[1] == crowd[3] == alone
