"""Tokenises rendered prompts so that only the template can produce control tokens."""

import re
from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import Any

from slotwise.slots.abandonment import stop_if_abandoned
from slotwise.slots.llama.models.long_text import any_of
from slotwise.slots.llama.models.vocabulary import Vocabulary

# A lone surrogate cannot arrive in a request, which makes it a mark that no client can forge.
_ESCAPE = "\udc00"
_STRIDE = 1 << 16  # characters searched in one call, which holds the GIL
_LONGEST_SPELLING = 1024


def _after_first_character_of(texts: Iterable[str]) -> re.Pattern[str]:
    groups = groupby(sorted(text for text in texts if len(text) > 1), lambda text: text[0])
    branches = (f"{re.escape(first)}(?={any_of(text[1:] for text in group)})" for first, group in groups)
    return re.compile("|".join(branches) or "(?!)")


def _escaped(text: str, pattern: re.Pattern[str]) -> str:
    if not pattern.search(text, 0, _STRIDE) and len(text) <= _STRIDE:
        return text
    pieces = []
    for start in range(0, len(text), _STRIDE):
        stop_if_abandoned()
        end = start + _STRIDE
        marks = (found.end() for found in pattern.finditer(text, start, end + _LONGEST_SPELLING) if found.start() < end)
        pieces.append(_ESCAPE.join(text[left:right] for left, right in pairwise((start, *marks, end))))
    return "".join(pieces)


class PromptTokenizer:
    """`escape` breaks up special-token text before a template sees it; `tokenize` restores it as text."""

    def __init__(self, vocabulary: Vocabulary, template_source: str) -> None:
        self.vocabulary = vocabulary
        special = vocabulary.special
        control = [text for text, token in special.items() if token.control]
        # Tags such as <think> are not control tokens, but the template gives them a meaning too.
        tags = [text for text in special if text[0] + text[-1] in ("<>", "[]") and text in template_source]
        self._control = _after_first_character_of(control)
        self._control_or_tag = _after_first_character_of({*control, *tags})
        self._newline = vocabulary.tokenize("\n")

    def escape(self, value: Any, tags: bool = False) -> Any:
        """A copy of a JSON value whose strings spell no control token, and optionally no tag."""
        if isinstance(value, str):
            return _escaped(value, self._control_or_tag if tags else self._control)
        if isinstance(value, list):
            return [self.escape(item, tags) for item in value]
        if isinstance(value, dict):
            return {self.escape(key, tags): self.escape(item, tags) for key, item in value.items()}
        return value

    def tokenize(self, text: str, add_bos: bool = True) -> list[int]:
        vocabulary = self.vocabulary
        tokens = self._tokenize_escaped(text) if _ESCAPE in text else vocabulary.tokenize(text, parse_special=True)
        if add_bos and vocabulary.adds_bos and tokens[:1] != [vocabulary.bos]:
            tokens.insert(0, vocabulary.bos)
        return tokens

    def _tokenize_escaped(self, text: str) -> list[int]:
        parts = self.vocabulary.special_pattern.split(text)  # text, token, text, ..., text
        specials = [self.vocabulary.special[part] for part in parts[1::2]]
        tokens: list[int] = []
        for before, plain, after in zip([None, *specials], parts[::2], [*specials, None], strict=True):
            plain = plain.lstrip() if before and before.strips_right else plain
            plain = plain.rstrip() if after and after.strips_left else plain
            tokens += self._tokenize_plain(plain)
            if after:
                tokens.append(after.id)
        return tokens

    def _tokenize_plain(self, text: str) -> list[int]:
        # The engine finds tags even in plain text, so those are handed over in two halves.
        first, *rest = text.split(_ESCAPE)
        runs = [[first]]
        for half in rest:
            if self._control.match(runs[-1][-1][-1:] + half):
                runs[-1].append(half)
            else:
                runs.append([half])
        tokens = self.vocabulary.tokenize("".join(runs[0]))
        for run in runs[1:]:
            tokens += self.continuation("".join(run))
        return tokens

    def continuation(self, text: str) -> list[int]:
        """Tokens for plain text that follows other text, without the space some tokenisers put first."""
        tokens = self.vocabulary.tokenize("\n" + text)
        if tokens[: len(self._newline)] == self._newline:
            return tokens[len(self._newline) :]
        return self.vocabulary.tokenize(text)


def unescape(text: str) -> str:
    return text.replace(_ESCAPE, "")
