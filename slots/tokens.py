"""One container for prompts and for the contents of a KV sequence."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

MEDIA = -1  # stands in for each cell of a media span


@dataclass(frozen=True, slots=True)
class Media:
    """An image, say. It fills `cells` KV cells but may advance the position by a different amount."""

    digest: bytes
    cells: int
    positions: int
    content: object = field(default=None, compare=False)


class TokenCache:
    """Tokens and media spans. Lengths and indices count KV cells; positions are always derived."""

    __slots__ = ("media", "tokens")

    def __init__(self, tokens: Iterable[int] = (), media: dict[int, Media] | None = None) -> None:
        self.tokens = array("i", tokens)
        self.media = media or {}  # by the index of the span's first cell, in order

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TokenCache) and (self.tokens, self.media) == (other.tokens, other.media)

    def __repr__(self) -> str:
        return f"TokenCache({self.tokens.tolist()}, {self.media})"

    @property
    def pos_next(self) -> int:
        return self.position(len(self.tokens))

    def position(self, index: int) -> int:
        """The position of the cell at `index`, which must not lie inside a media span."""
        return index + sum(m.positions - m.cells for start, m in self.media.items() if start < index)

    def floor(self, index: int) -> int:
        """The nearest index at or before `index` that splits no media span."""
        return next((start for start, m in self.media.items() if start < index < start + m.cells), index)

    def ceil(self, index: int) -> int:
        """The nearest index at or after `index` that splits no media span."""
        start = self.floor(index)
        return index if start == index else start + self.media[start].cells

    def common_prefix(self, other: TokenCache, limit: int) -> int:
        """How many leading cells, up to `limit`, hold the same content in both."""
        length = min(len(self), len(other), limit)
        if length <= 0:
            return 0
        differs = np.frombuffer(self.tokens, np.int32, length) != np.frombuffer(other.tokens, np.int32, length)
        first = int(differs.argmax())
        if differs[first]:
            length = first
        for start, media in self.media.items():
            if start < length and other.media.get(start) != media:
                return start
        return self.floor(length)

    def slice(self, start: int, end: int) -> TokenCache:
        media = {at - start: m for at, m in self.media.items() if start <= at < end}
        return TokenCache(self.tokens[start:end], media)

    def copy(self) -> TokenCache:
        return self.slice(0, len(self))

    def extend(self, other: TokenCache) -> None:
        for start, media in other.media.items():
            self.media[start + len(self.tokens)] = media
        self.tokens.extend(other.tokens)

    def append_media(self, media: Media) -> None:
        self.extend(TokenCache([MEDIA] * media.cells, {0: media}))

    def remove(self, start: int, end: int) -> None:
        """Take out the cells from `start` to `end` and close the gap."""
        del self.tokens[start:end]
        self.media = {
            at if at < start else at - (end - start): media for at, media in self.media.items() if not start <= at < end
        }

    def forget_content(self) -> None:
        """Keep only what identifies each media span: the pixels are large, and the cells exist."""
        self.media = {start: replace(media, content=None) for start, media in self.media.items()}
