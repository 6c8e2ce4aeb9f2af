"""Replies that are built as they are sent."""

import asyncio
import codecs
import itertools
from types import SimpleNamespace

import orjson
import pytest

from slotwise.server.api.http.context import KEY, RequestContext
from slotwise.server.api.http.dialect import Dialect
from slotwise.server.api.http.pieces import (
    TURN_BYTES,
    WHOLE_BYTES,
    LargeJson,
    json_pieces,
    long_array,
    long_text,
    paced,
)
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.tasks.generations import Generations


def test_lazy_content_encodes_as_its_plain_form():
    text = codecs.iterdecode([b'"\xc3', b"\xa9\n", b"\xf0"], "utf-8", "replace")
    lazy = {"a": [1, {"b": iter([iter([]), None])}], "c": long_array(range(2500), str), "d": long_text(text), "e": {}}
    plain = {"a": [1, {"b": [[], None]}], "c": list(map(str, range(2500))), "d": '"é\n\ufffd', "e": {}}
    assert b"".join(json_pieces(lazy)) == orjson.dumps(plain)
    with pytest.raises(TypeError):
        list(json_pieces({"a": iter([object()])}))


async def test_other_work_runs_between_pieces():
    turns = []
    chunks = paced(json_pieces(iter(["x" * 100] * 2000)))
    async for chunk in chunks:
        turns.append(asyncio.create_task(asyncio.sleep(0)))
        assert len(chunk) < TURN_BYTES + 200
    assert len(turns) > 5 and turns[0].done()


async def test_an_endless_reply_is_built_only_as_far_as_it_is_read():
    made, sent = itertools.count(), []

    async def send(message):
        sent.append(message)
        if len(sent) == 3:
            raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        await LargeJson("x" * 1000 for _ in made)({}, None, send)
    assert 1000 * next(made) < WHOLE_BYTES + 3 * TURN_BYTES


async def test_a_ping_never_splits_a_frame():
    sent, pinged = [], asyncio.Event()

    async def frames():
        yield b"data: ["
        await asyncio.sleep(0.03)
        yield b"]\n\n"
        await pinged.wait()

    async def send(message):
        sent.append(message.get("body", b""))
        if sent[-1] == b"ping\n\n":
            pinged.set()

    context = RequestContext(Dialect(), generation=SimpleNamespace(owner="", id=""))
    scope = {KEY: context, "headers": [], "app": SimpleNamespace(state=SimpleNamespace(generations=Generations()))}
    await EventStream(frames(), ping_interval=0.01, ping_frame=lambda: b"ping\n\n")(scope, None, send)
    assert b"data: []\n\nping\n\n" in b"".join(sent)
