"""The limits on the output that is kept for resuming."""

import asyncio
from types import SimpleNamespace

import pytest

from slotwise.server.errors import RequestError
from slotwise.server.tasks import generations as module
from slotwise.server.tasks.generations import Generations
from slotwise.server.tasks.output_log import OutputLog


@pytest.fixture
def generations(monkeypatch):
    monkeypatch.setattr(module, "MAX_STREAM_BYTES", 10)
    monkeypatch.setattr(module, "MAX_TOTAL_BYTES", 25)
    return Generations()


async def start(generations, name, *chunks, ends=True, error=None):
    async def produce(write):
        for chunk in chunks:
            await write(chunk)
        if error:
            raise error
        if not ends:
            await asyncio.Future()

    generation = SimpleNamespace(id=name, owner="", output=OutputLog())
    generations.run_detached(generation, name, produce)
    await asyncio.sleep(0)
    return generation.output


async def read(output, offset):
    return b"".join([data async for data in output.follow(offset)])


async def test_a_stream_keeps_its_newest_bytes_at_their_first_offsets(generations):
    output = await start(generations, "a", b"01234567", b"89abcdef")
    assert (output.total, await read(output, 6), await read(output, 16)) == (16, b"6789abcdef", b"")
    with pytest.raises(RequestError, match="the oldest is 6"):
        await read(output, 5)


async def test_finished_streams_make_room_before_running_ones(generations):
    await start(generations, "running", b"x" * 10, ends=False)
    for name in "abc":
        await start(generations, name, b"x" * 7)
    kept = generations.outputs("", {"running", *"abc"})
    assert {name: output.size for name, output in kept.items()} == {"running": 10, "b": 7, "c": 7}


async def test_running_streams_are_shortened_and_never_stopped(generations):
    outputs = [await start(generations, str(number), b"x" * 10, ends=False) for number in range(6)]
    assert 0 < sum(output.size for output in outputs) <= 25
    assert all(generations.running("", str(number)) for number in range(6))


async def test_the_number_of_streams_is_bounded(generations, monkeypatch):
    monkeypatch.setattr(module, "MAX_STREAMS", 2)
    for name in "abc":
        await start(generations, name, b"x")
    assert list(generations.outputs("", set("abc"))) == ["b", "c"]


async def test_a_finished_stream_expires_but_not_the_one_that_took_its_name(generations, monkeypatch):
    monkeypatch.setattr(module, "KEEP_SECONDS", 0)
    await start(generations, "b", b"x")
    await start(generations, "b", b"y", ends=False)
    await start(generations, "a", b"x")
    while generations.output("", "a"):  # noqa: ASYNC110
        await asyncio.sleep(0)
    assert generations.output("", "b").total == 1


async def test_a_failure_before_any_output_reaches_the_reader_and_leaves_nothing(generations):
    output = await start(generations, "a", error=RequestError("the queue is full", 429))
    assert (generations.output("", "a"), generations.running("", "a")) == (None, None)
    with pytest.raises(RequestError, match="the queue is full"):
        await read(output, 0)
