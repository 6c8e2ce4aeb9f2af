"""The life of one HTTP exchange: its body, its id, its errors, and its end if the client leaves."""

import asyncio

import orjson
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from slotwise.server.api.failures import describe
from slotwise.server.api.wire import new_id
from slotwise.server.errors import RequestError

MAX_BODY_BYTES = 64 << 20


class _ClientLeft(Exception):
    pass


class Exchange:
    """Pure ASGI middleware. A handler is cancelled when its client leaves, streaming or not."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request_id = new_id("req_").encode()
        started = False

        async def send_with_id(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        try:
            body = await _read_body(receive)
            await self._handle_while_connected(_as_json(scope), body, receive, send_with_id)
        except _ClientLeft:
            pass
        except Exception as exception:
            error = describe(exception)
            if not started:
                await error_response(error)(scope, receive, send_with_id)

    async def _handle_while_connected(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request", "body": body}]
        departure = asyncio.ensure_future(receive())  # after the body, only a disconnect can come

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(departure)

        handler = asyncio.ensure_future(self._app(scope, replay, send))
        try:
            await asyncio.wait([handler, departure], return_when=asyncio.FIRST_COMPLETED)
        finally:
            departure.cancel()
            handler.cancel()
        if handler.done():
            handler.result()


def error_response(error: RequestError) -> Response:
    return Response(orjson.dumps({"error": error.as_json()}), error.status, media_type="application/json")


async def _read_body(receive: Receive) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise _ClientLeft
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            raise RequestError(f"the body is larger than the limit of {MAX_BODY_BYTES >> 20} MiB", 413)
        if not message.get("more_body"):
            return bytes(body)


def _as_json(scope: Scope) -> Scope:
    """Bodies are JSON whatever they are labelled, since `curl -d` calls everything a form."""
    headers = [header for header in scope["headers"] if header[0] != b"content-type"]
    return {**scope, "headers": [*headers, (b"content-type", b"application/json")]}
