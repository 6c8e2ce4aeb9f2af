"""What happens to the models, for any number of listeners."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from slotwise.server.api.http.routing import Json

_MOST_UNREAD = 10_000


class Events:
    def __init__(self) -> None:
        self._queues: set[asyncio.Queue[Json | None]] = set()

    def send(self, model: str, event: str, data: Json | None = None) -> None:
        message = {"model": model, "event": event} | ({} if data is None else {"data": data})
        for queue in list(self._queues):
            if queue.qsize() < _MOST_UNREAD:
                queue.put_nowait(message)
            else:  # a listener that has missed events must know it
                self._end(queue)

    @contextlib.contextmanager
    def listening(self) -> Iterator[AsyncIterator[Json]]:
        """Gives the events from now on."""
        queue: asyncio.Queue[Json | None] = asyncio.Queue()

        async def follow() -> AsyncIterator[Json]:
            while message := await queue.get():
                yield message

        self._queues.add(queue)
        try:
            yield follow()
        finally:
            self._queues.discard(queue)

    def close(self) -> None:
        for queue in list(self._queues):
            self._end(queue)

    def _end(self, queue: asyncio.Queue[Json | None]) -> None:
        self._queues.discard(queue)
        queue.put_nowait(None)
