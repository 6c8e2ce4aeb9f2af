"""Responses that stream: a generation's frames, straight to the client or through a log that can be replayed."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from slotwise.server.api.http.context import RequestContext, context_of
from slotwise.server.errors import RequestError
from slotwise.server.tasks.generations import Generations, Write
from slotwise.server.tasks.output_log import OutputLog

MAX_CONVERSATION_ID = 256  # characters


class _Body:
    """The status waits for the first bytes, so that an early failure is still an HTTP error."""

    def __init__(self, send: Send, context: RequestContext) -> None:
        self._send, self._context = send, context
        media_type = context.dialect.framing.media_type
        self._headers = {"content-type": media_type, "cache-control": "no-cache", "x-accel-buffering": "no"}
        self.started = False

    async def write(self, data: bytes, more: bool = True) -> None:
        if not self.started:
            self.started = True
            await self._send({"type": "http.response.start", "status": 200, "headers": Headers(self._headers).raw})
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def copy(self, output: OutputLog, offset: int, error_frame: Callable[[RequestError], bytes]) -> None:
        try:
            async for data in output.follow(offset):
                await self.write(data)
        except RequestError as error:
            if not self.started:
                raise
            await self.write(error_frame(self._context.fail(error)))


class EventStream(Response):
    """Sends the ready-made frames of the request's generation. With X-Conversation-Id, it outlives the connection."""

    def __init__(
        self,
        frames: AsyncGenerator[bytes, None],
        error_frame: Callable[[RequestError], bytes] | None = None,
        ping_interval: int | None = None,
        ping_frame: Callable[[], bytes] | None = None,
    ) -> None:
        """A long frame may come in several pieces, of which only the last ends with a line break."""
        super().__init__()
        self._frames = frames
        self._error_frame = error_frame
        self._ping_interval = ping_interval
        self._ping_frame = ping_frame
        self._started = False
        self._between_frames = True
        self._last_written = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context, state = context_of(scope), scope["app"].state
        generations: Generations = state.generations
        assert context.generation
        body = _Body(send, context)
        interval = state.settings.sse_ping_interval if self._ping_interval is None else self._ping_interval
        produce = partial(self._produce, context, interval)
        if name := _conversation_id(scope):
            generations.run_detached(context.generation, name, produce)
            await body.copy(context.generation.output, 0, self._error_frame or context.dialect.error_frame)
        else:
            await generations.run(context.generation, produce, body.write)
        await body.write(b"", more=False)

    async def _produce(self, context: RequestContext, ping_interval: int, write: Write) -> None:
        dialect = context.dialect
        pinging = asyncio.create_task(self._ping(write, dialect.framing.ping, ping_interval))
        try:
            async with aclosing(self._frames) as frames:
                async for frame in frames:
                    if frame:
                        await self._write(write, frame)
        except Exception as error:
            if not self._started:
                raise context.fail(error) from None
            await write((self._error_frame or dialect.error_frame)(context.fail(error)))
        finally:
            pinging.cancel()

    async def _write(self, write: Write, data: bytes) -> None:
        self._started, self._between_frames = True, False
        await write(data)
        self._between_frames, self._last_written = data.endswith(b"\n"), time.monotonic()

    async def _ping(self, write: Write, ping: bytes, interval: int) -> None:
        """Keeps proxies from closing a stream that waits in the queue, or for a long prompt."""
        while interval > 0:
            await asyncio.sleep(self._last_written + interval - time.monotonic() if self._between_frames else interval)
            if self._between_frames and time.monotonic() - self._last_written >= interval:
                self._started, self._last_written = True, time.monotonic()
                await write(self._ping_frame() if self._ping_frame else ping)


class Replay(Response):
    """Sends a log from a byte offset, and then follows it to its end."""

    def __init__(self, output: OutputLog, offset: int) -> None:
        super().__init__()
        output.check_offset(offset)
        self._output, self._offset = output, offset

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = context_of(scope)
        body = _Body(send, context)
        await body.write(b"")
        await body.copy(self._output, self._offset, context.dialect.error_frame)
        await body.write(b"", more=False)


def _conversation_id(scope: Scope) -> str:
    """Read as UTF-8, as it will be when it comes back in a query or in JSON."""
    name: str = dict(scope["headers"]).get(b"x-conversation-id", b"").decode(errors="replace")
    if len(name) > MAX_CONVERSATION_ID:
        raise RequestError(f"X-Conversation-Id is longer than the limit of {MAX_CONVERSATION_ID} characters")
    return name
