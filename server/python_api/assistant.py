"""A loaded model for code that blocks: the terminal modes, and scripts."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Coroutine, Generator, Sequence
from typing import Any, Self, TypeVar

from slotwise.server.conversation import Conversation, Message
from slotwise.server.flags.table import Settings
from slotwise.server.runtime import open_runtime
from slotwise.server.tasks import generate
from slotwise.server.tasks.generate import Event, Generation, Options, Reply

T = TypeVar("T")
Chat = str | Sequence[Message] | Conversation  # a string is one message from the user


class Assistant:
    """Creating one loads the model. Calls from several threads share batches and prefixes, as requests do.

    The event loop has a thread of its own, so Ctrl-C interrupts only the caller.
    """

    def __init__(self, settings: Settings) -> None:
        self._loop = asyncio.new_event_loop()
        self._opened = contextlib.AsyncExitStack()
        threading.Thread(target=self._run_loop, name="scheduler", daemon=True).start()
        try:
            self.runtime = self.wait(self._opened.enter_async_context(open_runtime(settings)))
        except BaseException:
            self._loop.call_soon_threadsafe(self._loop.stop)
            raise

    def reply(self, chat: Chat, options: Options | None = None, *, raw: bool = False) -> Reply:
        """The first choice, whole. With `raw`, a string is continued as it stands, without the chat template."""
        return self.wait(self.wait(self._generation(chat, options, raw)).replies())[0]

    def stream(self, chat: Chat, options: Options | None = None, *, raw: bool = False) -> Generator[Event, None, None]:
        """The reply's events as they happen. Closing the generator stops it."""
        events: queue.SimpleQueue[list[Event] | None] = queue.SimpleQueue()

        async def forward() -> None:
            async with contextlib.aclosing((await self._generation(chat, options, raw)).events()) as batches:
                async for batch in batches:
                    events.put(batch)

        forwarding = asyncio.run_coroutine_threadsafe(forward(), self._loop)
        forwarding.add_done_callback(lambda _: events.put(None))
        try:
            while (batch := events.get()) is not None:
                yield from batch
            forwarding.result()
        finally:
            forwarding.cancel()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run any task of slotwise.server.tasks on the runtime's loop."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        if not self._loop.is_closed():
            self.wait(self._opened.aclose())
            self._loop.call_soon_threadsafe(self._loop.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _generation(self, chat: Chat, options: Options | None, raw: bool) -> Generation:
        if raw:
            if not isinstance(chat, str):
                raise TypeError("a raw prompt is a string")
            return await generate.complete(self.runtime, [[chat]], options or Options())
        if not isinstance(chat, Conversation):
            chat = Conversation([user_message(chat)] if isinstance(chat, str) else list(chat))
        return await generate.chat(self.runtime, chat, options or Options())

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # cancels what is left, and closes the loop
            runner.get_loop().run_forever()


def user_message(text: str) -> Message:
    """Bytes that are not UTF-8 reach Python as lone surrogates, which templates keep for their own marks."""
    return Message("user", text.encode(errors="replace").decode())
