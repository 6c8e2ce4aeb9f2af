"""Reads text that is still arriving, so that a parser can be written as if it had all of it.

A parser is a generator. It yields when it needs more text, and is resumed when some has come.
"""

import re
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

T = TypeVar("T")
Reading = Generator[None, None, T]
Emit = Callable[[str], None]

_SPACE = re.compile(r"\s*")


class Stops:
    """Texts to look for. The longest wins where several start at one place."""

    def __init__(self, texts: Iterable[str]) -> None:
        ordered = sorted({text for text in texts if text}, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, ordered)) or "(?!)")
        self._longest = len(ordered[0]) if ordered else 0
        self._beginnings = {text[:length] for text in ordered for length in range(1, len(text))}
        self._initial = re.compile("|".join({re.escape(text[0]) for text in ordered}) or "(?!)")

    def undecided(self, text: str, start: int) -> int:
        """From where the end of the text could still grow into a stop."""
        position = max(start, len(text) - self._longest)
        while found := self._initial.search(text, position):
            if text[found.start() :] in self._beginnings:
                return found.start()
            position = found.end()
        return len(text)


class Reader:
    def __init__(self) -> None:
        self._text = ""
        self._at = 0
        self.ended = False

    def add(self, text: str) -> None:
        self._text = self._text[self._at :] + text
        self._at = 0

    def take(self, length: int) -> str:
        text = self._text[self._at : self._at + length]
        self._at += len(text)
        return text

    def take_run(self, pattern: re.Pattern[str]) -> str:
        """Take what a pattern matches of the text that has come so far."""
        found = pattern.match(self._text, self._at)
        return self.take(len(found[0])) if found else ""

    def breaks_off_in(self, text: str) -> bool:
        """Whether all that will ever come is a beginning of this text."""
        return self.ended and text.startswith(self._text[self._at :])

    def peek(self, length: int = 1) -> Reading[str]:
        while len(self._text) - self._at < length and not self.ended:
            yield
        return self._text[self._at : self._at + length]

    def space(self) -> Reading[str]:
        """Take whitespace."""
        taken = []
        while True:
            taken.append(self.take_run(_SPACE))
            if self._at < len(self._text) or self.ended:
                return "".join(taken)
            yield

    def upcoming(self, stops: Stops) -> Reading[str]:
        """The stop that comes next, if one does. It is not taken."""
        while not self.ended and stops.undecided(self._text, self._at) == self._at:
            yield
        found = stops.pattern.match(self._text, self._at)
        return found[0] if found else ""

    def accept(self, stops: Stops) -> Reading[str]:
        return self.take(len((yield from self.upcoming(stops))))

    def before(self, stops: Stops, emit: Emit) -> Reading[str]:
        """Emit the text up to the next stop, and return that stop unread, or an empty string if the text has ended."""
        while True:
            text = self._text
            certain = len(text) if self.ended else stops.undecided(text, self._at)
            found = stops.pattern.search(text, self._at)
            stop = found[0] if found and found.start() < certain else ""
            if passed := self.take((found.start() if found and stop else certain) - self._at):
                emit(passed)
            if stop or self.ended:
                return stop
            yield

    def through(self, stops: Stops, emit: Emit) -> Reading[str]:
        """The same, and the stop is taken."""
        return self.take(len((yield from self.before(stops, emit))))

    def match(self, pattern: re.Pattern[str], limit: int, names: Stops | None = None) -> Reading[re.Match[str] | None]:
        """Take what a pattern matches next, giving up after `limit` characters.

        If its group is one of `names`, it is not taken while the text there could still become a longer one.
        """
        while True:
            if found := pattern.match(self._text, self._at):
                start = found.start(found.lastindex or 0)
                if names is None or names.undecided(self._text, start) != start:
                    self._at = found.end()
                    return found
            if self.ended or len(self._text) - self._at > limit:
                return None
            yield
