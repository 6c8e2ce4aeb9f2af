"""Where a request's time goes."""

import time
from collections.abc import Mapping
from itertools import accumulate, pairwise


class Stopwatch:
    """A request is in one phase at a time, so the times of its phases add up to its total."""

    def __init__(self, phase: str = "prepare", earlier: Mapping[str, float] | None = None) -> None:
        """`earlier` has the seconds that another process has spent on the request."""
        self.phase = phase
        self._seconds = dict(earlier or {})
        self._since = time.perf_counter()

    def enter(self, phase: str) -> None:
        now = time.perf_counter()
        if (self.phase, phase) == ("reply", "queue"):  # the time since its last submission went into another
            self.phase = "prepare"
        self._seconds[self.phase] = self._seconds.get(self.phase, 0.0) + now - self._since
        self.phase, self._since = phase, now

    def advance(self, current: str, phase: str) -> None:
        """For a change that each part of a request reports, and that the first of them makes."""
        if self.phase == current:
            self.enter(phase)

    def seconds(self) -> dict[str, float]:
        """By phase, in the order in which they began."""
        self.enter(self.phase)
        return dict(self._seconds)


def whole_milliseconds(seconds: Mapping[str, float]) -> dict[str, int]:
    """Rounded so that they still add up to the rounded total."""
    ends = [round(1000 * end) for end in accumulate(seconds.values(), initial=0.0)]
    return {phase: end - start for phase, (start, end) in zip(seconds, pairwise(ends), strict=True)}
