"""Follows one reply, and says which tokens may come next and which must.

A reply may open with reasoning, which is free but for its budget. The answer follows. A grammar covers all of the
answer or, if it has triggers, the rest of it from the start of the first trigger.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from slotwise.slots.llama.grammars.speller import Speller
from slotwise.slots.llama.grammars.trial import check, forced_tokens

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Thinking:
    open: bytes
    close: bytes
    already_open: bool = False
    budget: int | None = None
    closing: bytes = b""  # written when the budget is spent; it ends with `close`


@dataclass(frozen=True, slots=True)
class Grammar:
    tokenizer: "LLTokenizer"
    matcher: "LLMatcher"
    triggers: tuple[bytes, ...] = ()
    opener: "LLMatcher | None" = None  # matches the tag that opens reasoning, if the reply may start with that instead


class Guide:
    def __init__(
        self, speller: Speller, end_tokens: frozenset[int], grammar: Grammar | None, thinking: Thinking | None
    ) -> None:
        self._speller = speller
        self._end_tokens = end_tokens
        self._grammar = grammar
        self._thinking = thinking
        self._binding = grammar is not None and not grammar.triggers
        self._seen = b""  # the latest text, in which a tag or trigger may have begun
        self._spent = 0
        self._budget = thinking.budget if thinking else None
        self._told_to_answer = threading.Event()
        self._matchers: list[LLMatcher] = []  # a token must suit one of these, if there are any
        self._read: Callable[[int], bool]  # the present state
        if thinking is None:
            self._answer(b"")
        elif thinking.already_open:
            self._read = self._read_reasoning
        else:
            self._read = self._read_opening
            if grammar and grammar.opener:
                self._matchers = [grammar.opener.deep_copy(), grammar.matcher.deep_copy()]

    def mask(self) -> Mask | None:
        """Which tokens may come next, or None for any."""
        mask: Mask | None = None
        for matcher in self._matchers:
            allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(self._speller.pieces)] != 0
            check(matcher)
            mask = allowed if mask is None else mask | allowed
        return mask

    def accept(self, token: int) -> bool:
        """Move past a token, or refuse it and stay. A mask cannot foresee what a token holds beyond a tag."""
        return self._read(token)

    def end_reasoning(self) -> bool:
        """Spend the reasoning budget now; any thread may call this. False if there is no reasoning left to end."""
        self._told_to_answer.set()
        return self._read in (self._read_opening, self._read_reasoning)

    def forced(self) -> list[int]:
        """Move past the tokens that must come next, and return them."""
        tokens = self._close_if_spent() if self._read == self._read_reasoning else []
        if self._read != self._read_grammar:
            return tokens
        (matcher,) = self._matchers
        if more := forced_tokens(matcher):
            matcher.consume_tokens(more)
            tokens += more
        check(matcher)
        if self._grammar and matcher.is_stopped():
            tokens.append(self._grammar.tokenizer.eos_token)
            self._free()
        return tokens

    def _read_opening(self, token: int) -> bool:
        assert self._thinking
        seen = self._seen + self._speller.pieces[token]
        start, tag = seen.lstrip(), self._thinking.open
        if start.startswith(tag):
            self._read, self._seen, self._matchers = self._read_reasoning, start[len(tag) :], []
            return True
        if token in self._end_tokens:  # the mask holds it only if the grammar is satisfied
            return self._free()
        if not tag.startswith(start) or (self._binding and start != seen):
            return self._answer(seen)
        self._seen = seen
        self._matchers = [matcher for matcher in self._matchers if matcher.try_consume_tokens([token])]
        return True

    def _read_reasoning(self, token: int) -> bool:
        assert self._thinking
        if token in self._end_tokens:
            return not self._binding and self._free()
        seen, tag = self._seen + self._speller.pieces[token], self._thinking.close
        if tag in seen:
            return self._answer(seen.partition(tag)[2])
        self._seen = seen[-max(len(tag), 4) :]
        self._spent += 1
        return True

    def _close_if_spent(self) -> list[int]:
        thinking = self._thinking
        if self._told_to_answer.is_set() and (self._budget is None or self._budget > self._spent):
            self._budget = self._spent
        if thinking is None or self._budget is None or self._spent < self._budget:
            return []
        if _inside_character(self._seen) and self._spent < self._budget + 3:
            return []
        self._answer(b"")
        return self._speller(thinking.closing)

    def _answer(self, text: bytes) -> bool:
        """Reasoning is over or was left out, and the answer starts with `text`."""
        if self._grammar is None:
            return self._free()
        if self._binding:
            return self._enforce(text)
        return self._watch(text)

    def _read_text(self, token: int) -> bool:
        return self._watch(self._seen + self._speller.pieces[token])

    def _watch(self, text: bytes) -> bool:
        assert self._grammar
        triggers = self._grammar.triggers
        if starts := [at for trigger in triggers if (at := text.find(trigger)) >= 0]:
            return self._enforce(text[min(starts) :])
        self._read, self._seen = self._read_text, text[-max(map(len, triggers)) :]
        return True

    def _enforce(self, text: bytes) -> bool:
        assert self._grammar
        matcher = self._grammar.matcher.deep_copy()
        tokens = self._grammar.tokenizer.tokenize_bytes(text) if text else []
        if matcher.try_consume_tokens(tokens) < len(tokens):
            return False
        self._read, self._matchers = self._read_grammar, [matcher]
        return True

    def _read_grammar(self, token: int) -> bool:
        if token in self._end_tokens:
            return self._free()
        self._matchers[0].consume_token(token)
        check(self._matchers[0])
        return True

    def _free(self) -> bool:
        self._read, self._matchers = (lambda _: True), []
        return True


def _inside_character(data: bytes) -> bool:
    try:
        data.lstrip(bytes(range(0x80, 0xC0))).decode()
    except UnicodeDecodeError:
        return True
    return False
