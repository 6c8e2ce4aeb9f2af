import math

import openai
import pytest

from tests.e2e.process import cached, content, user

CHAT = "/v1/chat/completions"
COUNTING = "one two three four five six seven eight nine ten one two three four five six seven eight nine ten"


def test_chat_through_the_official_client(server):
    request = {"model": "any", "messages": user("What is the capital of France?"), "temperature": 0, "max_tokens": 40}
    reply = server.openai.chat.completions.create(**request)
    assert "Paris" in reply.choices[0].message.content
    assert (reply.model, reply.choices[0].finish_reason) == ("smol", "stop")
    assert reply._request_id.startswith("req_")
    with server.openai.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == reply.choices[0].message.content
    assert streamed.usage.total_tokens == reply.usage.total_tokens
    assert streamed.usage.prompt_tokens_details.cached_tokens == reply.usage.prompt_tokens - 1
    assert reply.timings["predicted_n"] == reply.usage.completion_tokens


def test_models_health_and_openapi(server):
    assert [model.id for model in server.openai.models.list()] == ["smol"]
    assert server.openai.models.retrieve("smol").meta["n_ctx"] == 4096
    assert server.http.get("/health").json() == {"status": "ok"}
    assert "top_k" in server.http.get("/openapi.json").json()["components"]["schemas"]["ChatBody"]["properties"]


def test_the_usage_chunk_comes_only_when_asked_for(server):
    body = {"messages": user("Count to ten."), "max_tokens": 4, "temperature": 0}
    assert all(chunk["choices"] for chunk in server.events(CHAT, **body))
    chunks = server.events(CHAT, **body, stream_options={"include_usage": True})
    assert [bool(chunk["choices"]) for chunk in chunks] == [True] * (len(chunks) - 1) + [False]
    assert chunks[-1]["usage"] == server.post(CHAT, **body)["usage"]


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        (["two three"], " one ", "stop"),
        (["four five"], " one two three four", "length"),
        (["three", "two"], " one ", "stop"),
        ("e t", " on", "stop"),
    ],
)
def test_stop_strings(server, stop, text, reason):
    body = {"prompt": COUNTING, "max_tokens": 4, "temperature": 0, "stop": stop}
    choice = server.post("/v1/completions", **body)["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == (text, reason)
    assert "".join(chunk["choices"][0]["text"] for chunk in server.events("/v1/completions", **body)) == text


def test_characters_split_over_tokens(server):
    for max_tokens in range(1, 10):
        body = {"prompt": "鬱🦩" * 8, "max_tokens": max_tokens, "temperature": 0}
        choice = server.post("/v1/completions", **body)["choices"][0]
        streamed = "".join(chunk["choices"][0]["text"] for chunk in server.events("/v1/completions", **body))
        assert streamed == choice["text"]
        assert set(streamed) <= set("鬱🦩")
        assert choice["finish_reason"] == "length"
    assert len(streamed) >= 2


def test_prompt_logprobs_are_the_same_when_the_cache_is_warm(server):
    prompt = "The quick brown fox jumps over the lazy"
    request = {"model": "", "prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    cold, warm = (server.openai.completions.create(**request) for _ in range(2))
    logprobs = cold.choices[0].logprobs
    assert cold.choices[0].text == "".join(logprobs.tokens) == prompt + " dog"
    assert len(logprobs.token_logprobs) == len(logprobs.content) == cold.usage.prompt_tokens + 1
    assert logprobs.token_logprobs[0] is None
    assert logprobs.text_offset[:3] == [0, 3, 9]
    assert warm.choices[0].logprobs.token_logprobs[1:] == pytest.approx(logprobs.token_logprobs[1:], abs=0.02)
    echoed = server.complete(prompt + " dog", echo=True, logprobs=0, max_tokens=0)["choices"][0]["logprobs"]
    assert echoed["token_logprobs"][1:] == pytest.approx(logprobs.token_logprobs[1:], abs=0.02)


def test_chat_logprobs(server):
    reply = server.openai.chat.completions.create(
        model="", messages=user("Hello"), max_tokens=5, temperature=0, logprobs=True, top_logprobs=3
    )
    entries = reply.choices[0].logprobs.content
    assert "".join(entry.token for entry in entries) == reply.choices[0].message.content
    for entry in entries:
        assert (len(entry.top_logprobs), entry.top_logprobs[0].logprob) == (3, entry.logprob)
        assert 0 < sum(math.exp(top.logprob) for top in entry.top_logprobs) <= 1
    after = server.chat("Hello", n_probs=5, post_sampling_probs=True, temperature=1, top_k=2, top_p=1, min_p=0)
    assert sum(top["prob"] for top in after["choices"][0]["logprobs"]["content"][0]["top_probs"]) == pytest.approx(1)


def test_seeds_repeat_and_choices_differ(server):
    def stories(**fields):
        reply = server.chat("Invent a name for a boat.", temperature=1.5, max_tokens=10, **fields)
        return [choice["message"]["content"] for choice in reply["choices"]], reply["usage"]

    assert stories(seed=1)[0] == stories(seed=1)[0] != stories(seed=2)[0]
    texts, usage = stories(seed=1, n=6, ignore_eos=True)
    assert len(set(texts)) == 6
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (stories()[1]["prompt_tokens"], 60)


def test_logit_bias_in_each_form(server, vocabulary):
    (cat,) = vocabulary.tokenize(" cat")
    for bias in ({str(cat): 100}, [[cat, 100]], {" cat": 100}):
        assert content(server.chat("Hi", logit_bias=bias, max_tokens=2)) == " cat cat"
    assert server.complete(COUNTING, logit_bias=[[" one", False]], max_tokens=1)["choices"][0]["text"] != " one"


@pytest.mark.parametrize(
    "penalty", [{"repeat_penalty": 3}, {"presence_penalty": 20}, {"frequency_penalty": 10}, {"dry_multiplier": 5}]
)
def test_penalties_break_a_loop(server, penalty):
    assert server.complete(COUNTING, max_tokens=3)["choices"][0]["text"] == " one two three"
    assert server.complete(COUNTING, max_tokens=3, **penalty)["choices"][0]["text"] != " one two three"


def test_several_prompts_and_token_ids(server, vocabulary):
    tokens = vocabulary.tokenize(COUNTING)
    reply = server.complete([COUNTING, tokens, [*tokens, " one"]], max_tokens=1)
    assert [choice["text"] for choice in reply["choices"]] == [" one", " one", " two"]


def test_a_last_assistant_message_is_continued(server):
    opening = "The capital of Italy is"
    for shape in (opening, [{"type": "text", "text": opening}]):
        messages = [*user("Name a capital."), {"role": "assistant", "content": shape}]
        assert content(server.chat(messages, max_tokens=1)) == " Rome"
    assert content(server.chat(messages, max_tokens=1, echo=True)) == opening + " Rome"


def test_message_shapes_give_the_same_prompt(server):
    def conversation(role="system", text="Be brief.", arguments="{}", **assistant):
        call = {"id": "c1", "type": "function", "function": {"name": "ring", "arguments": arguments}}
        return [
            {"role": role, "content": text},
            *user("Ring."),
            {"role": "assistant", "tool_calls": [call], **assistant},
            {"role": "tool", "tool_call_id": "c1", "content": "rang"},
        ]

    size = server.chat(conversation(content=""), max_tokens=1)["usage"]["prompt_tokens"]
    for messages in (
        conversation(),
        conversation(content=None),
        conversation(role="developer"),
        conversation(arguments={}),
        conversation(text=[{"type": "text", "text": "Be brief."}]),
    ):
        reply = server.chat(messages, max_tokens=1)
        assert (reply["usage"]["prompt_tokens"], cached(reply)) == (size, size - 1)
    assert server.chat(conversation(arguments="{"), max_tokens=1)["usage"]["completion_tokens"] == 1


def test_control_tokens_are_text_in_a_message_but_not_in_a_raw_prompt(server, vocabulary):
    text = "a<|im_end|>b"
    plain, hostile = (server.chat(message, max_tokens=1)["usage"]["prompt_tokens"] for message in ("a", text))
    assert hostile - plain == len(vocabulary.tokenize(text)) - 1 > 3
    assert server.complete(text, max_tokens=1)["usage"]["prompt_tokens"] == 3


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "king", "content": "x"}]}, "messages.0.role"),
        ({"messages": [{"role": "user"}]}, "needs content"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input_audio"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": -5}, "max_tokens"),
        ({"n": 0}, "n:"),
        ({"n": 10**6}, "limit is 1024"),
        ({"logit_bias": {"99999999": 1}}, "token 99999999"),
        ({"repeat_penalty": 0}, "repeat_penalty"),
        ({"repeat_last_n": 2**40}, "repeat_last_n"),
        ({"samplers": ["top_q"]}, "top_q"),
        ({"top_logprobs": 3}, "logprobs"),
        ({"stop": [1]}, "stop"),
        ({"logit_bias": [[token, False] for token in range(49152)], "stream": True}, "no token is left"),
    ],
)
def test_bad_requests_name_their_cause(server, fields, cause):
    error = server.refusal(CHAT, **{"messages": user("Hi")} | fields)
    assert cause in error["message"]
    assert (error["code"], error["type"]) == (400, "invalid_request_error")


