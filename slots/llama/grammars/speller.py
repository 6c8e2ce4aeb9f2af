"""Tokens for text that a reply is forced to contain."""

import functools
import re
from collections.abc import Sequence

from slotwise.slots.llama.models.vocabulary import Vocabulary


class Speller:
    """Spells text the way the model would, with a marker as its own token."""

    def __init__(self, vocabulary: Vocabulary, markers: frozenset[str]) -> None:
        self._vocabulary = vocabulary
        self._markers = {text: token.id for text, token in vocabulary.special.items() if text in markers}
        longest_first = sorted(self._markers, key=len, reverse=True)
        self._marker = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._newline = vocabulary.tokenize("\n")
        self.pieces = vocabulary.plain_pieces.copy()  # as replies show them, and the markers too
        for text, token in list(self._markers.items()):
            if token in vocabulary.end_tokens:
                del self._markers[text]
            else:
                self.pieces[token] = vocabulary.pieces[token]

    def __call__(self, data: bytes) -> list[int]:
        tokens: list[int] = []
        for text in self._marker.split(data.decode()):
            tokens += [self._markers[text]] if text in self._markers else self._plain(text)
        return tokens

    def _plain(self, text: str) -> list[int]:
        data = text.encode()
        tokens = self._vocabulary.tokenize(text)
        if not self._spells(tokens, data):  # some tokenisers put a space first
            tokens = self._vocabulary.tokenize("\n" + text)[len(self._newline) :]
        if not self._spells(tokens, data):  # and some normalise
            tokens = [self._bytes[byte] for byte in data if byte in self._bytes]
        return tokens

    def _spells(self, tokens: Sequence[int], data: bytes) -> bool:
        ends = self._vocabulary.end_tokens
        return ends.isdisjoint(tokens) and b"".join(self.pieces[token] for token in tokens) == data

    @functools.cached_property
    def _bytes(self) -> dict[int, int]:
        return {piece[0]: token for token, piece in enumerate(self.pieces) if len(piece) == 1}
