"""Passes a request to the child of the model that it names, and the reply back."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast
from urllib.parse import quote

import orjson
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from slotwise.server.api.http.body import LARGE_BODY_BYTES, parse_json
from slotwise.server.api.http.context import HANDOVER, context_of
from slotwise.server.api.http.dialect import NAMED_EVENTS, Dialect
from slotwise.server.api.http.routing import Json, new_id
from slotwise.server.api.http.streaming import EventStream
from slotwise.server.errors import RequestError
from slotwise.server.router.entry import Entry
from slotwise.server.router.fleet import Fleet
from slotwise.server.router.upstream import Reply, exchange
from slotwise.server.tasks.generate import Generation
from slotwise.server.tasks.output_log import OutputLog

# The rest are about the client's connection, or were the router's to act on.
_WITHHELD = {
    *(b"host", b"connection", b"upgrade", b"expect", b"content-length", b"content-encoding", b"transfer-encoding"),
    *(b"origin", b"sec-fetch-site", HANDOVER, b"x-conversation-id"),
}
_RETURNED = (b"content-type", b"content-length", b"retry-after")
_EXIT_SECONDS = 2  # between a child's connections closing and the news of its exit
_LARGEST_PART = 1 << 30  # the limit on the whole body comes first


async def read_fields(request: Request) -> Json:
    """The JSON object of a POST, or else nothing: the child will say what is wrong with the body."""
    data, fields = await request.body(), {}
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with request.form(max_part_size=_LARGEST_PART) as form:
            part, fields = form.get("request", ""), {"model": form["model"]} if "model" in form else {}
            data = part.encode() if isinstance(part, str) else await part.read()
    if not data:
        return fields
    try:
        body = await asyncio.to_thread(parse_json, data) if len(data) > LARGE_BODY_BYTES else parse_json(data)
    except orjson.JSONDecodeError as error:
        raise RequestError(f"the body is not valid JSON: {error.msg} at character {error.pos}") from None
    return body | fields if isinstance(body, dict) else fields


def entry_named(fleet: Fleet, name: object, status: int = 400) -> Entry:
    """`status` is for a name that is not known."""
    if entry := fleet.find(name if isinstance(name, str) else ""):
        return entry
    if not name:
        raise RequestError("model name is missing from the request")
    if not isinstance(name, str):
        raise RequestError("model: Input should be a valid string")
    kind = "not_found_error" if status == 404 else "invalid_request_error"
    raise RequestError(f"model {name[:200]!r} not found", status, kind)


def autoloads(fleet: Fleet, request: Request) -> bool:
    if not fleet.settings.is_router:
        return True
    chosen = request.query_params.get("autoload")
    return chosen in ("true", "1") if chosen else fleet.settings.models_autoload


@dataclass(slots=True)
class _Relayed:
    """What `Generations` needs of a generation, to keep a stream that outlives the child that wrote it."""

    owner: str
    id: str = field(default_factory=partial(new_id, ""))
    output: OutputLog = field(default_factory=OutputLog)


class _NoStream(RequestError):
    """The child answered a request for a stream in one piece, as it does to refuse it."""

    def __init__(self, reply: Reply, body: bytes) -> None:
        super().__init__(body.decode(errors="replace"), reply.status)
        self.response = Response(body, reply.status)
        self.response.raw_headers = _headers_of(reply)


class Forward(Response):
    """Sends the request to the model, with this body. `streams` says that it asks for a stream."""

    def __init__(self, fleet: Fleet, entry: Entry, streams: bool = False, body: bytes = b"") -> None:
        super().__init__()
        self._fleet, self._entry, self._streams, self._body = fleet, entry, streams, body

    def may_load(self, request: Request) -> bool:
        return autoloads(self._fleet, request)

    def admitted(self) -> list[tuple[bytes, bytes]]:
        """Called once the model is ready for the request. Gives more headers for it."""
        return []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, context = Request(scope, receive), context_of(scope)
        if not self._streams:
            async with self._exchange(request) as reply:
                await send({"type": "http.response.start", "status": reply.status, "headers": _headers_of(reply)})
                async for piece in reply.pieces():
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
                return await send({"type": "http.response.body"})
        context.generation = cast(Generation, _Relayed(context.owner))
        try:  # the child sends the pings
            await EventStream(self._frames(request), partial(_error_frame, context.dialect), -1)(scope, receive, send)
        except _NoStream as answer:
            await answer.response(scope, receive, send)

    async def _frames(self, request: Request) -> AsyncGenerator[bytes, None]:
        async with self._exchange(request) as reply:
            if reply.headers.get(b"content-type", b"").startswith(b"application/json"):
                raise _NoStream(reply, await reply.body())
            async for piece in reply.pieces():
                yield piece

    @contextlib.asynccontextmanager
    async def _exchange(self, request: Request) -> AsyncIterator[Reply]:
        scope, context, entry = request.scope, context_of(request.scope), self._entry
        target = quote(scope["path"]).encode() + (scope["query_string"] and b"?" + scope["query_string"])
        headers = [(name, value) for name, value in scope["headers"] if name not in _WITHHELD]
        counts = request.method == "POST" and not scope["path"].endswith("/control")
        context.model = entry.name if self._fleet.settings.is_router else ""
        context.stopwatch.enter("load")
        async with self._fleet.use(entry, self.may_load(request), counts) as child:
            headers += [*self.admitted(), (HANDOVER, context.handover())]
            context.stopwatch.enter("forward")
            gone, context.relayed = entry.gone, True
            try:
                async with exchange(child, request.method, target, headers, self._body) as reply:
                    yield reply
            except OSError:
                context.relayed = False
                assert gone
                await asyncio.wait([gone], timeout=_EXIT_SECONDS)
                if gone.done() and (failure := gone.result()):
                    raise RequestError(failure, 500, "server_error") from None
                raise RequestError(f"model {entry.name!r} stopped answering", 503, "unavailable_error") from None


def _headers_of(reply: Reply) -> list[tuple[bytes, bytes]]:
    return [(name, reply.headers[name]) for name in _RETURNED if name in reply.headers]


def _error_frame(dialect: Dialect, error: RequestError) -> bytes:
    named: dict[str, Any] = {"type": "error"} if dialect.framing is NAMED_EVENTS else {}
    return dialect.framing.frame(named | dialect.error_body(error))
