"""Keeps long runs of like characters from crashing the engine's tokeniser.

Many vocabularies are split by std::regex, which recurses for each character of a match. A few tens of thousands of
letters or punctuation marks in a row overflow an ordinary stack, and some runs also take quadratic time.
"""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

SHORT_TEXT = 2048  # characters that any thread's stack can take
LONGEST_RUN = 1 << 16
_STACK_BYTES = 128 << 20  # a character takes about 320 bytes; only what is used becomes resident
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{LONGEST_RUN + 1},}}|(?<!\s)\s{{{LONGEST_RUN + 1},}}")

_starting = threading.Lock()


def pieces_of(text: str) -> Iterator[str]:
    """The text whole, but for cuts inside runs of spaces, or of anything else, longer than LONGEST_RUN."""
    start = 0
    for run in _LONG_RUN.finditer(text) if len(text) > LONGEST_RUN else ():
        for cut in range(run.start() + LONGEST_RUN, run.end(), LONGEST_RUN):
            yield text[start:cut]
            start = cut
    yield text[start:]


def on_deep_stack(work: Callable[[], T]) -> T:
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    with _starting:  # the size is a setting of the whole process
        usual = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=run, name="tokenize", daemon=True).start()
        finally:
            threading.stack_size(usual)
    return result.result()
