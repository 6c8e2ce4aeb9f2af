"""The plain data that passes between the event loop and the engine thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from slotwise.slots.request import Embed, Marks, Pick, Probe, Reading, Sampler
from slotwise.slots.tokens import Media, TokenCache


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
    embed: Embed | None = None
    marks: Marks | None = None
    encoded: object = None  # what the backend made of a media span


@dataclass(slots=True)
class StepPlan:
    operations: list[Operation]
    spans: list[Span]
    adapters: tuple[float, ...] = ()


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
    longest_span: int = 0  # a span that cannot be split may be this long, in a step of its own
    caches: bool = True  # a model that reads both ways sees each prompt whole, and leaves nothing to reuse
    outputs: int = 128  # probes in one step, each of which costs a row of logits
    rewinds: bool = True  # whether any prefix of a sequence is usable, or only the whole of it
    can_shift: bool = True


class Backend(Protocol):
    @property
    def limits(self) -> Limits: ...

    def run(self, plan: StepPlan) -> StepResult:
        """Apply the operations in order, then compute the spans. Called on the engine thread."""

    def encode(self, media: Media) -> object:
        """Prepare a media span for computing. Called on a thread of its own, beside the steps."""
