"""Shares out the threads that render, tokenise and compile, so that costly requests cannot keep them from the rest."""

import asyncio
import contextlib
import math
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from slotwise.slots.abandonment import run_abandonable
from slotwise.slots.client import current_client
from slotwise.slots.threads import sleeping_at_barriers

T = TypeVar("T")

_AT_ONCE = 2  # more would only take the GIL and the cores from the engine
_SLOW_SECONDS = 0.15  # work that has run this long gives way to the engine, and no longer counts towards _AT_ONCE
_SLOW_NICENESS = 5  # about a quarter of a busy core
_THREADS_BY_SIZE = {128 << 10: 10, 4 << 20: 3, math.inf: 1}  # for bodies of up to so many bytes


@dataclass(slots=True, eq=False)
class _Work:
    owner: str
    may_start: asyncio.Future[None]
    slow: bool = False


class _SizeClass:
    """Threads for requests of one size."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._waiting: list[_Work] = []
        self._running: list[_Work] = []

    def join(self, owner: str) -> _Work:
        work = _Work(owner, asyncio.get_running_loop().create_future())
        self._waiting.append(work)
        self._start_waiting()
        return work

    def leave(self, work: _Work) -> None:
        (self._running if work in self._running else self._waiting).remove(work)
        self._start_waiting()

    def mark_slow(self, work: _Work) -> None:
        work.slow = True
        self._start_waiting()

    def _start_waiting(self) -> None:
        while len(self._running) < self._threads and sum(not work.slow for work in self._running) < _AT_ONCE:
            held = Counter(work.owner for work in self._running)
            waiting = (work for work in self._waiting if not work.may_start.cancelled())
            work = min(waiting, key=lambda work: held[work.owner], default=None)
            if work is None or held[work.owner] >= max(1, self._threads - 1):  # the last thread is for another key
                return
            self._waiting.remove(work)
            self._running.append(work)
            work.may_start.set_result(None)


class _Thread(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(1, "prepare", self._note_id)
        self._id = 0
        self.lowered = False  # for good: only root can raise a priority again

    def _note_id(self) -> None:
        self._id = threading.get_native_id()

    def lower_priority(self) -> None:
        if sys.platform == "linux" and self._id:  # elsewhere a thread has no priority of its own
            self.lowered = True
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._id, os.getpriority(os.PRIO_PROCESS, 0) + _SLOW_NICENESS)


class Preparers:
    def __init__(self) -> None:
        self._classes = {size: _SizeClass(threads) for size, threads in _THREADS_BY_SIZE.items()}
        self._idle: list[_Thread] = []
        self._busy: set[_Thread] = set()

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """If the caller is cancelled, work that has not begun never does, and the rest is told to stop."""
        loop, client = asyncio.get_running_loop(), current_client()
        size_class = next(one for size, one in self._classes.items() if client.size <= size)
        work = size_class.join(client.owner)
        try:
            await work.may_start
        except asyncio.CancelledError:
            size_class.leave(work)
            raise
        self._busy.add(thread := self._idle.pop() if self._idle else _Thread())
        while_slow = contextlib.ExitStack()

        def give_way() -> None:
            while_slow.enter_context(sleeping_at_barriers())
            thread.lower_priority()
            size_class.mark_slow(work)

        timer = loop.call_later(_SLOW_SECONDS, give_way)

        def leave() -> None:
            timer.cancel()
            while_slow.close()
            self._busy.remove(thread)
            if thread.lowered:
                thread.shutdown(wait=False)
            else:
                self._idle.append(thread)
            size_class.leave(work)

        def when_over(_: object) -> None:  # the thread is free only now, even if the caller has long gone
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(leave)

        return await run_abandonable(thread, function, *arguments, when_over=when_over)

    def close(self) -> None:
        for thread in [*self._idle, *self._busy]:
            thread.shutdown(cancel_futures=True)
