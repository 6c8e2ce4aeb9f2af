"""One HTTP request to a child. It is a few lines over httptools, since a general client would slow every token."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable

import httptools

from slotwise.server.router.children import Child

_READ_BYTES = 1 << 16

Headers = Iterable[tuple[bytes, bytes]]


class Reply:
    """Nothing is read before it is asked for, so a client that reads slowly holds up the child's stream too."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self._reader = reader
        self._parser = httptools.HttpResponseParser(self)
        self._unread: list[bytes] = []
        self._complete = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self._unread.append(data)

    def on_message_complete(self) -> None:
        self._complete = True

    async def receive(self) -> None:
        if not (data := await self._reader.read(_READ_BYTES)):
            raise ConnectionResetError
        self._parser.feed_data(data)

    async def pieces(self) -> AsyncIterator[bytes]:
        while self._unread or not self._complete:
            if self._unread:
                data, self._unread = b"".join(self._unread), []
                yield data
            else:
                await self.receive()

    async def body(self) -> bytes:
        return b"".join([piece async for piece in self.pieces()])


@contextlib.asynccontextmanager
async def exchange(
    child: Child, method: str, target: bytes, headers: Headers, body: bytes = b""
) -> AsyncIterator[Reply]:
    """Leaving the block closes the connection, which cancels the child's work. Raises OSError if the child has gone."""
    reader, writer = await asyncio.open_unix_connection(str(child.address))
    try:
        head = [b"%b %b HTTP/1.1" % (method.encode(), target), b"host: localhost", b"content-length: %d" % len(body)]
        writer.writelines([b"\r\n".join([*head, *map(b": ".join, headers), b"", b""]), body])
        reply = Reply(reader)
        while not reply.status:
            await reply.receive()
        yield reply
    finally:
        writer.transport.abort()
