"""The life of one HTTP request: who may make it, its body, its errors, its end and its log line."""

import asyncio
import time
import traceback
from collections.abc import Collection, Sequence

from starlette.datastructures import State
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from slotwise.server.api.http.access import Keys, Origins
from slotwise.server.api.http.body import ClientLeft, read_body
from slotwise.server.api.http.context import HANDOVER, KEY, RequestContext, context_of
from slotwise.server.api.http.dialect import Dialect
from slotwise.server.api.http.request_log import log_request, route_of
from slotwise.server.api.http.routing import new_id
from slotwise.server.errors import RequestError
from slotwise.slots.client import Client, MemoryBudget, serving

_PUBLIC = ("/health", "/v1/health")
_CLIENT_LEFT = 499


def _free_locals(exception: BaseException | None) -> None:
    """A traceback holds its frames in a cycle, and with them any decoded images, until the collector runs."""
    while exception:
        traceback.clear_frames(exception.__traceback__)
        exception = exception.__context__


async def _departure(receive: Receive) -> Message:
    while (message := await receive())["type"] != "http.disconnect":
        pass
    return message


class _Reply:
    """Wraps `send`, to add headers and to know how far the reply has got."""

    def __init__(self, send: Send, headers: list[tuple[bytes, bytes]]) -> None:
        self._send = send
        self._headers = headers
        self.status: int | None = None
        self.complete = False
        self.blocked_since: float | None = None

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self._headers]
        else:
            self.complete = not message.get("more_body")
        self.blocked_since = self.blocked_since or time.monotonic()
        await self._send(message)
        self.blocked_since = None


class RequestMiddleware:
    """Pure ASGI middleware. It cancels the handler when its client leaves, streaming or not."""

    def __init__(
        self, app: ASGIApp, state: State, api_paths: Collection[str], dialects: Sequence[Dialect] = ()
    ) -> None:
        self._app = app
        self._state = state
        self._dialects = dialects
        self._settings = state.settings
        self._keys: Keys = state.keys
        self._origins = Origins(state.settings)
        self._budget = MemoryBudget()
        self._api_paths = frozenset(api_paths)
        self._api_roots = {path.split("/")[1] for path in api_paths}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope, headers = dict(scope), dict(scope["headers"])
        scope[KEY] = context = RequestContext(Dialect(), id=new_id("req_"))
        if self._settings.behind_router and HANDOVER in headers:
            context.take_over(headers[HANDOVER])
        id_headers = [b"x-request-id", *([b"x-typesafe-request-id"] if b"x-typesafe-sdk" in headers else [])]
        reply = _Reply(
            send, [(name, context.id.encode()) for name in id_headers] + self._origins.reply_headers(headers)
        )
        scope.pop("route", None)  # of a program that this app is mounted in
        self._state.open_requests += 1
        try:
            await self._handle(scope, headers, context, receive, reply)
        except ClientLeft:
            pass
        except Exception as exception:
            error = context.fail(exception)
            if reply.status is None:
                await context.dialect.error_reply(error)(scope, receive, reply)
            _free_locals(exception)
        finally:
            self._state.open_requests -= 1
            if not context.relayed:
                self._report(scope, context, reply)
            context.error = None  # its traceback refers to the context, and the cycle would keep the request in memory
        if reply.status is None:  # no one is listening, but middleware around this app may insist on a response
            await Response(status_code=_CLIENT_LEFT)(scope, receive, send)

    async def _handle(
        self, scope: Scope, headers: dict[bytes, bytes], context: RequestContext, receive: Receive, reply: _Reply
    ) -> None:
        mounted_at = scope.pop("root_path", "")
        prefix = (mounted_at if scope["path"].startswith(mounted_at) else "") + self._settings.api_prefix
        if scope["path"] == prefix:
            return await RedirectResponse(f"{prefix}/")(scope, receive, reply)
        if not scope["path"].startswith(f"{prefix}/"):
            raise RequestError(f"Not Found: everything is under {prefix}/", 404, "not_found_error")
        scope["path"] = path = scope["path"][len(prefix) :]
        context.route = path if path in self._api_paths else ""
        context.dialect = next((one for one in self._dialects if path.startswith(one.prefixes)), context.dialect)
        if scope["method"] == "OPTIONS":  # a preflight carries no key
            return await Response(headers=self._origins.preflight_headers(headers))(scope, receive, reply)
        is_page = scope["method"] in ("GET", "HEAD") and path.split("/")[1] not in self._api_roots
        self._origins.check(headers, (scope.get("server") or [""])[0], is_page)
        if is_page or path in _PUBLIC:  # anyone may ask, so no body is kept
            return await self._run_while_connected(scope, b"", receive, reply)
        context.owner = self._keys.owner(headers)
        context.label = self._keys.labels.get(context.owner, context.label)
        # Bodies are JSON whatever they are labelled, since `curl -d` calls everything a form.
        if not headers.get(b"content-type", b"").lower().startswith(b"multipart/"):
            scope["headers"] = list((headers | {b"content-type": b"application/json"}).items())
        with serving(Client(context.owner, budget=self._budget, stopwatch=context.stopwatch)):
            body = await read_body(receive, headers, self._settings.timeout)
            await self._run_while_connected(scope, body, receive, reply)

    async def _run_while_connected(self, scope: Scope, body: bytes, receive: Receive, reply: _Reply) -> None:
        context_of(scope).stopwatch.enter("prepare")
        unread: list[Message] = [{"type": "http.request", "body": body}]
        departure = asyncio.ensure_future(_departure(receive))

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(departure)

        handler = asyncio.ensure_future(self._app(scope, replay, reply))
        try:
            while not (handler.done() or departure.done()):
                patience = self._settings.timeout - (time.monotonic() - (reply.blocked_since or time.monotonic()))
                if patience <= 0:
                    break
                await asyncio.wait([handler, departure], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        finally:
            departure.cancel()
            handler.cancel()
        if handler.done():
            handler.result()

    def _report(self, scope: Scope, context: RequestContext, reply: _Reply) -> None:
        status = reply.status if reply.status and reply.complete else _CLIENT_LEFT
        seconds = context.stopwatch.seconds()
        self._state.metrics.count_request(route_of(scope), status, sum(seconds.values()))
        log_request(scope, context, status, seconds)
