"""The plain data that passes between the event loop and the engine thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from slotwise.slots.request import Pick, Probe, Reading, Sampler
from slotwise.slots.tokens import TokenCache


@dataclass(frozen=True, slots=True)
class Fork:
    """Give the empty `target` a share in the cells of `source` before position `end`."""

    source: int
    target: int
    end: int


@dataclass(frozen=True, slots=True)
class Truncate:
    """Release the cells from position `start` on."""

    sequence: int
    start: int


@dataclass(frozen=True, slots=True)
class Unshare:
    """Replace the sequence's cells by private copies."""

    sequence: int


@dataclass(frozen=True, slots=True)
class Shift:
    """Release positions `start` to `end`, and move the rest down to close the gap."""

    sequence: int
    start: int
    end: int


Operation = Fork | Truncate | Unshare | Shift


@dataclass(slots=True)
class Span:
    """Cells to compute: a run of text, or one media span."""

    sequence: int
    position: int
    content: TokenCache
    probes: Sequence[Probe] = ()  # indexed from the start of the span
    sampler: Sampler | None = None  # samples after the last cell


@dataclass(slots=True)
class StepPlan:
    operations: list[Operation]
    spans: list[Span]


@dataclass(slots=True)
class SpanResult:
    readings: Sequence[Reading] = ()
    picks: list[Pick] = field(default_factory=list)
    error: Exception | None = None  # the cells were computed, but this request cannot go on


StepResult = list[SpanResult]


class StepError(Exception):
    """The engine refused or failed a step. The sequences of its spans are in an unknown state."""


@dataclass(frozen=True, slots=True)
class Limits:
    cells: int  # in the whole pool
    window: int  # cells that one request may hold
    slots: int  # requests that generate at once
    lanes: int  # requests that score at once
    sequences: int  # ids in all; those beyond the slots and lanes hold idle prefixes
    batch: int  # cells in one step
    outputs: int = 128  # probes in one step, each of which costs a row of logits
    rewinds: bool = True  # whether any prefix of a sequence is usable, or only the whole of it
    can_shift: bool = True


class Backend(Protocol):
    @property
    def limits(self) -> Limits: ...

    def run(self, plan: StepPlan) -> StepResult:
        """Apply the operations in order, then compute the spans. Called on the engine thread."""
