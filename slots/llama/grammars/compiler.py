"""Compiles llguidance grammars for one vocabulary."""

import functools
import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from slotwise.slots.llama.grammars.speller import Speller
from slotwise.slots.llama.grammars.trial import STACK_BYTES, GrammarError, check, forced_tokens, start_matcher, try_out
from slotwise.slots.llama.models.vocabulary import Vocabulary
from slotwise.slots.worker import TooCostly, Worker

if TYPE_CHECKING:
    from llguidance import LLMatcher

__all__ = ["Compiler", "GrammarError", "check", "forced_tokens"]

_CACHED = 16
# Tokens of these shapes are allowed in bulk inside a JSON string. Building each holds the GIL, so there are few.
_SLICES = [r'[^"\\\x00-\x1F\x7F]{1,10}', r'[^"\\\x00-\x1F\x7F]+']
_COMPILE_SECONDS = 3
_COMPILE_BYTES = 256 << 20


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


@dataclass(slots=True)
class _Compilation:
    running: threading.Lock = field(default_factory=threading.Lock)  # if its caller leaves, the next takes over
    matcher: "LLMatcher | None" = None
    problem: str = ""


class Compiler:
    def __init__(self, vocabulary: Vocabulary, speller: Speller) -> None:
        from llguidance import LLTokenizer, TokenizerWrapper  # a server that sees no grammar never loads it

        if not vocabulary.end_tokens:
            raise GrammarError("the model has no token that ends a reply")
        self._worker = Worker(STACK_BYTES + _COMPILE_BYTES)
        self._worker.start("llguidance", try_out.__module__)  # while the tokeniser is built
        ends = sorted(vocabulary.end_tokens, key=lambda token: token != vocabulary.eos)
        source = TokenizerWrapper(_Source(vocabulary, speller, ends[0]))
        self.tokenizer = LLTokenizer(source, eos_token=ends, slices=_SLICES)
        self._compilation = functools.lru_cache(_CACHED)(lambda _: _Compilation())

    def compile(self, lark: str) -> "LLMatcher":
        """A matcher at its start. It is shared: advance only a `deep_copy()`."""
        compilation = self._compilation(lark)
        with compilation.running:
            if compilation.matcher is None and not compilation.problem:
                try:
                    self._worker.call(try_out, lark, seconds=_COMPILE_SECONDS)
                    compilation.matcher = start_matcher(self.tokenizer, lark)
                except TooCostly as error:
                    compilation.problem = f"it is too large: to compile, {error}"
                except GrammarError as error:
                    compilation.problem = str(error)
        if compilation.matcher is None:
            raise GrammarError(compilation.problem)
        return compilation.matcher
