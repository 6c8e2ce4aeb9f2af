"""Turns a reply's tokens into text that is safe to send: whole characters, and no part of a stop string."""

import codecs
import functools
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable

from slotwise.slots.request import SampledToken


class StopFilter:
    """Holds back bytes while they could still turn out to begin a stop string."""

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = _sorted_bytes(tuple(stops))
        self.held = b""
        self.matched: str | None = None

    def feed(self, piece: bytes) -> bytes:
        if not self._stops:
            return piece
        data, old = self.held + piece, len(self.held)
        # A match ends in the new piece, or it would have been found before.
        hits = [(at, stop) for stop in self._stops if (at := data.find(stop, max(0, old - len(stop) + 1))) >= 0]
        if hits:
            at, stop = min(hits)
            self.matched, self.held = stop.decode(), b""
            return data[:at]
        # Each byte that fails here is released, and so is never tried again.
        safe = next((at for at in range(len(data)) if self._begins_a_stop(data[at:])), len(data))
        self.held = data[safe:]
        return data[:safe]

    def _begins_a_stop(self, text: bytes) -> bool:
        index = bisect_left(self._stops, text)
        return index < len(self._stops) and self._stops[index].startswith(text)


@functools.lru_cache(4)  # the choices of a request share theirs
def _sorted_bytes(stops: tuple[str, ...]) -> list[bytes]:
    return sorted(stop.encode() for stop in stops if stop)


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
