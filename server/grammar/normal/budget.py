"""Bounds the work on one schema."""

from collections.abc import Iterator
from contextlib import contextmanager

from slotwise.slots.abandonment import stop_if_abandoned


class ExhaustedError(Exception):
    """Something costs too much to work out exactly."""


class Budget:
    def __init__(self, steps: int, whole: "Budget | None" = None) -> None:
        self.left = steps
        self._whole = whole

    def spend(self, steps: int) -> None:
        if steps > self.left:
            raise ExhaustedError
        if self._whole:
            self._whole.spend(steps)
        self.left -= steps

    def share(self) -> "Budget":
        """For a small task, which must not starve those after it."""
        stop_if_abandoned()
        return Budget(self.left // 4, self)

    @contextmanager
    def reserving(self) -> Iterator[None]:
        """For a large one: it may have all but a third."""
        stop_if_abandoned()
        reserve = self.left // 3
        self.left -= reserve
        try:
            yield
        finally:
            self.left += reserve
