"""Turns a reply's tokens into text that is safe to send: whole characters, and no part of a stop string."""

import codecs
from collections import deque
from collections.abc import Iterable

from slotwise.slots.request import SampledToken


class StopFilter:
    """Holds back bytes while they could still turn out to begin a stop string."""

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = [stop.encode() for stop in stops if stop]
        self.held = b""
        self.matched: str | None = None

    def feed(self, piece: bytes) -> bytes:
        if not self._stops:
            return piece
        data = self.held + piece
        hits = [(at, stop) for stop in self._stops if (at := data.find(stop)) >= 0]
        if hits:
            at, stop = min(hits)
            self.matched, self.held = stop.decode(), b""
            return data[:at]
        safe = min(_partial_start(data, stop) for stop in self._stops)
        self.held = data[safe:]
        return data[:safe]


def _partial_start(data: bytes, stop: bytes) -> int:
    """Where the longest tail of `data` that `stop` starts with begins."""
    at = data.find(stop[0], max(0, len(data) - len(stop) + 1))
    while at >= 0 and not stop.startswith(data[at:]):
        at = data.find(stop[0], at + 1)
    return len(data) if at < 0 else at


class ReplyText:
    """Releases each pick together with its text, so that logprobs cannot leak a stop string either."""

    def __init__(self, stops: Iterable[str]) -> None:
        self._filter = StopFilter(stops)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._waiting: deque[tuple[int, SampledToken]] = deque()  # with the offset of each one's first byte
        self._fed = 0
        self._released = 0
        self._ready = b""

    @property
    def stop_string(self) -> str | None:
        return self._filter.matched

    def add(self, sample: SampledToken, piece: bytes) -> None:
        self._waiting.append((self._fed, sample))
        self._fed += len(piece)
        self._ready += self._filter.feed(piece)

    def take(self, final: bool) -> tuple[str, list[SampledToken]]:
        """What can be sent now. A character that is cut off at the very end is dropped."""
        data = self._ready + self._filter.held if final else self._ready
        self._ready = b""
        self._released += len(data)
        samples = []
        while self._waiting and (self._waiting[0][0] < self._released or self._released == self._fed):
            samples.append(self._waiting.popleft()[1])
        return self._decoder.decode(data), samples


class Indentation:
    """Watches for a line, after the first, that is indented less than `minimum`."""

    def __init__(self, minimum: int) -> None:
        self._minimum = minimum
        self._depth: int | None = None  # None once the line's text has begun

    def first_dedent(self, piece: bytes) -> int | None:
        for offset, byte in enumerate(piece):
            if byte == ord("\n"):
                self._depth = 0
            elif self._depth is not None and byte in b" \t":
                self._depth += 1
            elif self._depth is not None:
                if self._depth < self._minimum:
                    return offset
                self._depth = None
        return None
