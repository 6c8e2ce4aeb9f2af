"""What every dialect shares: JSON in and out, event streams, and the way to the runtime."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, GetCoreSchemaHandler, model_validator
from starlette.types import Receive, Scope, Send

from slotwise.server.api.http.body import parse_json
from slotwise.server.api.http.errors import ErrorReply, describe
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime

Json = dict[str, Any]


def _stop_at_first_bad_item(node: Any) -> None:
    """Or a list of a million wrong items would take gigabytes to describe."""
    if isinstance(node, dict):
        if "items_schema" in node or "values_schema" in node:
            node["fail_fast"] = True
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        _stop_at_first_bad_item(child)


class Body(BaseModel):
    """A JSON object in a request. As in llama-server, null means absent and unknown keys are passed over."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler, /) -> Any:
        schema = handler(source)
        _stop_at_first_bad_item(handler.resolve_ref_schema(schema))
        return schema


class _StrictJsonRequest(Request):
    async def json(self) -> Any:
        return parse_json(await self.body())


class _StrictJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            return await handle(_StrictJsonRequest(request.scope, request.receive))

        return handle_strictly


def new_router(tag: str) -> APIRouter:
    refusal: Json = {"model": ErrorReply, "description": "The request was refused"}
    return APIRouter(tags=[tag], route_class=_StrictJsonRoute, responses={"4XX": refusal})


async def _loaded_runtime(request: Request) -> Runtime:
    runtime: Runtime | None = request.app.state.runtime
    if request.app.state.stopping:
        raise RequestError("The server is shutting down", 503, "unavailable_error")
    if runtime is None:
        raise RequestError("Loading model", 503, "unavailable_error")
    return runtime


Loaded = Annotated[Runtime, Depends(_loaded_runtime)]


async def _owner(request: Request) -> str:
    """Stands for the caller's API key. Nothing cached or stored passes from one owner to another."""
    return str(request.scope.get("slotwise.owner", ""))


Owner = Annotated[str, Depends(_owner)]


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def json_reply(content: object) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")


def data_frame(content: object) -> bytes:
    return b"data: " + orjson.dumps(content) + b"\n\n"


def _error_frame(error: RequestError) -> bytes:
    return data_frame({"error": error.as_json()})


ERROR_SHAPES: dict[str, Callable[[RequestError], object]] = {}


def error_shape(path_prefix: str, shape: Callable[[RequestError], object]) -> None:
    """Give the errors under a path the body that its clients expect."""
    ERROR_SHAPES[path_prefix] = shape


def error_reply(path: str, error: RequestError) -> Response:
    shape = next((shape for prefix, shape in ERROR_SHAPES.items() if path.startswith(prefix)), None)
    headers = {"retry-after": "1"} if error.status in (429, 503) else None
    body = shape(error) if shape else {"error": error.as_json()}
    return Response(orjson.dumps(body), error.status, headers, "application/json")


class EventStream(Response):
    """Sends ready-made frames. The status waits for the first, so that an early failure is still an HTTP error."""

    media_type = "text/event-stream"

    def __init__(
        self, frames: AsyncGenerator[bytes, None], error_frame: Callable[[RequestError], bytes] = _error_frame
    ) -> None:
        self._frames = frames
        self._error_frame = error_frame
        self._started = False
        self._last_sent = time.monotonic()
        self.status_code = 200
        self.background = None
        self.init_headers({"cache-control": "no-cache", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pinging = asyncio.create_task(self._ping(send, scope["app"].state.settings.sse_ping_interval))
        last = b""
        try:
            async with aclosing(self._frames) as frames:
                async for frame in frames:
                    if frame:
                        await self._send(send, frame)
        except Exception as error:
            if not self._started:
                raise
            last = self._error_frame(describe(error))
        finally:
            pinging.cancel()
        await self._send(send, last, more=False)

    async def _send(self, send: Send, data: bytes, more: bool = True) -> None:
        self._last_sent = time.monotonic()
        if not self._started:
            self._started = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": data, "more_body": more})

    async def _ping(self, send: Send, interval: int) -> None:
        """Keeps proxies from closing a stream that waits in the queue, or for a long prompt."""
        while interval > 0:
            await asyncio.sleep(self._last_sent + interval - time.monotonic())
            if time.monotonic() - self._last_sent >= interval:
                await self._send(send, b":\n\n")
