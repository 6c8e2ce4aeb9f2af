"""Compiles llguidance grammars for one vocabulary."""

import functools
import re
import threading
import time
from typing import TYPE_CHECKING

from slotwise.slots.llama.grammars.speller import Speller
from slotwise.slots.llama.models.vocabulary import Vocabulary
from slotwise.slots.request import SamplingError

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

_CACHED = 16
# Tokens of these shapes are allowed in bulk inside a JSON string. Building each holds the GIL, so there are few.
_SLICES = [r'[^"\\\x00-\x1F\x7F]{1,10}', r'[^"\\\x00-\x1F\x7F]+']
_COMPILE_SECONDS = 10
_ITEMS_IN_ROW = 20_000  # each optional property takes four
_LONGEST_FORCED = 16_384
_STACK_BYTES = 256 << 20  # reserved, not used: the compiler recurses through every reference
_sizing_stack = threading.Lock()
_DEAD_END = "NoExtension"


class GrammarError(SamplingError):
    """A grammar cannot be enforced."""


class _Source:
    """What llguidance asks of a tokeniser. Silent tokens are special to it, so no text can match them."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, speller: Speller, end: int) -> None:
        self.eos_token_id = end
        self.special_token_ids = [
            token for token, piece in enumerate(speller.pieces) if not piece or token in vocabulary.end_tokens
        ]
        self.tokens = vocabulary.pieces.copy()
        for token in self.special_token_ids:
            self.tokens[token] = self.tokens[token] or b"<unused%d>" % token
        self._speller = speller

    def __call__(self, data: bytes) -> list[int]:
        return self._speller(data)


class Compiler:
    def __init__(self, vocabulary: Vocabulary, speller: Speller) -> None:
        from llguidance import LLTokenizer, TokenizerWrapper  # a server that sees no grammar never loads it

        if not vocabulary.end_tokens:
            raise GrammarError("the model has no token that ends a reply")
        ends = sorted(vocabulary.end_tokens, key=lambda token: token != vocabulary.eos)
        source = TokenizerWrapper(_Source(vocabulary, speller, ends[0]))
        self.tokenizer = LLTokenizer(source, eos_token=ends, slices=_SLICES)
        self._started = functools.lru_cache(_CACHED)(self._start)

    def compile(self, lark: str) -> "LLMatcher":
        """A matcher at its start. It is shared: advance only a `deep_copy()`."""
        compilation = self._started(lark)
        compilation.join(max(0, compilation.deadline - time.monotonic()))
        if compilation.matcher is None:
            raise GrammarError(compilation.problem)
        return compilation.matcher

    def _start(self, lark: str) -> "_Compilation":
        compilation = _Compilation(self.tokenizer, lark)
        with _sizing_stack:
            usual = threading.stack_size(_STACK_BYTES)
            try:
                compilation.start()
            finally:
                threading.stack_size(usual)
        return compilation


class _Compilation(threading.Thread):
    """Runs without the GIL. It cannot be interrupted, but nobody waits for it past its deadline."""

    def __init__(self, tokenizer: "LLTokenizer", lark: str) -> None:
        super().__init__(name="grammar", daemon=True)
        self._tokenizer = tokenizer
        self._lark = lark
        self.deadline = time.monotonic() + _COMPILE_SECONDS
        self.matcher: LLMatcher | None = None
        self.problem = f"it did not compile within {_COMPILE_SECONDS} seconds"

    def run(self) -> None:
        from llguidance import LLMatcher, LLParserLimits

        limits = LLParserLimits(max_items_in_row=_ITEMS_IN_ROW, verbose_errors=False)
        matcher = LLMatcher(self._tokenizer, self._lark, log_level=0, limits=limits)
        try:
            check(matcher)
            matcher.compute_bitmask()  # some faults show only now
            forced_tokens(matcher)
            check(matcher)
            self.matcher = matcher
        except GrammarError as error:
            self.problem = str(error)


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
