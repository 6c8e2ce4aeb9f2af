"""Guesses that a reply will go on as some earlier text did."""

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable

_SIZES = (8, 4, 2)  # n-grams looked up, longest first
_COPYING = 5
_INDEXED_AT_ONCE = 1024  # so that a long prompt never delays a step
# Matches are trusted by their length. These are the classes, and what each is believed at first.
_MATCH_CLASSES = (3, 4, 6, 9, 16, 32, 64)
_FIRST_BELIEF = (0.2, 0.3, 0.4, 0.55, 0.75, 0.92, 0.97, 0.985)


class Corpus:
    """Tokens, and where each n-gram in them was last followed by something."""

    def __init__(self, tokens: Iterable[int], size: int | None, min_hits: int) -> None:
        self.tokens = array("i", tokens)
        self._sizes = (size,) if size else _SIZES
        self._min_hits = min_hits
        self._next: dict[int, int] = {}
        self._hits: Counter[int] = Counter()
        self._indexed = 0

    def find(self, text: "array[int]") -> tuple[int, int]:
        """(position, length) of a match with the end of `text`; the length is 0 if there is none."""
        self._index()
        for size in self._sizes:
            key = hash(tuple(text[-size:]))
            if key in self._next and (self._min_hits == 1 or self._hits[key] >= self._min_hits):
                position, length = self._next[key], size
                longest = min(position, len(text), _MATCH_CLASSES[-1])
                while length < longest and self.tokens[position - length - 1] == text[-length - 1]:
                    length += 1
                return position, length
        return 0, 0

    def _index(self) -> None:
        end = min(len(self.tokens), self._indexed + _INDEXED_AT_ONCE)
        for size in self._sizes if end > self._indexed else ():
            start = max(self._indexed, size)
            if end - start == 1:
                keys = [hash(tuple(self.tokens[start - size : start]))]
            else:
                columns = (self.tokens[start - back : max(0, end - back)] for back in range(size, 0, -1))
                keys = list(map(hash, zip(*columns, strict=True)))
            self._next.update(zip(keys, range(start, end), strict=True))
            if self._min_hits > 1:
                self._hits.update(keys)
        self._indexed = end


class Belief:
    """A running estimate of how often a kind of guess comes true."""

    __slots__ = ("_hits", "_memory", "_trials")

    def __init__(self, chance: float, weight: float, memory: float) -> None:
        self._hits, self._trials, self._memory = chance * weight, weight, memory

    @property
    def chance(self) -> float:
        return self._hits / self._trials

    def record(self, hit: bool) -> None:
        self._hits = self._hits * self._memory + hit
        self._trials = self._trials * self._memory + 1

    def for_one_reply(self) -> "Belief":
        """A copy that is quick to change its mind."""
        return Belief(self.chance, 6, 0.98)


def first_beliefs() -> list[Belief]:
    return [Belief(chance, 50, 0.998) for chance in _FIRST_BELIEF]


class Guesser:
    """Follows one reply. Every guess is scored, drafted or not, so learning the odds costs no step anything."""

    def __init__(self, own: Corpus, earlier: Corpus, general: list[Belief]) -> None:
        self.own = own
        self._earlier = earlier
        self._general = general
        self._beliefs = [belief.for_one_reply() for belief in general]
        self._source, self._position, self._match = own, 0, 0
        self.since_copying = 0  # tokens since the start, or since a match long enough to be worth a draft
        self._look_up()

    def follow(self, token: int) -> None:
        hit = self._match > 0 and self._source.tokens[self._position] == token
        if self._match:
            kind = bisect_right(_MATCH_CLASSES, self._match)
            self._beliefs[kind].record(hit)
            self._general[kind].record(hit)
        self.own.tokens.append(token)
        self._position, self._match = (self._position + 1, self._match + 1) if hit else (0, 0)
        if self._position >= len(self._source.tokens):
            self._match = 0
        if self._match < _SIZES[0]:
            self._look_up()
        self.since_copying = 0 if self._match >= _COPYING else self.since_copying + 1

    def _look_up(self) -> None:
        for corpus in (self.own, self._earlier):
            position, match = corpus.find(self.own.tokens)
            if match > self._match:
                self._source, self._position, self._match = corpus, position, match

    def guesses(self, count: int, least_chance: float) -> tuple[list[int], list[float]]:
        """Up to `count` tokens, and for each the chance that it and all before it are right."""
        tokens: list[int] = []
        chances: list[float] = []
        source, chance = self._source.tokens, 1.0
        for offset in range(count if self._match else 0):
            chance *= self._beliefs[bisect_right(_MATCH_CLASSES, self._match + offset)].chance
            beyond = self._position + offset - len(source)
            if chance < least_chance or (beyond >= 0 and self._source is not self.own):
                break
            token = source[beyond] if beyond < 0 else tokens[beyond]  # a repeat runs on into the draft itself
            if token < 0:
                break
            tokens.append(token)
            chances.append(chance)
        return tokens, chances
