"""Requests that were submitted together, as the one who submitted them sees them."""

import asyncio
from collections.abc import Callable
from typing import Self

from slotwise.slots.request import Event, Finished, Usage
from slotwise.slots.stopwatch import Stopwatch

BACKLOG = 256  # unread steps at which a submission stops being computed


class Submission:
    """Yields the events of one or more requests, as many at a time as are ready.

    Leaving its `with` block cancels whatever has not finished.
    """

    def __init__(
        self, requests: int, notify: Callable[["Submission"], None], owner: str = "", stopwatch: Stopwatch | None = None
    ) -> None:
        self.owner = owner
        self.stopwatch = stopwatch or Stopwatch()
        self.stopwatch.enter("queue")
        self.rests_until = 0.0  # its sampling was costly, so until then it runs only if no one else does
        self.closed = False
        self.unfinished = requests
        self.usages: list[Usage] = []  # one for each request, kept up to date as it runs
        self._notify = notify
        self._events: list[Event] = []
        self._backlog = 0
        self._error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None

    @property
    def stalled(self) -> bool:
        return self._backlog >= BACKLOG

    def push(self, *events: Event) -> None:
        self._events += events
        self._backlog += 1
        self.unfinished -= isinstance(events[-1], Finished)
        self._wake_reader()
        if not self.unfinished:
            self._notify(self)

    def fail(self, error: Exception) -> None:
        self._error = self._error or error
        self.close()

    def close(self) -> None:
        self.closed = True
        self._wake_reader()
        if self.unfinished:
            self._notify(self)

    def _wake_reader(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self.stopwatch.enter("reply")
        self._events = []  # a slot remembers its last job, and so this

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Event]:
        while not self._events:
            if self._error:
                raise self._error
            if self.closed or not self.unfinished:
                raise StopAsyncIteration
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        was_stalled = self.stalled
        events, self._events, self._backlog = self._events, [], 0
        if was_stalled:
            self._notify(self)
        return events
