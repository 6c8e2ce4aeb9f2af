"""Costly requests share out the preparing threads and memory, and stop when their clients leave."""

import asyncio
import os
import re
import threading

import psutil
import pytest

from slotwise.server.preparing import Preparers
from slotwise.slots.abandonment import stop_if_abandoned
from slotwise.slots.client import MAX_HELD_BYTES, Client, MemoryBudget, serving
from slotwise.slots.worker import TooCostly, Worker

ENDLESS_MATCH = (re.match, "(a+)+$", "a" * 99 + "b")


@pytest.fixture
def preparers(monkeypatch):
    monkeypatch.setattr("slotwise.server.preparing._SLOW_SECONDS", 0.001)
    yield (made := Preparers())
    made.close()


def start(preparers, client, *work):
    with serving(client):
        return asyncio.create_task(preparers.run(*work))


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.005)


@pytest.mark.parametrize(
    ("size", "threads", "other"),
    [(0, 9, Client("b")), (1 << 20, 2, Client("b", 1 << 20)), (1 << 20, 2, Client("a")), (60 << 20, 1, Client("a"))],
)
async def test_costly_work_leaves_a_thread_and_ends_with_its_caller(preparers, size, threads, other):
    begun, ended = [], []

    def endless():
        begun.append(True)
        try:
            while not threading.Event().wait(0.005):
                stop_if_abandoned()
        finally:
            ended.append(True)

    costly = [start(preparers, Client("a", size), endless) for _ in range(30)]
    await until(lambda: len(begun) == threads)
    assert await start(preparers, other, sum, [1, 2]) == 3
    for task in costly:
        task.cancel()
    assert await start(preparers, Client("a", size), sum, [1]) == 1
    await until(lambda: len(ended) == threads)
    assert len(begun) == threads


async def test_a_worker_is_killed_when_its_caller_leaves(preparers):
    worker = Worker()
    pid = worker.call(os.getpid, seconds=9)
    idle = psutil.Process(pid).cpu_times().user
    task = start(preparers, Client(), lambda: worker.call(*ENDLESS_MATCH, seconds=9999))
    await until(lambda: psutil.Process(pid).cpu_times().user > idle + 0.05)
    task.cancel()
    await until(lambda: not psutil.pid_exists(pid))
    assert worker.call(os.getpid, seconds=9) != pid


def test_a_worker_is_bounded_and_passes_errors_on():
    worker = Worker()
    with pytest.raises(ValueError, match="literal"):
        worker.call(int, "x", seconds=9)
    with pytest.raises(TooCostly, match="seconds"):
        worker.call(*ENDLESS_MATCH, seconds=0.05)
    with pytest.raises(TooCostly, match="memory"):
        worker.call(bytearray, 1 << 30, seconds=9)


async def test_large_requests_of_one_key_wait_for_memory_in_turn():
    budget, most = MemoryBudget(), MAX_HELD_BYTES
    first, second, small, stranger = (Client(owner, budget=budget) for owner in "aaab")
    with serving(first):
        await first.grow(most // 2)
        waiting = asyncio.create_task(second.grow(most))
        await asyncio.gather(first.grow(most), small.grow(1000), stranger.grow(most))
        assert not waiting.done()
    await waiting
