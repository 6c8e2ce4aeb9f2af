"""The newest bytes of a generation's output, which any number of readers can follow."""

import asyncio
import time
from collections.abc import AsyncIterator

from slotwise.server.errors import RequestError


class OutputLog:
    """Offsets count from the first byte ever written, whatever has been dropped since."""

    def __init__(self) -> None:
        self.started_at = time.time()
        self.ended_at: float | None = None
        self.total = 0
        self._data = bytearray()
        self._error: Exception | None = None
        self._changed = asyncio.Event()

    @property
    def size(self) -> int:
        return len(self._data)

    def append(self, data: bytes) -> None:
        self._data += data
        self.total += len(data)
        self._changed.set()

    def drop_oldest(self, count: int) -> None:
        del self._data[: max(0, count)]

    def end(self, error: Exception | None = None) -> None:
        """Readers get the `error` once they have read the rest."""
        if self.ended_at is None:
            self.ended_at, self._error = time.time(), error
            self._changed.set()

    def check_offset(self, offset: int) -> None:
        if offset < self.total - self.size:
            raise RequestError(f"byte {offset} of the stream is no longer kept; the oldest is {self.total - self.size}")
        if offset > self.total:
            raise RequestError(f"byte {offset} is past the end of the stream, which has {self.total}")

    async def follow(self, offset: int) -> AsyncIterator[bytes]:
        while offset < self.total or self.ended_at is None:
            if offset == self.total:
                self._changed.clear()
                await self._changed.wait()
                continue
            self.check_offset(offset)
            data, offset = bytes(self._data[offset - self.total :]), self.total
            yield data
        if self._error:
            raise self._error