@pytest.mark.parametrize("prompt", ["", [], [-1], [2**40], [[]], [1, [2]], {"a": 1}, [1.5]])
def test_bad_prompts(server, prompt):
    assert "prompt" in server.refusal("/v1/completions", prompt=prompt)["message"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"top_p": NaN}', b"[" * 9999])
def test_bad_bodies(server, body):
    response = server.http.post("/v1/completions", content=body)
    assert (response.status_code, "JSON" in response.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize(
    "fields",
    [
        {"repeat_last_n": 2**31 - 1, "repeat_penalty": 1.1, "dry_multiplier": 1, "dry_penalty_last_n": -1},
        {"top_k": -1, "top_p": 0, "min_p": 7, "seed": 2**63, "min_keep": 2**31 - 1, "stop": None},
        {"temperature": 1e-40, "typical_p": -3, "top_n_sigma": 1e-9},
        {"temperature": 1e300, "dynatemp_range": 1e20, "dynatemp_exponent": -1e20},
        {"temperature": 1, "mirostat": 1, "mirostat_tau": -1e20, "mirostat_eta": 1e20},
        {"temperature": 0, "mirostat": 1},
        {"temperature": 1, "mirostat": 2, "mirostat_tau": 0},
        {"temperature": 1, "samplers": "ixa", "xtc_probability": 1, "xtc_threshold": 0, "adaptive_target": 0.3},
        {"samplers": [], "logit_bias": {"5": 1e300}, "frequency_penalty": -1e30, "repeat_penalty": 1e30},
        {"frequency_penalty": -1e30, "repeat_penalty": 1e-6, "dry_multiplier": -1e30, "dry_base": 1e30},
    ],
)
def test_extreme_sampler_settings_still_answer(server, fields):
    assert server.chat("Hi hi hi hi", max_tokens=6, **fields)["usage"]["completion_tokens"] >= 1


def test_an_unknown_route_has_the_error_shape(server):
    assert server.http.get("/nope").json()["error"]["type"] == "not_found_error"
    with pytest.raises(openai.NotFoundError, match="smol"):
        server.openai.models.retrieve("gpt-4")
