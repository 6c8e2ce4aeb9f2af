"""Ollama's conventions: lines of JSON, errors, names, times and durations."""

import math
import re
import time
from datetime import UTC, datetime
from typing import Annotated, Any, Self

import orjson
from fastapi import Depends, Request
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from slotwise.server.api.http.dialect import Dialect, Framing
from slotwise.server.errors import RequestError

VERSION = "0.12.11"  # clients choose features by this: it is Ollama's first with log-probabilities
LOAD_HEADER = "x-load-nanoseconds"  # from a router: how long the request waited for its model
SAMPLER_OPTIONS = (
    *("seed", "temperature", "top_k", "top_p", "min_p", "typical_p", "repeat_last_n", "repeat_penalty"),
    *("presence_penalty", "frequency_penalty", "mirostat", "mirostat_tau", "mirostat_eta"),
)

_ADDED = re.compile(r"^(?:https?://)?(?:hf|huggingface)\.co/|:latest$", re.IGNORECASE)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_AMOUNT = r"\d+(?:\.\d*)?|\.\d+"
_TERM = re.compile(rf"({_AMOUNT})({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"[+-]?(?:(?P<seconds>{_AMOUNT})|(?:{_TERM.pattern})+)")
_LONGEST_DURATION = 64  # characters
_YEAR = 365 * 86400


def line(content: dict[str, Any]) -> bytes:
    return orjson.dumps(content) + b"\n"


# Clients parse every line, so a stream has no keep-alive.
CONVENTIONS = Dialect((), lambda error: {"error": str(error)}, Framing(line, "application/x-ndjson", b""), ("/api/",))


class Clock:
    """Times a request, with its wait in a router."""

    def __init__(self, load: int) -> None:
        self._started, self._load = time.perf_counter_ns(), load

    @classmethod
    async def start(cls, request: Request) -> Self:
        return cls(int(request.headers.getlist(LOAD_HEADER)[-1]) if request.app.state.settings.behind_router else 0)

    def durations(self) -> dict[str, int]:
        return {"total_duration": self._load + time.perf_counter_ns() - self._started, "load_duration": self._load}


Timed = Annotated[Clock, Depends(Clock.start)]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def own_name(name: str) -> str:
    """A model's name without what Ollama adds to it: "hf.co/owner/repo:latest" is "owner/repo"."""
    return _ADDED.sub("", name)


def keep_alive_seconds(value: object) -> float | None:
    """From a number of seconds or a Go duration such as "1h30m". A negative one is for ever."""
    if value is None or value == "":
        return None
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = float(value)
    elif isinstance(value, str) and len(value) <= _LONGEST_DURATION and (match := _DURATION.fullmatch(value)):
        seconds = float(match["seconds"] or sum(float(n) * _SECONDS[unit] for n, unit in _TERM.findall(value)))
        seconds *= -1 if value.startswith("-") else 1
    else:
        raise RequestError('keep_alive: expected a number of seconds, or a duration such as "1h30m"')
    return seconds if 0 <= seconds < 100 * _YEAR else math.inf


def opening(model: str, chat: bool, text: str = "", **fields: Any) -> dict[str, Any]:
    """What every line of a reply has. A chat keeps the text and the `fields` inside a message."""
    said = {"message": {"role": "assistant", "content": text, **fields}} if chat else {"response": text, **fields}
    return {"model": model, "created_at": timestamp(time.time()), **said, "done": False}


def load_reply(model: str, chat: bool, keep_alive: float | None) -> dict[str, Any]:
    """The answer to a request without a prompt, which only loads or unloads its model."""
    return opening(model, chat) | {"done": True, "done_reason": "unload" if keep_alive == 0 else "load"}


class Greeting:
    """Pure ASGI middleware. Ollama's own clients ask for / to see that it runs; everyone else gets the page."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        asks = scope["type"] == "http" and scope["path"] == "/" and scope["method"] in ("GET", "HEAD")
        greeted = asks and Headers(scope=scope).get("user-agent", "").lower().startswith("ollama")
        await (PlainTextResponse("Ollama is running") if greeted else self._app)(scope, receive, send)
