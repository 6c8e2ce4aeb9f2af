"""An event loop on a thread of its own, so that a caller's blocking code or Ctrl-C never stalls the scheduler."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from slotwise.server.errors import RequestError

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self.stopped = False
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, name="scheduler", daemon=True).start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self.stopped:
            work.close()
            raise _closed()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = self.start(work)
        try:
            return future.result()
        finally:
            future.cancel()

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Await the work from another loop. Cancelling this cancels it."""
        return await asyncio.wrap_future(self.start(work))

    def host(self, app: "ASGIApp") -> "ASGIApp":
        """An app for any server, which runs `app` on this loop and the server's own callbacks on the server's."""

        async def hosted(scope: "Scope", receive: "Receive", send: "Send") -> None:
            if self.stopped:
                from slotwise.server.api.http.dialect import Dialect

                return await Dialect().error_reply(_closed())(scope, receive, send)
            server_loop = asyncio.get_running_loop()

            async def on_server(call: Callable[[], Awaitable[T]]) -> T:
                return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_awaited(call), server_loop))

            async def relay(message: "Message") -> None:
                await on_server(lambda: send(message))

            await self.call(_awaited(lambda: app(scope, lambda: on_server(receive), relay)))

        return hosted

    def stop(self) -> None:
        self.stopped = True
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # cancels what is left, and closes the loop
            runner.get_loop().run_forever()


async def _awaited(call: Callable[[], Awaitable[T]]) -> T:
    return await call()


def _closed() -> RequestError:
    return RequestError("the model has been closed", 503, "unavailable_error")
