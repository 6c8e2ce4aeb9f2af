"""What sets one API apart from the next: its routes, the shape of its errors, and the framing of its streams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import orjson
from fastapi import APIRouter, Response

from slotwise.server.errors import RequestError


def data_frame(content: object) -> bytes:
    return b"data: " + orjson.dumps(content) + b"\n\n"


def named_frame(event: dict[str, Any]) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event))


@dataclass(frozen=True, slots=True)
class Framing:
    frame: Callable[[dict[str, Any]], bytes]
    media_type: str = "text/event-stream; charset=utf-8"
    ping: bytes = b":\n\n"


DATA_EVENTS = Framing(data_frame)
NAMED_EVENTS = Framing(named_frame)


def _llama_server_error(error: RequestError) -> dict[str, Any]:
    return {"error": error.as_json()}


@dataclass(frozen=True, slots=True)
class Dialect:
    routers: Sequence[APIRouter] = ()
    error_body: Callable[[RequestError], dict[str, Any]] = _llama_server_error
    framing: Framing = DATA_EVENTS
    # A request may be refused before it is routed, so a dialect with its own errors or framing claims paths by prefix.
    prefixes: tuple[str, ...] = ()

    def error_reply(self, error: RequestError) -> Response:
        headers = {"retry-after": "1"} if error.status in (429, 503) else None
        return Response(orjson.dumps(self.error_body(error)), error.status, headers, "application/json")

    def error_frame(self, error: RequestError) -> bytes:
        return self.framing.frame(self.error_body(error))
