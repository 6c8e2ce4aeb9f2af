"""Keeps the engine thread's team of OpenMP workers the only lasting one."""

from collections.abc import Callable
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
