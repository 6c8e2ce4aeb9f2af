"""Keeps the engine thread's team of OpenMP workers the only lasting one, so that it spins at barriers."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def on_passing_thread(compute: Callable[[], T]) -> T:
    """Run and wait for work that calls the engine from outside the engine thread.

    A thread's workers live as long as it does. Once there are more workers than cores, even idle ones, libgomp
    sleeps at barriers instead of spinning, and every later step is slower.
    """
    with ThreadPoolExecutor(1, "passing") as thread:
        return thread.submit(compute).result()


@contextlib.contextmanager
def sleeping_at_barriers() -> Iterator[None]:
    """For while other work wants a core: two spinning workers that share one slow a step thirtyfold.

    libgomp has no switch for this, but an idle second team has that effect.
    """
    thread = ThreadPoolExecutor(1, "idle team")
    with contextlib.suppress(AttributeError):  # the engine was built without libgomp
        gomp = ctypes.CDLL(None)  # not by name, since a portable wheel's copy has a name of its own
        thread.submit(gomp.GOMP_parallel, gomp.omp_get_thread_num, None, 2, 0)
    try:
        yield
    finally:
        thread.shutdown(wait=False)
