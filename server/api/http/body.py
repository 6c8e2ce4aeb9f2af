"""Reads request bodies, within limits."""

import asyncio
import re
import sys
from typing import Any

import numpy as np
import orjson
from starlette.types import Receive

from slotwise.server.errors import RequestError
from slotwise.slots.client import current_client

MAX_BODY_BYTES = 64 << 20  # as sent, and again once unpacked
LARGE_BODY_BYTES = 1 << 20
MAX_JSON_DEPTH = 128
MAX_JSON_VALUES = 2_000_000  # parsing multiplies a body of tiny values many times over
MAX_JSON_OBJECTS = 100_000  # each may be validated as a model
MAX_JSON_KEYS = 400_000  # building or copying one dictionary holds the GIL throughout


class ClientLeft(Exception):
    pass


def _too_large(what: str) -> RequestError:
    return RequestError(f"the {what} is larger than the limit of {MAX_BODY_BYTES >> 20} MiB", 413)


async def read_body(receive: Receive, headers: dict[bytes, bytes], patience: float) -> bytes:
    if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
        raise _too_large("body")
    body, client = bytearray(), current_client()
    while True:
        try:
            async with asyncio.timeout(patience):
                message = await receive()
        except TimeoutError:
            raise RequestError(f"the body stopped arriving for {patience} seconds", 408) from None
        if message["type"] == "http.disconnect":
            raise ClientLeft
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            raise _too_large("body")
        await client.grow(len(message.get("body", b"")))
        if not message.get("more_body"):
            break
    encoding = headers.get(b"content-encoding", b"identity").decode("latin-1").lower()
    if encoding == "zstd":
        unpacked = await asyncio.to_thread(_unpack, body, LARGE_BODY_BYTES)
        if unpacked is None:  # it may be of any size, so first wait for the room
            await client.grow(MAX_BODY_BYTES)
            unpacked = await asyncio.to_thread(_unpack, body, MAX_BODY_BYTES)
            client.size -= MAX_BODY_BYTES
        if unpacked is None:
            raise _too_large("unpacked body")
        await client.grow(len(unpacked))
        return unpacked
    if encoding != "identity":
        raise RequestError(
            f"Content-Encoding {encoding!r} is not supported; use zstd, or send the body uncompressed", 415
        )
    return bytes(body)


def _unpack(data: bytearray, most: int) -> bytes | None:
    """None if it is larger than `most`."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    unpacker = zstd.ZstdDecompressor()
    try:
        body = unpacker.decompress(data, most + 1)
    except zstd.ZstdError as error:
        raise RequestError(f"the body is not valid zstd: {error}") from None
    if len(body) > most:
        return None
    if not unpacker.eof or unpacker.unused_data:
        raise RequestError("the body is not one whole zstd frame")
    return body


def parse_json(data: bytes) -> Any:
    """Unlike the standard parser, this refuses NaN and bodies built to exhaust it, and gives no lone surrogate."""
    if data.count(b"[") + data.count(b"{") > MAX_JSON_DEPTH or data.count(b",") >= MAX_JSON_KEYS:
        _check_structure(data)
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(_without_half_characters(data))


_SURROGATES = re.compile(rb"\\u[dD](?:[89abAB]..\\u[dD][c-fC-F]..|(?P<half>[89a-fA-F][0-9a-fA-F]{2}))")


def _without_half_characters(data: bytes) -> bytearray:
    """JavaScript cuts strings between the halves of an emoji. Each lone half becomes U+FFFD."""
    mended = bytearray(data)
    for match in _SURROGATES.finditer(data.replace(b"\\\\", b"  ")):  # an escaped backslash begins no escape
        if match["half"]:
            mended[match.start() : match.end()] = rb"\ufffd"
    return mended


_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},:"'))
_SLICE = 1 << 20


def _check_structure(data: bytes) -> None:
    marks = np.frombuffer(data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = depth = values = objects = keys = 0
    for start in range(0, len(marks), _SLICE):
        part = marks[start : start + _SLICE]
        quoted = quotes + np.cumsum(part == ord('"'))
        quotes, part = int(quoted[-1]), part[quoted % 2 == 0]
        opens = (part == ord("[")) | (part == ord("{"))
        closes = (part == ord("]")) | (part == ord("}"))
        values += int(opens.sum() + (part == ord(",")).sum())
        if (depth + np.cumsum(opens.astype(np.int8) - closes)).max(initial=0) > MAX_JSON_DEPTH:
            raise RequestError(f"the JSON is nested deeper than the limit of {MAX_JSON_DEPTH}")
        if values > MAX_JSON_VALUES:
            raise RequestError(f"the JSON holds more than the limit of {MAX_JSON_VALUES:,} values", 413)
        if (objects := objects + int((part == ord("{")).sum())) > MAX_JSON_OBJECTS:
            raise RequestError(f"the JSON holds more than the limit of {MAX_JSON_OBJECTS:,} objects", 413)
        if (keys := keys + int((part == ord(":")).sum())) > MAX_JSON_KEYS:
            raise RequestError(f"the JSON holds more than the limit of {MAX_JSON_KEYS:,} keys", 413)
        depth += int(opens.sum() - closes.sum())
