"""JSON that is built as it is sent, so that a large reply neither holds up the event loop nor fills memory.

Any iterator in the content stands for an array, whose items are made only when their turn comes.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

T = TypeVar("T")

TURN_BYTES = 32 << 10  # built in one turn of the event loop
WHOLE_BYTES = 1 << 20  # a reply up to this size is sent at once, with its length
_RUN = 1024  # items


@dataclass(frozen=True)
class _Text:
    parts: Iterable[str]


def long_text(parts: Iterable[str]) -> object:
    """Stands for the string that the parts would join into."""
    return _Text(parts)


def runs(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _RUN] for start in range(0, len(items), _RUN))


def long_array(items: Sequence[T], convert: Callable[[T], object] = lambda item: item) -> Iterator[orjson.Fragment]:
    """Stands for an array of many small items. It is quicker than an iterator over them."""
    return (orjson.Fragment(orjson.dumps(list(map(convert, run)))[1:-1]) for run in runs(items))


def json_pieces(content: Any, before: bytes = b"", after: bytes = b"") -> Iterator[bytes]:
    try:
        whole = orjson.dumps(content, option=orjson.OPT_PASSTHROUGH_DATACLASS)
    except TypeError:  # some part of it has yet to be made
        if not isinstance(content, dict | list | Iterator | _Text):
            raise
    else:
        yield before + whole + after
        return
    if isinstance(content, _Text):
        yield before + b'"'
        yield from (orjson.dumps(part)[1:-1] for part in content.parts)
        yield b'"' + after
    elif isinstance(content, dict):
        for index, (key, value) in enumerate(content.items()):
            yield from json_pieces(value, (b"," if index else before + b"{") + orjson.dumps(key) + b":")
        yield b"}" + after
    else:
        yield before + b"["
        for index, item in enumerate(content):
            yield from json_pieces(item, b"," if index else b"")
        yield b"]" + after


def data_pieces(content: object) -> Iterator[bytes]:
    """One server-sent event."""
    return json_pieces(content, b"data: ", b"\n\n")


async def paced(pieces: Iterable[bytes]) -> AsyncGenerator[bytes, None]:
    """Joins small pieces, and lets other work run between the results."""
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        if (size := size + len(piece)) >= TURN_BYTES:
            yield b"".join(held)
            held, size = [], 0
            await asyncio.sleep(0)
    yield b"".join(held)


class LargeJson(Response):
    """Sent as it is built, so whatever could refuse the request must be checked beforehand."""

    def __init__(self, content: object) -> None:
        super().__init__()
        self._content = content

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        opening = bytearray()
        async with aclosing(paced(json_pieces(self._content))) as chunks:
            async for chunk in chunks:
                opening += chunk
                if len(opening) > WHOLE_BYTES:
                    break
            else:
                return await Response(bytes(opening), media_type="application/json")(scope, receive, send)
            headers = [(b"content-type", b"application/json")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": bytes(opening), "more_body": True})
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
