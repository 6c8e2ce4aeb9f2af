"""Starting a matcher, and trying that out first in a worker process: llguidance can be neither stopped nor capped.

The worker imports this module, so it imports nothing heavy.
"""

import functools
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from slotwise.slots.errors import SamplingError
from slotwise.slots.llama.grammars.pattern_size import most_optional_parts

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

MOST_OPTIONAL_PARTS = 4000  # in one pattern
STACK_BYTES = 256 << 20  # reserved, not used: the compiler recurses through every reference
_ITEMS_IN_ROW = 20_000  # each optional property takes four
_LONGEST_FORCED = 16_384
_DEAD_END = "NoExtension"
_sizing_stack = threading.Lock()


class GrammarError(SamplingError):
    """A grammar cannot be enforced."""


def try_out(lark: str) -> None:
    """Raises GrammarError as starting the grammar would, for a vocabulary of bytes."""
    from llguidance import LLTokenizer

    if most_optional_parts(lark) > MOST_OPTIONAL_PARTS:
        raise GrammarError(f"a pattern in it has more than the limit of {MOST_OPTIONAL_PARTS} optional parts")
    if "%json" not in lark:  # only GBNF names tokens
        lark = re.sub(r"<\[\^?[0-9,-]+\]>", "<[256]>", lark)
    _workers_thread().submit(_start, LLTokenizer("byte"), lark).result()


def start_matcher(tokenizer: "LLTokenizer", lark: str) -> "LLMatcher":
    with _thread_with_large_stack() as thread:
        return thread.submit(_start, tokenizer, lark).result()


def _start(tokenizer: "LLTokenizer", lark: str) -> "LLMatcher":
    from llguidance import LLMatcher, LLParserLimits

    limits = LLParserLimits(max_items_in_row=_ITEMS_IN_ROW, verbose_errors=False)
    matcher = LLMatcher(tokenizer, lark, log_level=0, limits=limits)
    check(matcher)
    matcher.compute_bitmask()  # some faults show only now
    forced_tokens(matcher)
    check(matcher)
    return matcher


def _thread_with_large_stack() -> ThreadPoolExecutor:
    thread = ThreadPoolExecutor(1, "grammar")
    with _sizing_stack:
        usual = threading.stack_size(STACK_BYTES)
        try:
            thread.submit(int)  # which starts it
        finally:
            threading.stack_size(usual)
    return thread


# A thread's stack is freed a moment after it is joined, and a worker's memory cap has room for only one.
_workers_thread = functools.cache(_thread_with_large_stack)


def forced_tokens(matcher: "LLMatcher") -> list[int]:
    if matcher.is_stopped():
        return []
    if len(matcher.compute_ff_bytes()) > _LONGEST_FORCED:
        raise GrammarError(f"it dictates more than {_LONGEST_FORCED} bytes in a row (does it require itself?)")
    return matcher.compute_ff_tokens()


def check(matcher: "LLMatcher") -> None:
    """Raise a matcher's error on one line, without its excerpt of the grammar, which the client never saw."""
    if not matcher.is_error():
        return
    error = matcher.get_error()
    if error.startswith(_DEAD_END):
        raise GrammarError("no text can satisfy it")
    error = re.split(r"\n +\d+ \| |\n<non-verbose", error)[0]
    error = re.sub(r"^at \d+\(\d+\): (failed to compile JSON schema: )?|\n *\^+|Enable 'coerce_one_of.*", "", error)
    raise GrammarError(" ".join(error.split())[:500])
