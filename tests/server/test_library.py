"""The Python API, on a model with random weights."""

import asyncio
import contextlib
import dataclasses
import typing

import httpx
import numpy as np
import pytest

from slotwise.server import library
from slotwise.server.library import Conversation, Delta, Message, Options, RequestError, Tool, ToolCall
from tests.e2e.process import eventually
from tests.server.in_process import greedy, loaded, same, tokens

QUESTIONS = {"q": {"type": "choice", "criteria": {"left": None, "right": None}}}


@pytest.fixture(scope="module")
def model(tiny_model_path):
    with loaded("-m", tiny_model_path, "--context-shift") as assistant:
        yield assistant


def test_every_type_that_a_call_returns_is_exported():
    found = set()

    def visit(kind):
        for argument in typing.get_args(kind):
            visit(argument)
        if dataclasses.is_dataclass(kind) and kind not in found:
            found.add(kind)
            for member in typing.get_type_hints(kind).values():
                visit(member)

    for name in ("reply", "stream", "embed", "rerank", "decide"):
        blocking, twin = (typing.get_type_hints(getattr(library.Assistant, each)) for each in (name, f"a{name}"))
        assert blocking.keys() == twin.keys()
        visit(blocking["return"])
    assert len(found) > 10 and found <= {getattr(library, name) for name in library.__all__}


def test_dicts_are_the_same_conversation_as_messages(model):
    function = {"name": "ring", "parameters": {"type": "object", "properties": {}}}
    dicts = [
        Message("user", "Ring."),
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "ring", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "Rung."}]},
    ]
    messages = [
        Message("user", "Ring."),
        Message("assistant", tool_calls=(ToolCall("1", "ring", "{}"),)),
        Message("tool", "Rung.", tool_call_id="1"),
    ]
    one = model.reply(dicts, greedy(), tools=[{"type": "function", "function": function}])
    other = model.reply(Conversation(messages, tools=(Tool(**function),)), greedy())
    assert same(one, other) and one.finished.usage.prompt_tokens == other.finished.usage.prompt_tokens


def test_a_required_call_goes_back_with_its_result(model):
    tools = [{"function": {"name": "ring"}}]
    messages = [{"role": "user", "content": "Ring."}]
    required = Conversation(messages, tool_choice="required", parallel_tool_calls=False)
    reply = model.reply(required, Options(max_tokens=200, sampling={"seed": 1}), tools=tools)
    assert [call.name for call in reply.calls] == ["ring"]
    messages += [{"role": "assistant", "tool_calls": reply.calls}, {"role": "tool", "content": "Rung."}]
    following = model.reply(messages, greedy(1), tools=tools)
    assert following.finished.usage.prompt_tokens > reply.finished.usage.prompt_tokens


def test_options_take_the_forms_that_a_request_does(model):
    (z,) = model.runtime.vocabulary.tokenize("z")
    reply = model.reply("Hi", {"max_tokens": 3, "stop": "a z", "logit_bias": {z: 100}, "sampling": {"top_k": None}})
    assert (reply.text, reply.finished.reason) == ("zzz", "length")


@pytest.mark.parametrize(
    ("call", "status", "cause"),
    [
        (lambda model: model.reply([{"role": "boss", "content": "x"}]), 400, "messages.0.role"),
        (lambda model: model.reply([Message("user", "x"), None]), 400, "messages.1"),
        (lambda model: model.reply([{"role": "user", "content": "\udc01"}]), 400, "surrogates"),
        (lambda model: model.reply("x", tools=[{"function": {}}]), 400, "tools.0.function.name"),
        (lambda model: list(model.stream("x", greedy(id_slot=99))), 400, "no slot 99"),
        (lambda model: model.reply([]), 400, "no messages"),
        (lambda model: model.reply([{"role": "user", "content": b"x"}]), 400, "bytes"),
        (lambda model: model.reply("x", Options(cache_reuse="many")), 400, "cache_reuse"),
        (lambda model: model.reply("x", Options(max_tokens=2.5)), 400, "max_tokens"),
        (lambda model: model.reply("x", Options(n=0)), 400, "n: "),
        (lambda model: model.reply("x", Options(schema="{}")), 400, "schema"),
        (lambda model: model.reply("x", Options(sampling={"top_k": 1.5})), 400, "top_k"),
        (lambda model: model.reply("x", Options(sampling={"temp": 0})), 400, "'temp' is not one of .*temperature"),
        (lambda model: model.decide("x", {}), 400, "questions"),
        (lambda model: model.decide(object(), QUESTIONS), 400, "JSON"),
        (lambda model: model.embed("x"), 501, "--embeddings"),
        (lambda model: model.rerank("x", ["y"]), 501, "--reranking"),
    ],
)
def test_a_bad_call_names_its_cause(model, call, status, cause):
    with pytest.raises(RequestError, match=cause) as refusal:
        call(model)
    assert refusal.value.status == status


async def test_the_async_twins_agree_with_the_blocking_calls_and_with_http(model):
    expected = model.reply("Hi", greedy())
    streamed = [event async for event in model.astream("Hi", greedy()) if isinstance(event, Delta)]
    assert same(await model.areply("Hi", greedy()), expected)
    assert [token for delta in streamed for token in tokens(delta)] == tokens(expected)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(model.asgi_app()), base_url="http://localhost") as http:
        over_http = (await http.post("/v1/systemone", json={"state": "Hi", "questions": QUESTIONS})).json()
    for verdict in (model.decide("Hi", QUESTIONS), await model.adecide("Hi", QUESTIONS)):
        assert verdict.answers["q"].probabilities == pytest.approx(over_http["answers"]["q"]["probabilities"], abs=0.01)


@pytest.mark.parametrize(("pooling", "shape"), [("mean", (16,)), ("none", (3, 16))])
async def test_vectors(tiny_model_path, pooling, shape):
    async with loaded("-m", tiny_model_path, "--embeddings", "--pooling", pooling) as model:
        embeddings = await model.aembed([[5, 6, 7]], dimensions=16)
        assert (embeddings.vectors[0].shape, embeddings.tokens) == (shape, 3)
        assert np.allclose(model.embed([[5, 6, 7]], dimensions=16).vectors, embeddings.vectors, atol=1e-3)


async def test_cancelling_a_call_or_closing_a_stream_stops_the_reply(model):
    def running():
        return model.runtime.scheduler.pool_info().generating

    async with contextlib.aclosing(model.astream("Hi", greedy(-1))) as events:
        await anext(events)
        reply = asyncio.create_task(model.areply("Ho", greedy(-1)))
        await asyncio.to_thread(eventually, lambda: running() == 2)
    reply.cancel()
    await asyncio.to_thread(eventually, lambda: running() == 0)


async def test_closing_fails_what_is_running_and_what_comes_later(tiny_model_path):
    model = loaded("-m", tiny_model_path, "--context-shift")
    app, events = model.asgi_app(), model.astream("Hi", greedy(-1))
    await anext(events)
    await model.aclose()
    with pytest.raises(RequestError, match="shutting down"):
        [event async for event in events]
    with pytest.raises(RequestError, match="closed"):
        model.reply("Hi")
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
        assert (await http.get("/health")).status_code == 503
