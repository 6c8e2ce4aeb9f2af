"""Keeps long texts from crashing or stalling the engine's tokeniser.

Many vocabularies are split by std::regex, which recurses for each character of a match. A few tens of thousands of
letters or punctuation marks in a row overflow an ordinary stack, and some runs also take quadratic time. So does
the search for special tokens, in their number.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import groupby, islice
from typing import TypeVar

T = TypeVar("T")

SHORT_TEXT = 2048  # characters that any thread's stack can take
LONGEST_RUN = 1 << 16
_STACK_BYTES = 128 << 20  # a character takes about 320 bytes; only what is used becomes resident
MOST_SPECIAL = 256  # tokens in one piece
_NOTHING = re.compile("(?!)")
_LAST_WORD_BREAK = re.compile(r".*[^\W\d_](?= [^\W\d_])|.*\S\n(?=\w)|.*\S(?= )", re.DOTALL)

_starting = threading.Lock()


def any_of(texts: Iterable[str]) -> str:
    """A pattern for the longest of these texts. It branches like a trie, so thousands cost no more than a few."""
    ordered = sorted(set(texts))
    if len(ordered) < 2:
        return re.escape(ordered[0]) if ordered else _NOTHING.pattern
    groups = groupby(filter(None, ordered), lambda text: text[0])
    branches = "|".join(re.escape(first) + any_of(text[1:] for text in group) for first, group in groups)
    return f"(?:{branches})" if ordered[0] else f"(?:{branches})?"


def pieces_of(text: str, special: re.Pattern[str] = _NOTHING) -> Iterator[str]:
    """Cuts where no token is likely to cross: after a special token, or else between words, or else anywhere."""
    start = 0
    while start < len(text):
        end = start + LONGEST_RUN
        found = list(islice(special.finditer(text, start, end), MOST_SPECIAL))
        if len(found) == MOST_SPECIAL or end < len(text):
            whole = [match for match in found if match.end() < end]
            cut = whole[-1] if whole else _LAST_WORD_BREAK.match(text, start, end)
            end = cut.end() if cut else end
        yield text[start:end]
        start = end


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
