"""Caching, forking, batching, preempting and shifting, on the real model."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.process import Server, cached, content, eventually, user

CHAT = "/v1/chat/completions"


def rules(topic, count):
    return f"{topic}. " + " ".join(f"Rule {i}: keep the {topic} tidy." for i in range(count))


def probabilities(reply):
    return [math.exp(entry["logprob"]) for entry in reply["choices"][0]["logprobs"]["content"]]


def at_once(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def assert_as_if_cold(server, reply, tokens):
    """Each generated token has the probability that one cold pass over the same text gives it."""
    generated = [entry["id"] for entry in reply["choices"][0]["logprobs"]["content"]]
    cold = server.complete(tokens + generated, echo=True, logprobs=0, max_tokens=0, cache_prompt=False)
    assert cached(cold) == 0
    expected = [math.exp(value) for value in cold["choices"][0]["logprobs"]["token_logprobs"][len(tokens) :]]
    assert probabilities(reply) == pytest.approx(expected, abs=0.02)


def test_a_burst_forks_one_prefill_and_answers_as_if_cold(server, vocabulary):
    shared = vocabulary.tokenize(rules("garden", 30))
    prompts = [
        shared + vocabulary.tokenize(f" {word} is") for word in ("Water", "Soil", "Light", "Time", "Rain", "Ice")
    ]
    before = server.metrics()["llamacpp:prompt_tokens_total"]
    replies = at_once(lambda prompt: server.complete(prompt, logprobs=0), prompts)
    assert sorted(map(cached, replies))[1:] == [len(shared)] * 5
    assert server.metrics()["llamacpp:prompt_tokens_total"] - before < len(shared) + 20
    for prompt, reply in zip(prompts[:3], replies, strict=False):
        assert_as_if_cold(server, reply, prompt)


def test_ten_conversations_stay_cached_on_four_slots(server):
    firsts = [server.chat(rules(f"room {i}", 2), max_tokens=4) for i in range(10)]
    for i, first in enumerate(firsts):
        messages = [*user(rules(f"room {i}", 2)), {"role": "assistant", "content": content(first)}, *user("Go on.")]
        assert cached(server.chat(messages, max_tokens=1)) == first["usage"]["total_tokens"] - 1


def test_a_full_pool_finishes_everyone_as_if_cold(exact_model_path, vocabulary):
    prompts = [vocabulary.tokenize(rules(topic, 20))[:100] for topic in ("attic", "barn", "cellar", "dock")]
    with Server("-m", exact_model_path, "-c", 512, "-np", 4, "--kv-unified") as server:
        replies = at_once(lambda p: server.complete(p, max_tokens=200, ignore_eos=True, logprobs=0), prompts)
        assert [reply["usage"]["completion_tokens"] for reply in replies] == [200] * 4
        for prompt, reply in zip(prompts, replies, strict=True):
            assert_as_if_cold(server, reply, prompt)


def test_the_window_without_shifting(model_path, vocabulary):
    with Server("-m", model_path, "-c", 256) as server:
        for stream in (False, True):
            error = server.refusal(CHAT, messages=user("word " * 1000), stream=stream)
            assert (error["type"], error["n_ctx"]) == ("exceed_context_size_error", 256)
            assert f"({error['n_prompt_tokens']} tokens) exceeds the available context size (256" in error["message"]
            assert "context_length_exceeded" in error["message"]
        assert "at least" in server.refusal(CHAT, messages=user("a" * 20_000_000))["message"]
        reply = server.complete(vocabulary.tokenize(rules("hall", 40))[:200], max_tokens=300, ignore_eos=True)
        assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (256, "length")


def test_shifting_goes_on_and_keeps_the_system_prompt(model_path, vocabulary):
    with Server("-m", model_path, "-c", 256, "--context-shift", "-cram", 0) as server:
        reply = server.complete(vocabulary.tokenize(rules("hall", 40))[:200], max_tokens=300, ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == 300
        system = {"role": "system", "content": rules("ship", 6)}
        kept = len(vocabulary.tokenize(system["content"]))
        # Only what a shift left in place is offered to later requests.
        for keep, survives in (({}, True), ({"n_keep": 3}, False)):
            server.chat([system, *user(rules("deck", 14))], max_tokens=100, ignore_eos=True, **keep)
            assert (cached(server.chat([system, *user("Hi")], max_tokens=1)) > kept) == survives


def test_a_shift_does_not_disturb_a_sequence_that_shares_its_cells(exact_model_path, vocabulary):
    shared = vocabulary.tokenize(rules("tower", 40))[:230]
    with Server("-m", exact_model_path, "-c", 1024, "-np", 4, "--context-shift") as server:
        alone = server.complete(shared, max_tokens=40, ignore_eos=True, n_keep=8, logprobs=0)
        server.complete([*shared, 30], max_tokens=1)
        sharing = server.complete(shared, max_tokens=40, ignore_eos=True, n_keep=8, logprobs=0)
        assert cached(sharing) == 229
        assert probabilities(sharing) == pytest.approx(probabilities(alone), abs=0.02)
        bystander = server.complete([*shared, 30, 198], logprobs=0)
        assert cached(bystander) == 231
        assert_as_if_cold(server, bystander, [*shared, 30, 198])


@pytest.mark.parametrize("stream", [False, True])
def test_clients_that_leave_free_their_slot(model_path, stream):
    def load():
        metrics = server.metrics()
        return metrics["llamacpp:requests_processing"], metrics["llamacpp:requests_deferred"]

    with Server("-m", model_path, "-np", 1, "--metrics") as server:
        body = {"messages": user("Go."), "max_tokens": 8000, "ignore_eos": True, "stream": stream}
        connections = [server.send_without_reading(CHAT, **body) for _ in range(3)]
        eventually(lambda: load() == (1, 2))
        for connection in connections:
            connection.close()
        assert server.chat("Hi", max_tokens=1)["usage"]["completion_tokens"] == 1
        assert load() == (0, 0)
        assert 0 < server.metrics()["llamacpp:n_tokens_max"] < 1000
