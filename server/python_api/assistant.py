"""A loaded model for scripts, async programs and the terminal modes."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

from slotwise.server.conversation import IMAGE_MARK, Conversation, Message, Tool
from slotwise.server.decisions.questions import Verdict
from slotwise.server.errors import RequestError
from slotwise.server.flags.table import Settings
from slotwise.server.python_api.loop_thread import LoopThread
from slotwise.server.runtime import open_runtime
from slotwise.server.tasks import generate
from slotwise.server.tasks.embed import Embeddings
from slotwise.server.tasks.generate import Event, Generation, Options, Reply
from slotwise.server.tasks.refusals import scheduler_refusal
from slotwise.server.tasks.rerank import Ranking

if TYPE_CHECKING:
    from fastapi import FastAPI
    from starlette.types import ASGIApp

    from slotwise.server.python_api.plain_requests import PlainRequests

T = TypeVar("T")
Fields = Mapping[str, Any]  # an object as the HTTP API takes it
Chat = str | Sequence[Message | Fields] | Conversation  # a string is one message from the user
Tools = Sequence[Tool | Fields]
Inputs = str | Sequence[str | Sequence[int] | Fields]
Images = Sequence[str | bytes]


class Assistant:
    """Creating one loads the model. Each call blocks, and has an async twin whose name starts with "a".

    Calls from any threads and event loops share batches and prefixes, as HTTP requests do.
    """

    def __init__(self, settings: Settings) -> None:
        self._thread = LoopThread()
        self._opened = contextlib.AsyncExitStack()
        self._app: FastAPI | None = None
        self._plain: PlainRequests | None = None
        self._closing = threading.Lock()
        try:
            self.runtime = self.wait(self._opened.enter_async_context(open_runtime(settings)))
        except BaseException:
            self._thread.stop()
            raise

    def reply(self, chat: Chat, options: Options | None = None, *, raw: bool = False, tools: Tools = ()) -> Reply:
        """The first choice, whole. With `raw`, a string is continued as it stands, without the chat template."""
        return self.wait(self._reply(chat, options, raw, tools))

    async def areply(
        self, chat: Chat, options: Options | None = None, *, raw: bool = False, tools: Tools = ()
    ) -> Reply:
        return await self._call(self._reply(chat, options, raw, tools))

    def stream(
        self, chat: Chat, options: Options | None = None, *, raw: bool = False, tools: Tools = ()
    ) -> Generator[Event, None, None]:
        """The reply's events as they happen. Closing the generator stops it."""
        batches: queue.SimpleQueue[list[Event] | None] = queue.SimpleQueue()
        forwarding = self._forward(batches.put, chat, options, raw, tools)
        try:
            while (batch := batches.get()) is not None:
                yield from batch
            forwarding.result()
        finally:
            forwarding.cancel()

    async def astream(
        self, chat: Chat, options: Options | None = None, *, raw: bool = False, tools: Tools = ()
    ) -> AsyncGenerator[Event, None]:
        batches: asyncio.Queue[list[Event] | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        forwarding = self._forward(
            lambda batch: loop.call_soon_threadsafe(batches.put_nowait, batch), chat, options, raw, tools
        )
        try:
            while (batch := await batches.get()) is not None:
                for event in batch:
                    yield event
            forwarding.result()
        finally:
            forwarding.cancel()

    def embed(self, inputs: Inputs, *, dimensions: int | None = None) -> Embeddings:
        """A vector for each input. A string is one input."""
        return self.wait(self._embed(inputs, dimensions))

    async def aembed(self, inputs: Inputs, *, dimensions: int | None = None) -> Embeddings:
        return await self._call(self._embed(inputs, dimensions))

    def rerank(self, query: str | Fields, documents: Sequence[str | Fields]) -> Ranking:
        return self.wait(self._rerank(query, documents))

    async def arerank(self, query: str | Fields, documents: Sequence[str | Fields]) -> Ranking:
        return await self._call(self._rerank(query, documents))

    def decide(self, state: object, questions: Mapping[str, Fields], *, images: Images = ()) -> Verdict:
        """`state` and `questions` are as /v1/systemone takes them."""
        return self.wait(self._decide(state, questions, images))

    async def adecide(self, state: object, questions: Mapping[str, Fields], *, images: Images = ()) -> Verdict:
        return await self._call(self._decide(state, questions, images))

    def asgi_app(self) -> "ASGIApp":
        """The HTTP API and the web UI on this model, to serve or to mount in another program."""
        from slotwise.server.api.app import attach, check_flags, create_app

        if self._app is None:
            check_flags(self.runtime)
            self._app = create_app(self.runtime.settings)
            attach(self._app, self.runtime)
        return self._thread.host(self._app)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run any task of slotwise.server.tasks on the runtime's loop."""
        with _as_request_errors():
            return self._thread.wait(work)

    def close(self) -> None:
        with self._closing:
            if self._thread.stopped:
                return
            if self._app:
                self._app.state.stopping = True
            try:
                self.wait(self._opened.aclose())
            finally:
                self._thread.stop()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, work: Coroutine[Any, Any, T]) -> T:
        with _as_request_errors():
            return await self._thread.call(work)

    async def _reply(self, chat: Chat, options: Options | None, raw: bool, tools: Tools) -> Reply:
        generation = await self._generation(chat, options, raw, tools)
        return (await generation.replies())[0]

    def _forward(
        self, put: Callable[[list[Event] | None], object], chat: Chat, options: Options | None, raw: bool, tools: Tools
    ) -> Future[None]:
        """Start a reply whose events go to `put`, followed by None."""

        async def forward() -> None:
            with _as_request_errors():
                generation = await self._generation(chat, options, raw, tools)
                async with contextlib.aclosing(generation.events()) as batches:
                    async for batch in batches:
                        put(batch)

        forwarding = self._thread.start(forward())
        forwarding.add_done_callback(lambda _: put(None))
        return forwarding

    async def _generation(self, chat: Chat, options: Options | None, raw: bool, tools: Tools) -> Generation:
        checked = Options() if options is None else (await self._plain_requests()).options(options)
        if raw:
            if not isinstance(chat, str) or tools:
                raise TypeError("a raw prompt is a string, and has no tools")
            return await generate.complete(self.runtime, [[chat]], checked)
        return await generate.chat(self.runtime, await self._conversation(chat, tools), checked)

    async def _conversation(self, chat: Chat, tools: Tools) -> Conversation:
        if isinstance(chat, Mapping | Message):
            raise TypeError("a chat is a string or a list of messages, and not one message")
        if not isinstance(chat, Conversation):
            items: list[Any] = [user_message(chat)] if isinstance(chat, str) else list(chat)
            chat = Conversation(items)
        offered: tuple[Any, ...] = (*chat.tools, *(tools or ()))
        chat = replace(chat, tools=offered)
        if not all(isinstance(item, Message | Tool) for item in (*chat.messages, *chat.tools)):
            chat = await (await self._plain_requests()).conversation(chat)
        if not chat.messages:
            raise RequestError("the conversation has no messages")
        return replace(chat, messages=[_with_image_marks(message) for message in chat.messages])

    async def _embed(self, inputs: Inputs, dimensions: int | None) -> Embeddings:
        return await (await self._plain_requests()).embed(inputs, dimensions)

    async def _rerank(self, query: str | Fields, documents: Sequence[str | Fields]) -> Ranking:
        return await (await self._plain_requests()).rank(query, documents)

    async def _decide(self, state: object, questions: Mapping[str, Fields], images: Images) -> Verdict:
        return await (await self._plain_requests()).decide(state, questions, images)

    async def _plain_requests(self) -> "PlainRequests":
        """It imports FastAPI, which the terminal modes do not need, and which is too slow for the event loop."""

        def create() -> "PlainRequests":
            from slotwise.server.python_api.plain_requests import PlainRequests

            return PlainRequests(self.runtime)

        if self._plain is None:
            self._plain = await self.runtime.prepare(create)
        return self._plain


def _with_image_marks(message: Message) -> Message:
    """Images that the text gives no place go before it."""
    unplaced = len(message.images) - message.content.count(IMAGE_MARK)
    return replace(message, content=IMAGE_MARK * unplaced + message.content)


@contextlib.contextmanager
def _as_request_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if refusal := scheduler_refusal(error):
            raise refusal from None
        raise


def user_message(text: str) -> Message:
    """Bytes that are not UTF-8 reach Python as lone surrogates, which templates keep for their own marks."""
    return Message("user", text.encode(errors="replace").decode())
