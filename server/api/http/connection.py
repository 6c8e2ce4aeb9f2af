"""uvicorn's HTTP connection, with bounds on what a client may send before anyone has checked its key."""

import asyncio
import logging
from http import HTTPStatus

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from slotwise.server.api.http.dialect import Dialect
from slotwise.server.errors import RequestError

log = logging.getLogger("slotwise")

MAX_HEADER_BYTES = 64 << 10  # with the request line
HEADER_SECONDS = 30
_MOST_PIPELINED = 64


def bounded_connection(timeout: float) -> type[HttpToolsProtocol]:
    """For uvicorn's `http` option. A `timeout` shorter than the usual deadline for headers replaces it."""
    return type("Connection", (_Connection,), {"seconds": min(timeout, HEADER_SECONDS)})


class _Connection(HttpToolsProtocol):
    seconds: float
    _header_bytes = 0  # since the parser last gave anything else; trailers count too
    _in_headers = False
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(b"")  # ends the keep-alive timer
        while data and not self.transport.is_closing():
            room = MAX_HEADER_BYTES - self._header_bytes
            if room == 0:
                return self._refuse(f"the headers are larger than the limit of {MAX_HEADER_BYTES >> 10} KiB", 431)
            piece, data = data[:room], data[room:]
            self._header_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
            except httptools.HttpParserUpgrade as offer:
                data = self._without_upgrade() + piece[offer.args[0] :] + data
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")
            if len(self.pipeline) > _MOST_PIPELINED:
                self.transport.close()
        if self._timer is None and not self._answering:  # headers have begun, or a body that no one reads goes on
            self._start_timer()

    def on_message_begin(self) -> None:
        self._in_headers = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes, self._in_headers = 0, False
        self._stop_timer()
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def _without_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 with every request. The parser then skips the body, so it must start again."""
        method, self.parser = self.parser.get_method(), httptools.HttpRequestParser(self)
        if method == b"CONNECT":
            self.transport.close()
        lines = [name + b": " + value for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join([b"%b %b HTTP/1.1" % (method, self.url), *lines, b"", b""])

    @property
    def _answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _start_timer(self) -> None:
        message = f"the headers did not arrive within {self.seconds} seconds"
        self._timer = self.loop.call_later(self.seconds, self._refuse, message, 408)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _refuse(self, message: str, status: int) -> None:
        if self._in_headers and not self._answering and not self.transport.is_closing():
            error = RequestError(message, status)
            log.info("%s", message, extra={"fields": {"status": status, "error": error.kind}})
            body = Dialect().error_reply(error).body
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-length: {len(body)}\r\n"
            self.transport.write(f"{head}content-type: application/json\r\nconnection: close\r\n\r\n".encode() + body)
        self.transport.close()
