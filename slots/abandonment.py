"""Tells work on another thread that no one is waiting for it any more."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")

_caller_left: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("caller_left", default=None)


class Abandoned(BaseException):
    """Like asyncio's CancelledError, it passes `except Exception`."""


def stop_if_abandoned() -> None:
    """Call this between the pieces of long work. It does nothing outside `run_abandonable`."""
    if (left := _caller_left.get()) and left.is_set():
        raise Abandoned


async def run_abandonable(
    threads: Executor, work: Callable[..., T], *arguments: Any, when_over: Callable[[Future[T]], object] | None = None
) -> T:
    """Run `work` on a thread. If the caller is cancelled, the work stops at its next `stop_if_abandoned`."""
    left, context = threading.Event(), contextvars.copy_context()
    context.run(_caller_left.set, left)
    running = threads.submit(context.run, work, *arguments)
    if when_over:
        running.add_done_callback(when_over)
    try:
        return await asyncio.wrap_future(running)
    finally:
        left.set()
