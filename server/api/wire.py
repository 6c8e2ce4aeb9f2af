"""What every dialect shares: JSON in and out, event streams, and the way to the runtime."""

import secrets
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, model_validator
from starlette.types import Receive, Scope, Send

from slotwise.server.api.failures import ErrorReply, describe
from slotwise.server.errors import RequestError
from slotwise.server.runtime import Runtime

Json = dict[str, Any]


class Body(BaseModel):
    """A JSON object in a request. As in llama-server, null means absent and unknown keys are passed over."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


class _StrictJsonRequest(Request):
    async def json(self) -> Any:
        # Unlike the standard parser, orjson refuses NaN and lone surrogates.
        return orjson.loads(await self.body())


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


class EventStream(Response):
    """Sends ready-made frames. The status waits for the first, so that an early failure is still an HTTP error."""

    media_type = "text/event-stream"

    def __init__(
        self, frames: AsyncGenerator[bytes, None], error_frame: Callable[[RequestError], bytes] = _error_frame
    ) -> None:
        self._frames = frames
        self._error_frame = error_frame
        self.status_code = 200
        self.background = None
        self.init_headers({"cache-control": "no-cache", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._frames) as frames:
            first = await anext(frames)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            last = b""
            try:
                async for frame in frames:
                    if frame:
                        await send({"type": "http.response.body", "body": frame, "more_body": True})
            except Exception as error:
                last = self._error_frame(describe(error))
            await send({"type": "http.response.body", "body": last})
